//! Commands at the edges, which a random stream does not reach.

use std::time::Duration;

use lsm::{Durability, ErrorKind, TransactionOptions};
use machine::command::{Action, Command, Decide, GrantAccess, Prepare, Write};
use machine::{ClientId, Context, Machine, Outcome, Principal, etcd};
use prost::Message;
use sealstone_proto::etcd::{RequestOp, TxnRequest, request_op::Request};
use sealstone_proto::v1::{Entry, Grant, KeyRange, Operation, Right, operation::Change};

use crate::replica::Replica;

fn write(changes: impl IntoIterator<Item = Change>, request_id: Option<&str>) -> Command {
    let operation = |change| Operation { keyspace: String::new(), change: Some(change) };
    let operations = changes.into_iter().map(operation).collect();
    let request_id = request_id.map(Vec::from);
    let write = Write { keyspace: String::new(), operations, request_id };
    Command::new(Principal::Owner, Action::Write(write))
}

fn put(value_len: usize) -> Change {
    Change::Put(Entry { key: b"k".into(), value: vec![0; value_len] })
}

#[test]
fn the_memory_budget_limits_a_proposal_and_never_a_replicated_command() {
    let machine = Replica::follower(0).machine;
    let many_operations = write((0..900_000).map(|_| Change::Delete(Vec::new())), None);
    let large_transaction = write([put(5 << 20)], Some("id"));
    for (position, command) in (1..).zip([many_operations, large_transaction]) {
        let proposed = machine.apply(command.clone(), Context::standalone(Durability::Buffered));
        assert_eq!(proposed.err().unwrap().kind(), Some(ErrorKind::LimitExceeded));
        machine.apply(command, Context::Replicated(position)).unwrap();
    }
}

#[test]
fn a_request_id_ages_by_position_and_is_then_deleted() {
    let replica = Replica::follower(0);
    let is_repeat = |id, position| {
        let applied =
            replica.machine.apply(write([put(1)], Some(id)), Context::Replicated(position));
        applied.unwrap().outcome == Outcome::AlreadyApplied
    };
    let is_stored = || replica.contents().iter().any(|(_, key, _)| key.ends_with(b"first"));
    assert!(!is_repeat("first", 1));
    assert!(is_repeat("first", (2 << 24) - 1) && is_stored());
    assert!(!is_repeat("second", 3 << 24) && !is_stored());
}

#[test]
fn a_command_that_cannot_be_applied_is_not_skipped() {
    let machine = Replica::follower(0).machine;
    machine.apply(write([put(1)], None), Context::Replicated(5)).unwrap();
    let mut newer_version = write([put(2)], None);
    newer_version.version += 1;
    let mut newer_action = write([], None);
    newer_action.action = None;
    for (command, position) in [(newer_version, 6), (newer_action, 6), (write([put(2)], None), 5)] {
        let fault = machine.apply(command, Context::Replicated(position)).err().unwrap();
        assert!(!fault.is_refusal(), "{fault}");
    }
    assert_eq!(machine.applied().unwrap(), 5);
    assert_eq!(machine.db().get("k").unwrap(), Some(vec![0]));
}

#[test]
fn the_deepest_transaction_that_a_server_decodes_survives_the_log() {
    let nest = |txn| {
        let success = vec![RequestOp { request: Some(Request::RequestTxn(txn)) }];
        Some(TxnRequest { success, ..Default::default() })
    };
    let deepest = std::iter::successors(Some(TxnRequest::default()), |txn| nest(txn.clone()))
        .map(|txn| txn.encode_to_vec())
        .take_while(|encoded| TxnRequest::decode(&**encoded).is_ok())
        .last();
    let txn = Action::Etcd(etcd::Action::Txn(deepest.unwrap()).into());
    let logged = Command::new(Principal::Owner, txn).encode_to_vec();
    let machine = Replica::follower(0).machine;
    machine.apply(Command::decode(&*logged).unwrap(), Context::Replicated(1)).unwrap();
}

#[test]
fn a_transaction_keeps_the_bounds_of_a_range_between_the_longest_keys() {
    let machine = Replica::leader(0).machine;
    let keys = [1, 2, 3].map(|byte| vec![byte; lsm::MAX_KEY_LEN]);
    keys.iter().for_each(|key| _ = machine.db().put(key, "").unwrap());
    let view = machine.view(Principal::Owner).unwrap();
    let tx = view.begin(Default::default()).unwrap();
    let range =
        KeyRange { exclude_start: true, ..KeyRange::new(keys[0].clone()..=keys[1].clone()) };
    tx.delete_range(range.into_bounds()).unwrap();

    let write = Action::Write(Write::of_transaction(&tx, None).unwrap());
    let context = Context::Standalone { durability: Durability::Buffered, transaction: Some(tx) };
    machine.apply(Command::new(Principal::Owner, write), context).unwrap();
    let left: Vec<_> = machine.db().iter().map(|entry| entry.unwrap().0[0]).collect();
    assert_eq!(left, [1, 3]);
}

/// A prepare of a write to `keyspace`. Its transaction has ended, so nothing holds its locks.
fn unlocked_prepare(machine: &Machine, name: &str, keyspace: &str) -> Command {
    let tx = machine.db().begin(Default::default()).unwrap();
    tx.keyspace(&machine.db().keyspace(keyspace).unwrap()).put("k", name).unwrap();
    let prepare = Prepare { name: name.into(), record: tx.take_prepare_record().unwrap() };
    Command::new(Principal::Owner, Action::Prepare(prepare))
}

fn decide(name: &str, commit: bool) -> Command {
    let decide = Decide { scope: String::new(), name: name.into(), commit };
    Command::new(Principal::Owner, Action::Decide(decide))
}

fn is_locked(machine: &Machine) -> bool {
    let hasty = TransactionOptions::default().pessimistic(true).lock_timeout(Duration::ZERO);
    machine.db().begin(hasty).unwrap().get("k").is_err()
}

#[test]
fn no_lock_stops_a_replicated_prepare_and_it_keeps_its_own() {
    let replica = Replica::leader(0);
    let [first, second] =
        ["p", "q"].map(|name| unlocked_prepare(&replica.machine, name, "default"));
    let open = replica.machine.db().begin(TransactionOptions::default().pessimistic(true)).unwrap();
    open.put("k", "").unwrap();
    replica.machine.apply(first, Context::Replicated(1)).unwrap();
    drop(open);
    assert!(is_locked(&replica.machine));
    replica.machine.apply(second, Context::Replicated(2)).unwrap();

    let machine = replica.restart(true).machine;
    machine.apply(decide("p", true), Context::Replicated(3)).unwrap();
    assert!(is_locked(&machine));
    machine.apply(decide("q", false), Context::Replicated(4)).unwrap();
    assert!(!is_locked(&machine));
}

#[test]
fn a_keyspace_that_is_dropped_under_a_prepare_leads_to_refusals_and_no_fault() {
    let machine = Replica::leader(0).machine;
    machine.db().create_keyspace("gone").unwrap();
    let [early, late] = ["p", "q"].map(|name| unlocked_prepare(&machine, name, "gone"));
    machine.apply(early, Context::Replicated(1)).unwrap();
    let drop = Command::new(Principal::Owner, Action::DropKeyspace("gone".into()));
    machine.apply(drop, Context::Replicated(2)).unwrap();
    for (position, command) in [(3, late), (4, decide("p", true))] {
        let refusal = machine.apply(command, Context::Replicated(position)).err().unwrap();
        assert_eq!(refusal.kind(), Some(ErrorKind::NoSuchKeyspace));
        assert_eq!(machine.applied().unwrap(), position);
    }
    machine.apply(decide("p", false), Context::Replicated(5)).unwrap();
}

#[test]
fn a_prepare_needs_the_right_to_each_of_its_locks_when_it_is_applied() {
    let machine = Replica::leader(0).machine;
    let apply = |principal, action, transaction| {
        let context = Context::Standalone { durability: Durability::Buffered, transaction };
        machine.apply(Command::new(principal, action), context)
    };
    let client = ClientId([1; 16]);
    let grant = Grant { right: Right::Write.into(), keyspace: None, prefix: b"b/".into() };
    let grant = GrantAccess { client: client.0.into(), label: String::new(), grant };
    apply(Principal::Owner, Action::GrantAccess(grant), None).unwrap();

    for prefix in ["a/", "b/"] {
        let tx = machine.db().begin(Default::default()).unwrap();
        assert_eq!(tx.prefix(prefix).count(), 0);
        tx.put("b/k", "").unwrap();
        let prepare = Prepare { name: prefix.into(), record: tx.take_prepare_record().unwrap() };
        let prepared = apply(Principal::Client(client), Action::Prepare(prepare), Some(tx));
        assert_eq!(prepared.is_ok(), prefix == "b/");
    }
    assert_eq!(machine.db().prepared().unwrap(), ["b/"]);
}
