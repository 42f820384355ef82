//! Commands at the edges, which a random stream does not reach.

use lsm::{Durability, ErrorKind};
use machine::command::{Action, Command, GrantAccess, Prepare, Write};
use machine::{ClientId, Context, Outcome, Principal, etcd};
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
fn the_memory_budget_limits_a_proposal_and_never_a_logged_command() {
    let machine = Replica::follower(0).machine;
    let many_operations = write((0..900_000).map(|_| Change::Delete(Vec::new())), None);
    let large_transaction = write([put(5 << 20)], Some("id"));
    for (position, command) in (1..).zip([many_operations, large_transaction]) {
        let proposed = machine.apply(command.clone(), Context::standalone(Durability::Buffered));
        assert_eq!(proposed.err().unwrap().kind(), Some(ErrorKind::LimitExceeded));
        machine.apply(command, Context::logged_at(position)).unwrap();
    }
}

#[test]
fn a_request_id_ages_by_position_and_is_then_deleted() {
    let replica = Replica::follower(0);
    let is_repeat = |id, position| {
        let applied =
            replica.machine.apply(write([put(1)], Some(id)), Context::logged_at(position));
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
    machine.apply(write([put(1)], None), Context::logged_at(5)).unwrap();
    let mut newer_version = write([put(2)], None);
    newer_version.version += 1;
    let mut newer_action = write([], None);
    newer_action.action = None;
    for (command, position) in [(newer_version, 6), (newer_action, 6), (write([put(2)], None), 5)] {
        let fault = machine.apply(command, Context::logged_at(position)).err().unwrap();
        assert!(!fault.is_refusal(), "{fault}");
    }
    assert_eq!(machine.applied().unwrap(), 5);
    assert_eq!(machine.db().get("k").unwrap(), Some(vec![0]));
}

#[test]
fn the_deepest_transaction_that_a_server_decodes_survives_the_log() {
    let nest = |txn| {
        let success = vec![RequestOp { request: Some(Request::Txn(txn)) }];
        Some(TxnRequest { success, ..Default::default() })
    };
    let deepest = std::iter::successors(Some(TxnRequest::default()), |txn| nest(txn.clone()))
        .map(|txn| txn.encode_to_vec())
        .take_while(|encoded| TxnRequest::decode(&**encoded).is_ok())
        .last();
    let txn = Action::Etcd(etcd::Action::Txn(deepest.unwrap()).into());
    let logged = Command::new(Principal::Owner, txn).encode_to_vec();
    let machine = Replica::follower(0).machine;
    machine.apply(Command::decode(&*logged).unwrap(), Context::logged_at(1)).unwrap();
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
    let context = Context { transaction: Some(tx), ..Context::standalone(Durability::Buffered) };
    machine.apply(Command::new(Principal::Owner, write), context).unwrap();
    let left: Vec<_> = machine.db().iter().map(|entry| entry.unwrap().0[0]).collect();
    assert_eq!(left, [1, 3]);
}

#[test]
fn a_transaction_that_has_not_locked_its_reads_cannot_commit_from_a_log() {
    let machine = Replica::leader(0).machine;
    let tx = machine.db().begin(Default::default()).unwrap();
    tx.put("k", tx.get("k").unwrap().unwrap_or_default()).unwrap();
    let write = Action::Write(Write::of_transaction(&tx, None).unwrap());
    let context = Context { transaction: Some(tx), ..Context::logged_at(1) };
    let fault = machine.apply(Command::new(Principal::Owner, write), context).err().unwrap();
    assert!(!fault.is_refusal(), "{fault}");
    assert_eq!(machine.db().get("k").unwrap(), None);
}

#[test]
fn a_prepare_needs_the_right_to_each_of_its_locks_when_it_is_applied() {
    let machine = Replica::leader(0).machine;
    let apply = |principal, action, transaction| {
        let context = Context { transaction, ..Context::standalone(Durability::Buffered) };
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

#[test]
fn a_position_is_never_applied_twice() {
    let machine = Replica::leader(0).machine;
    let create = |name: &str, position| {
        let command = Command::new(Principal::Owner, Action::CreateKeyspace(name.into()));
        machine.apply(command, Context::logged_at(position))
    };
    create("first", 5).unwrap();
    for position in [4, 5] {
        let fault = create("second", position).err().unwrap();
        assert!(matches!(fault, machine::Error::StalePosition(_)) && !fault.is_refusal());
    }
    assert!(machine.db().keyspace("second").is_err());
    assert_eq!(machine.applied().unwrap(), 5);
}
