//! Commands, their locks and their fates.

use std::time::Duration;

use lsm::TransactionOptions;
use machine::command::{Action, Prepare, Write};
use replication::{Error, Rule};
use simulator::Fault;

use super::{A, ALL, B, C, holds, holds_only_with};
use crate::data;
use crate::world::{TICK, World};

#[test]
fn no_command_is_larger_than_a_member_can_hold() {
    holds_only_with(Rule::LargestCommand, |world| {
        world.members[A].settings.most_operations = 10;
        world.init(3);
        world.write(B, &data::fill("", 1, 10)).unwrap();
        let refused = world.write(B, &data::fill("", 1, 11));
        assert!(matches!(refused, Err(Error::TooLarge { operations: 10, .. })));

        world.members[C].settings.most_operations = 9;
        world.restart(C);
        world.run(20);
        assert!(world.status(C).replica.is_none());
        assert!(world.status(C).obstacle.unwrap().contains("memory budget"));
    });
}

#[test]
fn a_command_from_a_newer_release_is_not_proposed() {
    holds(|world| {
        world.init(3);
        let mut command = data::count(1);
        command.version += 1;
        assert!(matches!(world.write(B, &command), Err(Error::NewerCommand)));
    });
}

#[test]
fn commands_that_wait_together_share_an_entry() {
    holds(|world| {
        world.members.iter_mut().for_each(|member| member.settings.batch_bytes = 1 << 20);
        world.members.iter_mut().for_each(|member| member.settings.backlog_bytes = 1 << 20);
        world.init(3);
        let before = world.status(A).replica.unwrap().committed;
        let ask = |id| world.ask(ALL[id as usize % 3], |group| group.propose(&data::count(id)));
        for request in (0..90).map(ask).collect::<Vec<_>>() {
            world.wait(request).answer.unwrap();
        }
        assert!(world.status(A).replica.unwrap().committed - before <= 3);
    });
}

#[test]
fn a_command_that_its_leader_has_lost_goes_to_the_next_and_counts_once() {
    holds(|world| {
        world.init(3);
        world.network.hold(|from, _, kind| from == A && kind == "MsgAppend");
        let lost = world.ask(B, |group| group.propose(&data::count(1)));
        world.run(1);
        world.kill(A, false);
        world.wait(lost).answer.unwrap();
        world.release();
        world.run(5);
        assert_eq!(data::times_counted(world.members[C].machine().unwrap(), 1), 1);
    });
}

#[test]
fn a_member_without_a_quorum_says_whether_a_write_may_have_taken_effect() {
    holds(|world| {
        world.init(3);
        world.isolate(B);
        let start = world.now;
        assert!(matches!(world.write(B, &data::count(1)), Err(Error::OutcomeUnknown)));
        assert!(matches!(world.write(B, &data::count(2)), Err(Error::NoQuorum)));
        assert!(matches!(world.read(B), Err(Error::NoQuorum)));
        assert!(world.now - start <= 3 * (world.members[B].settings.patience + 1) * TICK);
    });
}

#[test]
fn a_transaction_keeps_the_writes_of_other_members_off_its_keys() {
    holds(|world| {
        world.init(3);
        let options = TransactionOptions::default().pessimistic(true);
        let transaction = world.members[A].machine().unwrap().db().begin(options).unwrap();
        transaction.get(data::key(0)).unwrap();
        assert!(matches!(world.write(B, &data::append(0, &[], 1)), Err(Error::LockTimeout)));
        drop(transaction);
        world.write_w(B);
    });
}

#[test]
fn a_transaction_does_not_commit_in_a_later_term_of_its_leader() {
    holds_only_with(Rule::TermOfLocks, |world| {
        world.init(3);
        let tenure = world.status(A).tenure.unwrap();
        let options = TransactionOptions::default().pessimistic(true).lock_timeout(Duration::ZERO);
        let transaction = world.members[A].machine().unwrap().db().begin(options).unwrap();
        assert_eq!(transaction.get(data::key(0)).unwrap(), None);
        transaction.put(data::key(0), data::encode(&[1]).unwrap()).unwrap();

        world.isolate(A);
        world.elect(B);
        world.write_w(B);
        world.network.mend();
        world.heal(&ALL);
        world.check_equal(&ALL);
        world.isolate(B);
        world.elect(A);

        let write = Action::Write(Write::of_transaction(&transaction, None).unwrap());
        let commit = data::command(write);
        let reply = world.call(A, |group| group.commit(&commit, tenure, Box::new(transaction)));
        assert!(world.has_w(A).unwrap());
        assert!(matches!(reply.answer, Err(Error::Deposed)));
    });
}

#[test]
fn a_new_leader_serves_no_transaction_before_it_has_applied_all_earlier_writes() {
    holds_only_with(Rule::ServeAfterFirstEntry, |world| {
        // B is to keep the lead for as long as its store takes.
        world.members[B].settings.patience = 100;
        world.init(3);
        world.process(B).store.stalled_until = world.now + 60 * TICK;
        world.write_w(A);
        world.kill(A, false);
        world.elect(B);
        let lists = data::read_lists(world.members[B].machine().unwrap()).unwrap();
        assert_eq!(lists[&0], [super::W]);
    });
}

#[test]
fn a_leader_whose_disk_hangs_hands_over_and_keeps_its_id() {
    for is_log in [true, false] {
        holds(|world| {
            let set_hang = |world: &mut World, until| match is_log {
                true => world.process(A).log.stalled_until = until,
                false => world.process(A).store.stalled_until = until,
            };
            world.init(3);
            let id = world.status(A).replica.unwrap().id;
            set_hang(world, u64::MAX);
            world.write_w(B);
            assert!(world.run_until(100, |world| world.leader().is_some_and(|it| it != A)));
            assert!(world.status(A).is_stalled);
            world.write_much(B, 3);

            set_hang(world, 0);
            world.check_equal(&ALL);
            assert!(!world.status(A).is_stalled);
            assert_eq!(world.status(A).replica.unwrap().id, id);
        });
    }
}

#[test]
fn an_entry_that_is_slow_to_apply_on_all_members_causes_no_election() {
    holds(|world| {
        world.init(3);
        let tenure = world.members[A].tenure();
        for member in ALL {
            world.process(member).store.stalled_until = world.now + 100 * TICK;
        }
        // The followers begin to apply it a little later than the leader.
        world.process(B).log.stalled_until = world.now + 3 * TICK;
        world.ask(A, |group| group.propose(&data::count(1)));
        world.run(110);
        assert!(world.members[A].tenure() == tenure && !world.status(A).is_stalled);
    });
}

#[test]
fn acknowledgements_do_not_pile_up_behind_a_disk_that_hangs() {
    holds(|world| {
        world.init(3);
        world.check_equal(&ALL);
        world.process(C).log.stalled_until = u64::MAX;
        world.write_w(A);
        (0..200).for_each(|_| assert!(world.has_w(A).unwrap()));
        world.isolate(A);
        world.run(1);
        world.network.hold(|from, _, kind| from == C && kind == "MsgAppendResponse");
        world.process(C).log.stalled_until = 0;
        world.run(3);
        assert!((1..5).contains(&world.network.held.len()), "{}", world.network.held.len());
    });
}

#[test]
fn a_leader_with_a_full_disk_hands_over_and_keeps_its_id() {
    holds(|world| {
        world.init(3);
        let id = world.status(A).replica.unwrap().id;
        world.members[A].disk.plan(Fault::Full, 0);
        world.write_w(B);
        world.write_much(B, 3);
        assert_ne!(world.leader(), Some(A));

        world.members[A].disk.mend();
        world.check_equal(&ALL);
        assert_eq!(world.status(A).replica.unwrap().id, id);
        assert_eq!(world.finding(A), None);
    });
}

#[test]
fn a_command_that_no_store_could_read_is_not_proposed() {
    holds(|world| {
        world.init(3);
        let prepare = Action::Prepare(Prepare { name: "name".into(), record: vec![9] });
        let txn = Action::Etcd(machine::etcd::Action::Txn(vec![0xff]).into());
        let empty = Action::Etcd(Default::default());
        let actions = [Action::RevokeAccess(vec![1]), prepare, txn, empty];
        for command in actions.map(data::command).into_iter().chain([Default::default()]) {
            assert!(matches!(world.write(B, &command), Err(Error::Machine(_))));
        }
        world.write_w(B);
    });
}

#[test]
fn a_prepared_transaction_is_held_to_the_largest_command_too() {
    holds(|world| {
        world.members[A].settings.most_operations = 10;
        world.init(3);
        let tenure = world.status(A).tenure.unwrap();
        let db = world.members[A].machine().unwrap().db();
        let transaction = db.begin(TransactionOptions::default()).unwrap();
        (0..11).for_each(|list| transaction.put(data::key(list), "").unwrap());
        let record = transaction.take_prepare_record().unwrap();
        let prepare = data::command(Action::Prepare(Prepare { name: "name".into(), record }));
        let reply = world.call(A, |group| group.commit(&prepare, tenure, Box::new(transaction)));
        assert!(matches!(reply.answer, Err(Error::TooLarge { .. })));
    });
}

#[test]
fn a_leader_that_no_one_relieves_still_takes_writes() {
    holds(|world| {
        world.init(3);
        [B, C, A].into_iter().for_each(|member| world.process(member).group.retire());
        world.write_w(B);
    });
}
