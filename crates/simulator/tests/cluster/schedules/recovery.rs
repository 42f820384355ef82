//! The owner's recovery of a cluster that has lost its majority.

use std::sync::Arc;

use lsm::{Db, Options};
use replication::{Error, Finding, Mismatch, Refusal, Rule};
use simulator::{Fault, Files};

use super::membership::create_store;
use super::{A, ALL, B, C, holds, holds_only_with};
use crate::member::root_key;
use crate::owner::address;
use crate::world::World;
use crate::{audit, data, seeds};

fn refusal(recovered: Result<bool, Error>) -> Refusal {
    match recovered {
        Err(Error::Recovery(refusal)) => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

/// Commits the write on A and B alone.
fn write_w_without_c(world: &mut World) -> String {
    world.init(3);
    world.isolate(C);
    world.write_w(A)
}

#[test]
fn after_a_power_cut_nothing_is_lost_and_no_snapshot_is_needed() {
    holds(|world| {
        world.members.iter_mut().for_each(|member| member.settings.retained_bytes = 1 << 20);
        let heartbeat = write_w_without_c(world);
        let snapshots = audit::log().matches("taking a snapshot").count();
        world.black_out(&ALL);
        world.run(50);
        assert!(ALL.iter().all(|member| world.status(*member).replica.is_none()));

        assert!(!world.recover(C, Some(&heartbeat), false).unwrap());
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
        assert_eq!(world.status(C).prefix.unwrap().check(&heartbeat), Ok(()));
        assert_eq!(audit::log().matches("taking a snapshot").count(), snapshots);
        assert!(ALL.iter().all(|member| world.finding(*member).is_none()));
    });
}

#[test]
fn a_store_that_has_failed_while_it_waited_is_opened_again_first() {
    holds(|world| {
        write_w_without_c(world);
        world.black_out(&ALL);
        for member in [A, B] {
            let db = world.members[member].machine().unwrap().db();
            let has_halted = |calls| {
                world.members[member].disk.plan(Fault::WriteError, calls);
                db.rekey(|_| {}).is_err() && db.lasting_health().is_err()
            };
            assert!((0..50).any(has_halted));
        }
        assert!(!world.recover(C, None, false).unwrap());
        assert!(world.has_w(C).unwrap());
    });
}

#[test]
fn a_leader_that_outlives_its_majority_stops_too() {
    holds(|world| {
        world.init(3);
        world.write_w(A);
        world.restart(B);
        world.restart(C);
        world.run(50);
        assert!(world.has_w(A).is_err());
        assert!(!world.recover(A, None, false).unwrap());
        assert!(world.has_w(A).unwrap());
    });
}

#[test]
fn a_member_that_ran_on_through_a_recovery_joins_the_new_generation() {
    holds(|world| {
        write_w_without_c(world);
        world.restart(A);
        world.restart(B);
        assert!(!world.recover(A, None, false).unwrap());
        world.network.mend();
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
    });
}

#[test]
fn a_new_generation_goes_on_from_the_last_term() {
    holds_only_with(Rule::StartAtLastTerm, |world| {
        world.init(3);
        for (old, new) in [(A, B), (B, C), (C, A), (A, B)] {
            world.isolate(old);
            world.elect(new);
            world.network.mend();
            world.check_equal(&ALL);
        }
        world.black_out(&ALL);
        world.recover(A, None, false).unwrap();
        world.heal(&ALL);
        let leader = world.leader().unwrap();
        world.isolate((leader + 1) % 3);
        world.write_w(leader);
        world.network.mend();
        world.kill(leader, false);
        assert!(world.has_w((leader + 1) % 3).unwrap());
    });
}

#[test]
fn two_generations_from_a_cloned_disk_refuse_each_others_heartbeats() {
    holds_only_with(Rule::GenerationIds, |world| {
        world.init(3);
        world.check_equal(&ALL);
        world.black_out(&[]);
        let copy = world.files(B);
        world.black_out(&[A, B]);
        world.recover(A, None, false).unwrap();
        let heartbeat = world.write_w(A);

        world.black_out(&[C]);
        world.safety = Default::default();
        world.restart_on(B, copy);
        world.recover(C, None, false).unwrap();
        world.write_much(C, 3);
        assert_eq!(world.status(C).prefix.unwrap().check(&heartbeat), Err(Mismatch::Forked));
    });
}

#[test]
fn a_replaced_disk_does_not_count_for_its_slot() {
    holds_only_with(Rule::CountVotersLogs, |world| {
        write_w_without_c(world);
        world.restart_on(B, Files::new());
        world.run(5);
        world.black_out(&[B, C]);
        assert_eq!(refusal(world.recover(C, None, false)), Refusal::TooFewLogs);

        world.start(A);
        assert!(!world.recover(C, None, false).unwrap());
        world.heal(&ALL);
        assert!(world.has_w(B).unwrap());
    });
}

#[test]
fn a_slot_that_has_missed_a_generation_is_not_chosen_for_its_high_term() {
    holds_only_with(Rule::GenerationFirst, |world| {
        world.init(3);
        // C wins term after term, and none of its entries reaches the others.
        for _ in 0..4 {
            ALL.into_iter().for_each(|member| world.isolate(member));
            world.run(22);
            world.network.mend();
            world.network.hold(|from, _, kind| {
                kind == "MsgAppend" || (from != C && kind == "MsgRequestPreVote")
            });
            world.run(22);
        }
        world.black_out(&[A, B]);
        world.recover(A, None, false).unwrap();
        world.write_w(A);

        world.black_out(&ALL);
        assert!(!world.recover(C, None, true).unwrap());
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
    });
}

#[test]
fn two_retired_members_are_no_majority() {
    holds(|world| {
        world.init(3);
        let retired = [A, B].map(|member| (member, world.files(member)));
        for (old, new) in [(A, 3), (B, 4)] {
            world.start(new);
            world.call(C, |group| group.add(&address(new))).answer.unwrap();
            world.heal(&[C, new]);
            world.call(C, |group| group.remove(&address(old))).answer.unwrap();
        }
        world.write_w(C);
        world.black_out(&[C]);
        retired.into_iter().for_each(|(member, files)| world.restart_on(member, files));
        assert_eq!(refusal(world.recover(A, None, false)), Refusal::TooFewLogs);

        world.start(4);
        assert!(!world.recover(A, None, false).unwrap());
        assert!(world.has_w(C).unwrap());
    });
}

#[test]
fn a_recovery_during_an_election_changes_nothing() {
    holds_only_with(Rule::LookFirst, |world| {
        world.init(3);
        world.kill(A, false);
        // If the recovery went on, it would never get past the fence.
        world.network.hold(|_, _, kind| kind == "MsgRequestPreVote" || kind == "Start");
        world.run(25);
        let recovered = world.recover(B, None, false);
        world.network.mend();
        world.heal(&[B, C]);
        assert_eq!(refusal(recovered), Refusal::Alive);
    });
}

#[test]
fn two_old_disks_fail_the_heartbeat_until_the_owner_accepts_the_loss() {
    holds(|world| {
        world.init(3);
        let old = [B, C].map(|member| (member, world.files(member)));
        let heartbeat = world.write_w(A);
        world.write_much(A, 3);
        world.black_out(&[]);
        old.into_iter().for_each(|(member, files)| world.restart_on(member, files));
        world.run(1);
        let before = [B, C].map(|member| world.logs(member));
        let refused = refusal(world.recover(B, Some(&heartbeat), false));
        assert_eq!(refused, Refusal::Heartbeat(Mismatch::RolledBack));
        let mistyped = heartbeat.replace("-0-1-", "-0-3-");
        let refused = refusal(world.recover(B, Some(&mistyped), true));
        assert_eq!(refused, Refusal::Heartbeat(Mismatch::Invalid));
        assert!([B, C].map(|member| world.logs(member)) == before);

        world.safety = Default::default();
        assert!(world.recover(B, Some(&heartbeat), true).unwrap());
        world.start(A);
        world.heal(&ALL);
        assert!(!world.has_w(A).unwrap());
        assert_eq!(world.finding(A), Some(Finding::Forked));
        assert_eq!(world.status(A).prefix.unwrap().check(&heartbeat), Err(Mismatch::Restored));
        world.check_equal(&ALL);
    });
}

#[test]
fn an_uncommitted_entry_does_not_pass_for_the_one_that_took_its_place() {
    holds_only_with(Rule::HeartbeatTerms, |world| {
        world.init(3);
        world.isolate(A);
        for id in 0..4 {
            world.ask(A, |group| group.propose(&data::count(id)));
            world.run(1);
        }
        let old = [A, C].map(|member| (member, world.files(member)));
        world.elect(B);
        let heartbeat = world.write_w(B);
        world.black_out(&[]);
        world.safety = Default::default();
        old.into_iter().for_each(|(member, files)| world.restart_on(member, files));
        let refused = refusal(world.recover(A, Some(&heartbeat), false));
        assert_eq!(refused, Refusal::Heartbeat(Mismatch::Forked));
    });
}

#[test]
fn one_member_is_enough_if_the_owner_accepts_a_loss() {
    holds(|world| {
        world.init(3);
        world.write_w(A);
        world.black_out(&[A]);
        assert_eq!(refusal(world.recover(A, None, false)), Refusal::TooFewLogs);
        assert!(world.recover(A, None, true).unwrap());
        assert!(world.has_w(A).unwrap());

        world.restart_on(B, Files::new());
        world.start(C);
        world.heal(&ALL);
        world.check_equal(&ALL);
    });
}

#[test]
fn disks_that_have_changed_machines_keep_their_slots() {
    holds(|world| {
        write_w_without_c(world);
        world.black_out(&[]);
        let (of_a, of_b) = (world.files(A), world.files(B));
        world.restart_on(B, of_a);
        world.restart_on(C, of_b);
        world.restart_on(A, Files::new());
        assert!(!world.recover(A, None, false).unwrap());
        world.heal(&ALL);
        assert!(world.has_w(A).unwrap());
    });
}

#[test]
fn a_recovery_may_be_cut_short_at_any_call_to_any_disk() {
    seeds::each(3, |seed| {
        seeds::at_every_step(8, |step| {
            let world = &mut World::with_machines(seed, None, 3);
            let heartbeat = write_w_without_c(world);
            world.black_out(&ALL);
            let victim = ALL[seed as usize % 3];
            world.members[victim].disk.plan(Fault::Crash, step.into());
            world.begin_recovery(A, None, false);
            let has_crashed = world.run_until(30, |it| it.members[victim].process.is_none());
            world.black_out(&ALL);
            assert!(!world.recover(B, Some(&heartbeat), false).unwrap());
            world.heal(&ALL);
            assert!(world.has_w(C).unwrap());
            has_crashed
        });
    });
}

#[test]
fn two_recoveries_at_once_make_one_cluster() {
    seeds::each(20, |seed| {
        let world = &mut World::with_machines(seed, None, 3);
        write_w_without_c(world);
        world.black_out(&ALL);
        world.network.cuts.extend([(A, C), (C, A)].into_iter().filter(|_| seed % 2 == 0));
        let first = world.begin_recovery(A, None, false);
        world.run_to(world.now + seed);
        let second = world.begin_recovery(C, None, false);
        let wins = [first, second].map(|request| world.wait(request).answer.is_ok());
        world.network.mend();
        assert_ne!(wins, [true, true]);
        if wins == [false, false] {
            assert!(!world.recover(B, None, false).unwrap());
        }
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
    });
}

#[test]
fn no_loss_is_accepted_for_a_heartbeat_that_the_cluster_has_not_issued() {
    holds(|world| {
        write_w_without_c(world);
        world.black_out(&ALL);
        let foreign = format!("hb2-0-1234-0-{}-0-1-1-00", u64::MAX);
        let refused = refusal(world.recover(A, Some(&foreign), true));
        assert_eq!(refused, Refusal::Heartbeat(Mismatch::Foreign));
    });
}

#[test]
fn a_recovery_names_the_member_whose_budget_is_too_small() {
    holds(|world| {
        world.init(3);
        world.members[A].settings.most_operations = 1;
        world.black_out(&ALL);
        assert_eq!(refusal(world.recover(B, None, false)), Refusal::SmallBudget(address(A)));
    });
}

#[test]
fn a_recovery_takes_the_heartbeats_that_the_store_gave_before_it_was_a_cluster() {
    holds(|world| {
        let [earlier, foreign] = [A, 4].map(|member| create_store(world, member).to_string());
        let copy = world.files(A);
        world.members[3].set_files(copy, &mut world.rng);
        let disk = Arc::new(world.members[3].disk.clone());
        let fork = Db::open_in(disk, &root_key(), Options::default().manual_background()).unwrap();
        let forked = fork.put("k", "v").and_then(|_| fork.heartbeat()).unwrap().to_string();
        world.init(3);
        world.black_out(&ALL);

        let mistyped = earlier.replacen("-1-", "-2-", 1);
        for (heartbeat, accepts_loss, mismatch) in [
            (&foreign, true, Mismatch::Foreign),
            (&mistyped, true, Mismatch::Invalid),
            (&forked, false, Mismatch::Forked),
        ] {
            let refused = refusal(world.recover(B, Some(heartbeat), accepts_loss));
            assert_eq!(refused, Refusal::Heartbeat(mismatch));
        }
        assert!(!world.recover(B, Some(&earlier), false).unwrap());
        assert_eq!(world.status(C).prefix.unwrap().check(&earlier), Ok(()));
    });
}
