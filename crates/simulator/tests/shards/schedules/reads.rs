//! C13: reads across shards.

use replication::Rule;

use super::{Stage, X, Y, check, transfer};
use crate::plans::{Plan, Transfer};
use crate::seeds;

/// A reader locks x at a leader that is then deposed unawares. A transaction writes x and y. The
/// reader locks y, and has old x with new y.
#[test]
fn confirm_the_term() {
    check(Rule::ConfirmReads, "Cycle", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        let ((shard, deposed), third) = (stage.x, stage.third);
        let reader = Transfer { is_pessimistic: true, ..Transfer::of(&[X, Y], &[]) };
        let reader = stage.begin(deposed, Plan::Transfer(reader));
        stage.hold_call(deposed, stage.y.1, "Read");
        let Stage { world, .. } = &mut stage;
        world.process(deposed).is_clock_stopped = true;
        world
            .network
            .traps
            .push(Box::new(move |it| it.to == deposed && it.message.group() == Some(shard)));
        assert!(world.run_until(100, |world| world.leader(shard) != Some(deposed)));
        // The balancer must leave the lead of y where the reader's call is going.
        world.network.hold(|_, _, kind| kind == "MsgTimeoutNow");
        assert!(stage.run(third, transfer()));

        let calls = stage.world.network.held.extract_if(.., |it| it.message.kind() == "Read");
        Vec::from_iter(calls).into_iter().for_each(|call| stage.world.deliver(call));
        stage.world.run(2);
        stage.world.process(deposed).is_clock_stopped = false;
        stage.clients.wait(&mut stage.world, reader);
        stage.finish();
    });
}

/// The home has shown a commit to one reader, while the other shard still has its part.
#[test]
fn a_read_waits_for_a_prepared_write() {
    check(Rule::WaitForParts, "Cycle", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        stage.begin(stage.third, transfer());
        stage.hold_call(stage.third, stage.x.1, "Forward");
        assert!(stage.run(stage.y.1, Plan::Get(vec![Y])));
        stage.begin(stage.x.1, Plan::Get(vec![X]));
        stage.world.run(5);
        stage.finish();
    });
}

/// One shard is exported before a transfer, and the other after it.
#[test]
fn a_backup_pauses_all_shards_before_it_exports_any() {
    check(Rule::PauseFirst, "total is off", |seed, broken| {
        let mut stage = Stage::new(seed, broken);
        let backup = stage.begin(stage.third, Plan::BackUp);
        stage.hold_call(stage.third, stage.y.1, "Read");
        stage.world.run(2);
        assert!(stage.run(stage.x.1, transfer()));
        stage.world.release();
        assert!(stage.clients.wait(&mut stage.world, backup));
        stage.finish();
    });
}

#[test]
fn a_backup_has_all_of_a_transaction_that_only_its_home_has_applied() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        stage.begin(stage.third, transfer());
        stage.hold_call(stage.third, stage.x.1, "Forward");
        assert!(stage.run(stage.y.1, Plan::Get(vec![Y])) && stage.run(stage.y.1, Plan::BackUp));
        stage.finish();
    });
}
