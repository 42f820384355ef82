//! Members that the log cannot bring up to date.

use replication::{Finding, Rule};
use simulator::{Fault, Files};

use super::{A, ALL, B, C, flip, holds, holds_only_with};
use crate::world::World;
use crate::{audit, seeds};

/// Makes a cluster whose members keep no log that they need not.
fn init_with_short_logs(world: &mut World) {
    world.members.iter_mut().for_each(|member| member.settings.retained_bytes = 0);
    world.init(3);
    world.write_w(A);
}

fn log_bytes(world: &World) -> usize {
    world.logs(A).values().map(Vec::len).sum()
}

fn snapshots_taken() -> usize {
    audit::log().matches("taking a snapshot").count()
}

#[test]
fn a_member_that_was_down_for_long_holds_no_log_back_and_takes_a_snapshot() {
    holds(|world| {
        init_with_short_logs(world);
        world.kill(C, true);
        world.run(40);
        world.write_much(A, 20);
        world.run(1);
        assert!(log_bytes(world) < 20_000, "{}", log_bytes(world));

        let before = snapshots_taken();
        world.start(C);
        world.heal(&ALL);
        world.check_equal(&ALL);
        assert_eq!((snapshots_taken() - before, world.finding(C)), (1, None));
    });
}

#[test]
fn a_member_that_restarts_soon_needs_no_snapshot() {
    holds(|world| {
        world.members[A].settings.retained_bytes = 1 << 20;
        world.members[A].settings.cache_bytes = 0;
        world.init(3);
        let before = snapshots_taken();
        world.kill(C, true);
        world.write_much(A, 10);
        world.start(C);
        world.heal(&ALL);
        world.check_equal(&ALL);
        assert_eq!(snapshots_taken(), before);
    });
}

#[test]
fn a_voter_keeps_its_id_across_a_snapshot() {
    holds(|world| {
        init_with_short_logs(world);
        let (id, before) = (world.status(C).replica.unwrap().id, snapshots_taken());
        world.isolate(C);
        world.run(40);
        world.write_much(A, 10);
        world.network.mend();
        world.kill(B, false);
        world.write_much(A, 1);
        assert_eq!((world.status(C).replica.unwrap().id, snapshots_taken()), (id, before + 1));
    });
}

#[test]
fn a_transfer_that_has_failed_is_begun_again() {
    holds_only_with(Rule::ReportSnapshots, |world| {
        init_with_short_logs(world);
        world.network.hold(|_, _, kind| kind == "Pull");
        world.restart_on(C, Files::new());
        world.run(50);
        world.network.mend();
        world.heal(&ALL);
    });
}

#[test]
fn the_log_is_not_trimmed_past_a_snapshot_on_its_way() {
    holds_only_with(Rule::PinLog, |world| {
        init_with_short_logs(world);
        world.network.hold(|_, _, kind| kind == "Push");
        world.restart_on(C, Files::new());
        for _ in 0..40 {
            world.write_much(A, 4);
            world.members[A].machine().unwrap().db().compact().unwrap();
            world.release();
            world.run(1);
            if world.members[C].is_ready() {
                return;
            }
        }
        panic!("the member never catches up");
    });
}

#[test]
fn a_follower_that_takes_nothing_pins_only_so_much_log() {
    holds(|world| {
        world.members[A].settings.pinned_bytes = 30_000;
        init_with_short_logs(world);
        world.process(C).log.stalled_until = u64::MAX;
        world.write_much(A, 30);
        world.run(1);
        assert!((30_000..50_000).contains(&log_bytes(world)), "{}", log_bytes(world));
        world.process(C).log.stalled_until = 0;
        world.check_equal(&ALL);
    });
}

#[test]
fn a_member_that_is_being_rebuilt_may_crash_at_any_call() {
    seeds::each(2, |seed| {
        seeds::at_every_step(20, |step| {
            let world = &mut World::with_machines(seed, None, 3);
            init_with_short_logs(world);
            world.restart_on(C, Files::new());
            world.members[C].disk.plan(Fault::Crash, step.into());
            let has_crashed = |world: &World| world.members[C].process.is_none();
            assert!(world.run_until(50, |it| has_crashed(it) || it.members[C].is_ready()));
            let has_crashed = has_crashed(world);
            world.restart(C);
            world.heal(&ALL);
            assert!(world.has_w(C).unwrap());
            has_crashed
        });
    });
}

#[test]
fn a_leader_that_sends_a_damaged_table_finds_out_and_is_rebuilt_too() {
    holds(|world| {
        init_with_short_logs(world);
        // The tables are edited after the snapshot is taken, and the clock stops, so that no merge
        // reads them.
        world.network.hold(|_, _, kind| kind == "Offer");
        world.restart_on(C, Files::new());
        assert!(world.run_until(20, |world| !world.network.held.is_empty()));
        world.members[A].disk.replace(flip(world.files(A), ".sst"));
        world.process(A).is_clock_stopped = true;
        world.network.mend();
        world.release();
        assert!(world.run_until(2, |it| matches!(it.finding(A), Some(Finding::Tampered(_)))));

        world.process(A).is_clock_stopped = false;

        // Two of three are down now, and the intact one has all that was committed.
        assert!(world.recover(B, None, true).unwrap());
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
    });
}
