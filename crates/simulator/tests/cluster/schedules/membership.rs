//! Founding, swaps, and adding and removing members.

use std::sync::Arc;

use lsm::{Db, ErrorKind, Options};
use replication::{Error, Rule};
use simulator::Fault;

use super::{A, ALL, B, C, W, flip, holds, holds_only_with};
use crate::member::{MemberId, root_key};
use crate::owner::address;
use crate::world::{TICK, World};
use crate::{data, seeds};

/// Makes a single server's store with the write in it, and returns its heartbeat.
pub(super) fn create_store(world: &World, member: MemberId) -> lsm::Heartbeat {
    let disk = Arc::new(world.members[member].disk.clone());
    let db = Db::create_in(disk, &root_key(), Options::default().manual_background()).unwrap();
    db.put(data::key(0), data::encode(&[W]).unwrap()).unwrap();
    db.heartbeat().unwrap()
}

fn voters(world: &World, member: MemberId) -> usize {
    world.status(member).replica.unwrap().membership.voters().count()
}

/// An empty member has no store to apply entries to, so no rule can be left out here.
#[test]
fn an_empty_member_gets_the_founders_data_and_not_just_the_log() {
    holds(|world| {
        let heartbeat = create_store(world, A);
        world.init(3);
        world.kill(A, false);
        world.elect(B);
        assert!(world.has_w(B).unwrap() && world.has_w(C).unwrap());
        world.members[C].machine().unwrap().db().check_heartbeat(&heartbeat).unwrap();
    });
}

#[test]
fn a_members_directory_does_not_open_as_a_single_server() {
    holds(|world| {
        world.init(3);
        for member in ALL {
            world.kill(member, true);
            for read_only in [false, true] {
                let disk = Arc::new(world.members[member].disk.clone());
                let refused =
                    Db::open_in(disk, &root_key(), Options::default().read_only(read_only));
                assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
            }
        }
    });
}

#[test]
fn a_founding_may_crash_at_any_call() {
    seeds::each(2, |seed| {
        seeds::at_every_step(5, |step| {
            let world = &mut World::with_machines(seed, None, 1);
            create_store(world, A);
            world.start(A);
            world.run(1);
            world.members[A].disk.plan(Fault::Crash, step.into());
            let founded = world.call(A, |group| group.found(&address(A), usize::MAX));
            world.black_out(&[A]);
            if world.call(A, |group| group.found(&address(A), usize::MAX)).answer.is_err() {
                assert!(!world.recover(A, None, false).unwrap());
            }
            assert!(world.has_w(A).unwrap());
            founded.answer.is_err()
        });
    });
}

#[test]
fn a_store_that_belongs_elsewhere_is_not_replaced() {
    holds(|world| {
        world.init(2);
        create_store(world, C);
        world.start(C);
        world.call(A, |group| group.add(&address(C))).answer.unwrap();
        world.run(20);
        assert!(world.status(C).obstacle.unwrap().contains("another store"));
        assert_eq!(voters(world, A), 2);
    });
}

#[test]
fn a_new_slot_replaces_no_damaged_store() {
    holds(|world| {
        world.init(2);
        create_store(world, C);
        world.restart_on(C, flip(world.files(C), ".manifest"));
        let files = world.files(C);
        world.call(A, |group| group.add(&address(C))).answer.unwrap();
        world.run(20);
        assert!(world.status(C).obstacle.unwrap().contains("a damaged store"));
        assert!(world.files(C) == files);

        world.black_out(&ALL);
        assert!(!world.recover(A, None, false).unwrap());
        world.run(30);
        assert!(world.status(C).obstacle.unwrap().contains("a damaged store"));
        assert!(files.iter().all(|(name, bytes)| world.files(C).get(name) == Some(bytes)));
    });
}

#[test]
fn a_late_hello_does_not_demote_a_voter() {
    holds_only_with(Rule::CheckChanges, |world| {
        world.init(3);
        world.network.hold(|_, _, kind| kind == "Hello");
        world.restart(C);
        assert!(world.run_until(20, |world| !world.network.held.is_empty()));
        world.network.mend();
        world.heal(&ALL);
        world.release();
        assert!(!world.run_until(10, |world| voters(world, A) < 3));
    });
}

#[test]
fn a_member_that_is_ready_lets_the_next_one_restart() {
    holds_only_with(Rule::ReadyAfterJoint, |world| {
        world.init(3);
        world.restart(C);
        let is_joint = |world: &World| world.status(A).replica.unwrap().membership.is_joint();
        assert!(world.run_until(50, is_joint));
        world.process(B).log.stalled_until = world.now + 20 * TICK;
        assert!(world.run_until(50, |world| world.members[C].is_ready()));
        world.restart(B);
        world.heal(&ALL);
    });
}

#[test]
fn a_rolling_restart_fails_no_call() {
    holds(|world| {
        world.init(3);
        let mut id = 0;
        for member in [A, B, C, A, B, C] {
            let mut calls = Vec::new();
            let mut call_until = |world: &mut World, is_done: &dyn Fn(&World) -> bool| {
                while !is_done(world) {
                    id += 1;
                    let other = (member + 1 + id as usize % 2) % 3;
                    calls.push(world.ask(other, |group| group.propose(&data::count(id))));
                    calls.push(world.ask(other, |group| group.read()));
                    world.run_to(world.now + 40);
                }
            };
            world.process(member).group.retire();
            call_until(world, &|world| world.leader().is_some_and(|leader| leader != member));
            world.restart(member);
            call_until(world, &|world| world.members[member].is_ready());
            calls.into_iter().for_each(|call| drop(world.wait(call).answer.unwrap()));
        }
        let machine = world.members[A].machine().unwrap();
        assert!((1..=id).all(|id| data::times_counted(machine, id) == 1));
    });
}

#[test]
fn a_cluster_moves_to_other_machines_one_member_at_a_time() {
    holds(|world| {
        world.init(3);
        world.write_w(A);
        for (old, new, members) in [(A, 3, [B, C, 3]), (B, 4, [C, 3, 4])] {
            world.start(new);
            world.call(C, |group| group.add(&address(new))).answer.unwrap();
            world.heal(&members);
            world.call(C, |group| group.remove(&address(old))).answer.unwrap();
            world.kill(old, false);
        }
        world.kill(C, false);
        world.elect(3);
        assert!(world.has_w(4).unwrap());
    });
}

#[test]
fn a_removal_that_would_stop_the_cluster_is_declined() {
    holds(|world| {
        world.init(3);
        world.kill(C, false);
        world.run(12);
        let declined = world.call(B, |group| group.remove(&address(B))).answer;
        assert!(matches!(declined, Err(Error::Declined(why)) if why.contains("majority")));
        world.call(B, |group| group.remove(&address(C))).answer.unwrap();
        assert_eq!(voters(world, B), 2);
    });
}

#[test]
fn a_leader_that_has_removed_itself_sees_that_the_last_member_learns_of_it() {
    holds(|world| {
        world.elect_a_before_its_removal_commits();
        // The link is cut just as A commits, so B does not hear of that.
        let committed = |world: &World| world.status(A).replica.map(|it| it.committed);
        let before = committed(world);
        assert!(world.run_until(50, |world| committed(world) != before));
        world.isolate(A);
        world.run(3);
        assert_eq!((committed(world), voters(world, B)), (None, 2));
        world.network.mend();
        world.write_w(B);
    });
}

#[test]
fn a_copy_of_the_founders_store_is_replaced_unless_it_has_been_written_to() {
    let write = |world: &World, value: u8| {
        let disk = Arc::new(world.members[A].disk.clone());
        Db::open_in(disk, &root_key(), Options::default()).unwrap().put("k", [value]).unwrap();
    };
    // The copy ends with as many commits as the founder's store, with more, and with fewer.
    for (to_founder, to_copy) in [(0, 0), (1, 1), (0, 1), (2, 1)] {
        let is_written = to_copy > 0;
        holds(|world| {
            create_store(world, A);
            let copy = world.files(A);
            (0..to_founder).for_each(|_| write(world, 0));
            world.init(3);
            world.kill(A, false);
            world.members[A].set_files(copy, &mut world.rng);
            (0..to_copy).for_each(|_| write(world, 1));
            world.start(A);
            assert_eq!(world.run_until(80, |world| world.members[A].is_ready()), !is_written);
            assert_eq!(world.status(A).obstacle.is_some(), is_written);
        });
    }
}
