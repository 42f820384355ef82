//! C14: splits.

use replication::Rule;
use sealstone_proto::v1::Reason;

use super::{Stage, X, Y, check, transfer};
use crate::clients::Clients;
use crate::plans::{Plan, Transfer};
use crate::world::World;
use crate::{audit, data, seeds};

/// A follower's map says "parent". It applies the split while it waits for its barrier, and reads a
/// moved key from the parent.
#[test]
fn reads_check_the_version() {
    check(Rule::ReadsCheckRange, "Cycle", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        let ((parent, leader), follower) = (stage.y, stage.third);
        stage.begin(follower, Plan::Get(vec![Y]));
        stage.hold_call(leader, follower, "MsgReadIndexResp");
        let split = stage.world.begin_split(leader, data::place(Y));
        let has_applied = |world: &World| !world.members[follower].has_account(parent, Y);
        assert!(stage.world.run_until(20, has_applied));
        stage.world.release();
        stage.world.wait(&split).unwrap().unwrap();
        stage.finish();
    });
}

/// One member passes the split by snapshot, and so never makes the child's store. A second restarts.
/// The child must have a quorum all the same, as a majority is up.
#[test]
fn reserved_ids() {
    check(Rule::ReservedIds, "a group has no leader", |seed, broken| {
        let (mut world, mut clients) = (World::new(seed, broken, 3), Clients::default());
        for member in &mut world.members {
            let settings = &mut member.settings;
            (
                settings.retained_bytes,
                settings.pinned_bytes,
                settings.cache_bytes,
                settings.segment_bytes,
            ) = (0, 0, 0, 500);
        }
        world.init(3);
        world.split(data::place(0));
        world.come_to_rest();
        let (parent, leader) = world.shard_of(X);
        let [absent, restarted] = [1, 2].map(|offset| (leader + offset) % 3);
        world.network.hold(move |_, to, kind| {
            (to == absent && kind == "MsgAppend") || kind == "MsgTimeoutNow"
        });
        let split = world.begin_split(leader, data::place(Y));
        world.wait(&split).unwrap().unwrap();
        world.network.isolate(absent, 3);
        for _ in 0..30 {
            clients.run(&mut world, leader, transfer());
            world.run(1);
        }
        assert!(world.members[absent].has_account(parent, Y));
        world.kill(restarted, true);
        world.start(restarted);
        world.network.mend();
        let snapshots = || audit::log().matches("taking a snapshot").count();
        let before = snapshots();
        world.come_to_rest();
        assert!(snapshots() >= before + 2);
        clients.check(&mut world, absent);
    });
}

#[test]
fn a_split_is_refused_while_a_prepared_transaction_holds_a_moved_key() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (third, first) = (stage.third, stage.world.leader(0).unwrap());
        let coordinator = if first == third { stage.x.1 } else { third };
        let id = stage.begin(
            coordinator,
            Plan::Transfer(Transfer { decision: Some(true), ..Transfer::of(&[X, Y], &[X, Y]) }),
        );
        let is_prepared = |world: &World| {
            world.members[first].machine(0).unwrap().db().prepared().unwrap().len() == 1
        };
        assert!(stage.world.run_until(20, is_prepared));
        stage.world.kill(coordinator, true);
        stage.world.start(coordinator);
        stage.world.come_to_rest();

        let split = stage.world.begin_split(first, data::place(Y));
        assert_eq!(stage.world.wait(&split).unwrap().unwrap_err().reason(), Reason::LockTimeout);
        stage.world.split(data::place(Y + 1));
        stage.run(first, Plan::RollBack(id as u32));
        stage.world.split(data::place(Y));
        stage.finish();
    });
}

/// Each member in turn loses its power, or all do, at each point of a split.
#[test]
fn a_split_resumes_after_a_crash_at_any_time() {
    seeds::each_as_is(24, |seed| {
        let mut stage = Stage::new(seed, None);
        let Stage { world, clients, third, .. } = &mut stage;
        world.begin_split(*third, data::place(Y));
        world.run_to(world.now + seed * 5);
        let victims = if seed % 4 == 3 { 0..3 } else { seed as usize % 4..seed as usize % 4 + 1 };
        victims.clone().for_each(|member| world.kill(member, true));
        victims.clone().for_each(|member| world.start(member));
        if victims.len() == 3 {
            world.run(10);
            assert!(!world.recover(0, clients.newest_heartbeats(), false).unwrap());
        }
        world.come_to_rest();
        world.split(data::place(Y));
        assert!(clients.run(world, 0, transfer()));
        stage.finish();
    });
}

/// The split is in the log before the pause, and is committed after the backup's barrier has begun. So
/// the export meets the parent's store while the child's is being made of it.
#[test]
fn a_backup_that_meets_a_split_is_made_after_it() {
    seeds::each_as_is(30, |seed| {
        let mut stage = Stage::new(seed, None);
        let first = stage.world.leader(0).unwrap();
        let (account, (_, leader)) = if stage.x.1 == first { (Y, stage.y) } else { (X, stage.x) };
        stage.world.network.hold(move |from, _, kind| from == leader && kind == "MsgAppend");
        let split = stage.world.begin_split(leader, data::place(account));
        assert!(stage.world.run_until(20, |world| !world.network.held.is_empty()));
        let backup = stage.begin(first, Plan::BackUp);
        stage.world.run_to(stage.world.now + 30 + seed);
        stage.world.release();
        assert!(stage.clients.wait(&mut stage.world, backup));
        stage.world.wait(&split).unwrap().unwrap();
    });
}
