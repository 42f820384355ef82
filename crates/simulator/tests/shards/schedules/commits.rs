//! C12: two-phase commit.

use machine::command::{Action, Write};
use replication::Rule;

use super::{Stage, X, Y, check, transfer};
use crate::clients::owners_call;
use crate::member::MemberId;
use crate::plans::{Plan, Transfer};
use crate::world::World;
use crate::{data, seeds};

/// Kills a member after each message of a transaction, until that ends first.
fn die_at_every_step(seed: u64, broken: Option<Rule>, plan: &Plan, victim: fn(&Stage) -> MemberId) {
    let stage = std::cell::RefCell::new(Stage::new(seed, broken));
    seeds::at_every_step(8, |step| {
        let stage = &mut *stage.borrow_mut();
        (stage.x, stage.y) = (stage.world.shard_of(X), stage.world.shard_of(Y));
        stage.third = 3 - stage.x.1 - stage.y.1;
        let (victim, id) = (victim(stage), stage.begin(stage.third, plan.clone()));
        let Stage { world, clients, third, .. } = stage;
        world.recording = Some(Vec::new());
        let has_come = |world: &World| {
            let sent = world.recording.iter().flatten().filter(|it| it.from == victim);
            sent.filter(|it| {
                !it.message.kind().starts_with("MsgHeartbeat") && it.message.kind() != "Notice"
            })
            .count()
                > step as usize
        };
        world.run_until(5, has_come);
        world.recording = None;
        clients.advance(world);
        let is_under_way = clients.busy() > 0;
        world.kill(victim, true);
        world.start(victim);
        clients.wait(world, id);
        world.come_to_rest();
        clients.run(world, *third, Plan::RollBack(id as u32));
        assert!(clients.run(world, *third, transfer()), "a lock is left");
        clients.check(world, *third);
        world.come_to_rest();
        is_under_way
    });
}

#[test]
fn only_the_home_decides_for_a_coordinator_that_dies_at_any_step() {
    check(Rule::HomeDecides, "Atomicity", |seed, broken| {
        die_at_every_step(seed, broken, &transfer(), |it| it.third)
    });
}

#[test]
fn a_leader_dies_at_any_step() {
    seeds::each_as_is(1, |seed| {
        die_at_every_step(seed, None, &transfer(), |it| it.x.1);
        die_at_every_step(seed, None, &transfer(), |it| it.y.1);
    });
}

#[test]
fn the_coordinator_of_a_clients_prepared_transaction_dies_at_any_step() {
    let prepared =
        Plan::Transfer(Transfer { decision: Some(true), ..Transfer::of(&[X, Y], &[X, Y]) });
    seeds::each_as_is(1, move |seed| die_at_every_step(seed, None, &prepared, |it| it.third));
}

/// The coordinator dies after the commit. The other shard asks the home only much later.
#[test]
fn a_commit_is_kept_until_every_shard_has_finished() {
    check(Rule::KeepCommits, "Atomicity", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        let third = stage.third;
        stage.begin(third, transfer());
        stage.hold_call(third, stage.x.1, "Forward");
        stage.world.run(10);
        stage.world.kill(third, true);
        stage.world.network.held.clear();
        stage.world.network.mend();
        stage.world.start(third);
        stage.finish();
    });
}

/// The commit is held back until the other shard has had the transaction aborted.
#[test]
fn a_late_commit_revives_no_transaction() {
    check(Rule::KeepAborts, "Atomicity", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        stage.begin(stage.third, transfer());
        stage.hold_call(stage.third, stage.y.1, "Commit");
        stage.world.run(80);
        stage.finish();
    });
}

/// A transaction has read x, and its commit of y is held back. The leader of x restarts, and so loses
/// the locks in its memory. Another transaction writes x, and a reader sees that with the old y.
#[test]
fn a_shard_that_was_only_read_prepares_too() {
    check(Rule::ReadersPrepare, "Cycle", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        let ((shard, leader), third) = (stage.x, stage.third);
        stage.begin(third, Plan::Transfer(Transfer::of(&[X, Y], &[Y])));
        stage.hold_call(third, stage.y.1, "Commit");
        stage.world.network.hold(|_, _, kind| kind == "MsgTimeoutNow");
        stage.world.kill(leader, true);
        stage.world.start(leader);
        assert!(stage.world.run_until(100, |world| world.leader(shard).is_some()));
        stage.run(stage.y.1, Plan::Swap(X));
        assert!(stage.run(stage.y.1, Plan::Get(vec![X, Y])));
        stage.finish();
    });
}

/// The host sends every message again, after the decisions have been forgotten.
#[test]
fn no_replayed_message_repeats_a_write() {
    check(Rule::CallsOnce, "an old write is back", |seed, broken| {
        let (mut world, mut clients) =
            (World::sharded(seed, broken, 5, &[5]), crate::clients::Clients::default());
        let put = |world: &mut World, member, value: &str| {
            let operations = vec![data::put(b"plain".into(), value.into())];
            let write = Action::Write(Write { operations, ..Write::default() });
            world
                .call(
                    member,
                    |shards| async move { owners_call(&shards).write(write).await.map(drop) },
                )
                .unwrap();
        };
        world.recording = Some(Vec::new());
        for member in 0..5 {
            put(&mut world, member, "old");
            assert!(
                clients.run(&mut world, member, transfer())
                    && clients.run(&mut world, member, Plan::Batch)
            );
        }
        let recording = world.recording.take().unwrap();
        put(&mut world, 0, "new");
        world.come_to_rest();
        recording.into_iter().for_each(|packet| world.deliver(packet));
        world.run(20);
        let get = |shards| async move {
            owners_call(&shards).get("", &[b"plain".into()], true, &|_| Ok(())).await
        };
        assert_eq!(world.call(0, get).unwrap(), [Some(b"new".into())], "an old write is back");
        world.come_to_rest();
        clients.check(&mut world, 0);
    });
}
