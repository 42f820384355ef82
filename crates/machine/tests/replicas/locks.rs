//! The locks that a leader takes before it puts a command in order.

use std::thread;
use std::time::Duration;

use lsm::{ErrorKind, Transaction, TransactionOptions};
use machine::command::{Action, Command, CompareAndSwap, Prepare, Write};
use machine::{ClientId, Context, Locks, Machine, Principal};
use sealstone_proto::v1::{Entry, KeyRange, Operation, operation::Change};

use crate::replica::Replica;

fn write(keyspace: &str, changes: impl IntoIterator<Item = Change>) -> Action {
    let operation = |change| Operation { keyspace: String::new(), change: Some(change) };
    let operations = changes.into_iter().map(operation).collect();
    Action::Write(Write { keyspace: keyspace.into(), operations, request_id: None })
}

fn put(key: &str) -> Change {
    Change::Put(Entry { key: key.into(), value: b"v".into() })
}

fn swap(keyspace: &str, key: &str) -> Action {
    let swap = CompareAndSwap { keyspace: keyspace.into(), key: key.into(), ..Default::default() };
    Action::CompareAndSwap(swap)
}

/// Each kind of action that locks the key `k` in the keyspace `space`. The last is the drop.
fn locking_actions() -> [Action; 5] {
    let many = (0..2000).map(|at| put(&at.to_string())).chain([put("k")]);
    [
        write("space", [put("k")]),
        write("space", [Change::DeleteRange(KeyRange::new("j".."l"))]),
        write("space", many),
        swap("space", "k"),
        Action::DropKeyspace("space".into()),
    ]
}

fn leader() -> Replica {
    let leader = Replica::follower(0);
    apply(&leader.machine, Action::CreateKeyspace("space".into()));
    leader
}

fn apply(machine: &Machine, action: Action) {
    let next = Context::Replicated(machine.applied().unwrap() + 1);
    machine.apply(Command::new(Principal::Owner, action), next).unwrap();
}

fn try_lock(machine: &Machine, action: &Action) -> Result<Locks, Option<ErrorKind>> {
    let command = Command::new(Principal::Owner, action.clone());
    machine.lock(&command, Some(Duration::ZERO)).map_err(|error| error.kind())
}

/// A transaction that has read `key` and locked it, and has not waited for that.
fn reader(machine: &Machine, key: &str, pessimistic: bool) -> lsm::Result<Transaction> {
    let options = TransactionOptions::default().lock_timeout(Duration::ZERO);
    let tx = machine.db().begin(options.pessimistic(pessimistic))?;
    tx.keyspace(&machine.db().keyspace("space")?).get(key)?;
    tx.lock_all().map(|()| tx)
}

#[test]
fn a_pending_command_and_a_transaction_keep_each_other_out() {
    let machine = leader().machine;
    for action in locking_actions() {
        assert!(action.needs_locks());
        for pessimistic in [false, true] {
            let locks = try_lock(&machine, &action).unwrap();
            let refused = reader(&machine, "k", pessimistic).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::LockTimeout);
            let is_drop = matches!(action, Action::DropKeyspace(_));
            assert_eq!(reader(&machine, "other", pessimistic).is_err(), is_drop);
            thread::spawn(move || drop(locks)).join().unwrap();

            let _tx = reader(&machine, "k", pessimistic).unwrap();
            assert_eq!(try_lock(&machine, &action).err(), Some(Some(ErrorKind::LockTimeout)));
        }
    }
}

#[test]
fn writes_to_one_key_are_pending_together_but_not_with_a_drop() {
    let machine = leader().machine;
    let [writes @ .., removal] = locking_actions();
    let pending = writes.each_ref().map(|action| try_lock(&machine, action).unwrap());
    assert!(try_lock(&machine, &removal).is_err());
    writes.iter().for_each(|action| apply(&machine, action.clone()));
    drop(pending);
    let _pending = try_lock(&machine, &removal).unwrap();
    assert!(writes.iter().all(|action| try_lock(&machine, action).is_err()));
    let creation = Action::CreateKeyspace("space".into());
    assert!(!creation.needs_locks() && try_lock(&machine, &creation).is_ok());
}

#[test]
fn a_prepared_transaction_holds_its_locks_after_a_restart() {
    let mut leader = leader();
    let record = reader(&leader.machine, "k", true).unwrap().take_prepare_record().unwrap();
    apply(&leader.machine, Action::Prepare(Prepare { name: "tx".into(), record }));
    for action in locking_actions() {
        leader = leader.restart(false);
        assert_eq!(try_lock(&leader.machine, &action).err(), Some(Some(ErrorKind::LockTimeout)));
    }
}

#[test]
fn a_command_that_has_waited_for_a_drop_is_refused() {
    for action in locking_actions() {
        let machine = leader().machine;
        let removal = Action::DropKeyspace("space".into());
        let locks = try_lock(&machine, &removal).unwrap();
        let command = Command::new(Principal::Owner, action);
        thread::scope(|scope| {
            let waiter = scope.spawn(|| machine.lock(&command, None).err().unwrap());
            thread::sleep(Duration::from_millis(50));
            apply(&machine, removal);
            drop(locks);
            assert_eq!(waiter.join().unwrap().kind(), Some(ErrorKind::NoSuchKeyspace));
        });
    }
}

#[test]
fn locking_refuses_as_applying_does() {
    let machine = leader().machine;
    let stranger = Principal::Client(ClientId([1; 16]));
    let without_right = locking_actions().map(|action| Command::new(stranger, action));
    let misdirected = [
        write("absent", [put("k")]),
        write("space", [Change::DeleteRange(KeyRange::new("z".."a"))]),
        swap("absent", "k"),
        swap(".access", "k"),
        Action::DropKeyspace("absent".into()),
        Action::DropKeyspace("default".into()),
    ];
    let misdirected = misdirected.map(|action| Command::new(Principal::Owner, action));
    for (position, command) in (2..).zip(without_right.into_iter().chain(misdirected)) {
        let early = machine.lock(&command, None).err().unwrap();
        let late = machine.apply(command, Context::Replicated(position)).err().unwrap();
        assert!(early.is_refusal());
        assert_eq!(early.to_string(), late.to_string());
    }
}

#[test]
fn a_command_that_the_budget_cannot_hold_is_locked_all_the_same() {
    let machine = leader().machine;
    let budget = machine.db().stats().memory_budget as usize;
    let smallest = (0..=lsm::most_operations(budget)).map(|_| Change::Delete(Vec::new()));
    let command = Command::new(Principal::Owner, write("", smallest));
    machine.lock(&command, None).unwrap();
    let refused = machine.apply(command, Context::standalone(lsm::Durability::Buffered));
    assert_eq!(refused.err().unwrap().kind(), Some(ErrorKind::LimitExceeded));
}
