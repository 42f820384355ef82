//! The audit trail's limits, and its ids.

use std::collections::HashMap;

use lsm::{Db, Durability, Options, RootKey};
use machine::audit::{self, Origin, Record, event};
use machine::command::{Action, Command, Note, Refusals, Write};
use machine::{Context, Machine, Principal};
use sealstone_proto::v1::{
    Actor, AuditEntry, AuditEvent, AuditLevel, AuditRule, Entry, Operation, audit_event::Keys,
    operation::Change,
};
use simulator::Fault;

use crate::replica::Replica;

const MINUTE: u64 = 60_000_000;

fn audited_store() -> (tempfile::TempDir, Machine) {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
    let machine = Machine::new(db.into());
    let rule = AuditRule { level: AuditLevel::Writes.into(), ..AuditRule::default() };
    apply(&machine, 0, Action::SetAuditRule(rule));
    (dir, machine)
}

fn apply(machine: &Machine, time_micros: u64, action: Action) {
    let command =
        Command::new(Principal::Owner, action).by(Origin { time_micros, ..Origin::default() });
    machine.apply(command, Context::standalone(Durability::Buffered)).unwrap();
}

fn puts(keys: impl IntoIterator<Item = Vec<u8>>, value: &[u8]) -> Action {
    let put = |key| Some(Change::Put(Entry { key, value: value.into() }));
    let operations =
        keys.into_iter().map(|key| Operation { change: put(key), ..Default::default() });
    Action::Write(Write { operations: operations.collect(), ..Write::default() })
}

/// Reads the trails of `shards` as a client would, a page at a time.
fn entries(shards: &[&Machine]) -> Vec<AuditEntry> {
    let (mut entries, mut cursor) = (Vec::new(), HashMap::new());
    loop {
        let page = |(shard, machine): (u64, &&Machine)| {
            let after = cursor.get(&shard).copied().unwrap_or(0);
            (
                shard,
                machine
                    .view(Principal::Owner)
                    .unwrap()
                    .audit_page(&Default::default(), after)
                    .unwrap(),
            )
        };
        let reply = audit::merge((0..).zip(shards).map(page).collect(), cursor.clone());
        entries.extend(reply.entries);
        if reply.last {
            return entries;
        }
        cursor = reply.cursor;
    }
}

fn events(machine: &Machine, action: &str) -> Vec<AuditEvent> {
    let events = entries(&[machine]).into_iter().flat_map(|entry| entry.event);
    events.filter(|event| event.action == action).collect()
}

fn refuse(machine: &Machine, refusals: impl Iterator<Item = (u64, u64)>) {
    let record = |(client, time_micros): (u64, u64)| {
        let actor = Actor { client: format!("{client:032x}"), ..Actor::default() };
        Record { origin: Origin { time_micros, actor }, events: vec![event("get", "")] }
    };
    for records in Vec::from_iter(refusals.map(record)).chunks(4000) {
        apply(machine, 0, Action::NoteRefusals(Refusals { records: records.into() }));
    }
}

#[test]
fn a_flood_of_refusals_is_counted_in_few_entries_whatever_the_clock_does() {
    let (_dir, machine) = audited_store();
    refuse(&machine, (0..1 << 16).map(|_| (1, 0)));
    let flood = events(&machine, "get");
    // The first thousand, and then one each time that the total doubles.
    assert_eq!(flood.len(), 1000 + 7);
    assert_eq!(flood.iter().map(|it| it.count.max(1)).sum::<u64>(), 1 << 16);
    refuse(&machine, [(2, 0), (1, 1), (1, MINUTE)].into_iter());
    let later = Vec::from_iter(events(&machine, "get").split_off(1007).iter().map(|it| it.count));
    assert_eq!(
        later,
        [0, 2],
        "another client is not affected, and this one gets an entry a minute"
    );

    refuse(&machine, (0..20_000).map(|minute| (1, minute * MINUTE)));
    assert_eq!(events(&machine, "get").len(), 10_000 + 1);
    refuse(&machine, (0..100_000).map(|client| (10 + client, 0)));
    assert_eq!(events(&machine, "get").len(), 100_000 + 14);

    apply(&machine, 0, Action::TrimAudit(u64::MAX));
    refuse(&machine, [(1, 0); 3].into_iter());
    let left = Vec::from_iter(entries(&[&machine]).into_iter().map(|it| it.event.unwrap().action));
    assert_eq!(left, ["trim-audit", "get", "get", "get"]);
}

#[test]
fn the_keys_of_a_huge_batch_are_listed_up_to_a_limit_and_then_counted() {
    let (_dir, machine) = audited_store();
    let key = |number| format!("bulk/{number:04}/{}", "k".repeat(1000)).into_bytes();
    apply(&machine, 0, puts((0..9000).map(key), b""));
    let mut listed = events(&machine, "put");
    let rest = listed.pop().unwrap();
    assert!(listed.len() > 4000);
    assert!((0..).zip(&listed).all(|(number, it)| it.keys == Some(Keys::Key(key(number)))));
    assert_eq!(
        (rest.keys, rest.count),
        (Some(Keys::Prefix("bulk/".into())), 9000 - listed.len() as u64)
    );
}

#[test]
fn the_trail_has_writes_in_the_order_in_which_they_took_effect() {
    let (_dir, machine) = audited_store();
    for round in 0..200 {
        // Each writer's time is its value, so that its entry tells what it has written.
        std::thread::scope(|scope| {
            for writer in 1..=4 {
                let write = puts([vec![round]], &[writer]);
                let machine = &machine;
                scope.spawn(move || apply(machine, writer.into(), write));
            }
        });
    }
    let trail = entries(&[&machine]).split_off(1);
    assert!(trail.is_sorted_by(|a, b| a.id < b.id) && trail.len() == 800);
    for (round, writes) in (0..).zip(trail.chunks(4)) {
        assert_eq!(machine.db().get([round]).unwrap(), Some(vec![writes[3].time_micros as u8]));
    }
}

#[test]
fn no_clock_uses_the_ids_up_and_shards_are_listed_as_one_trail() {
    let stores = [(); 3].map(|()| audited_store());
    let machines = stores.each_ref().map(|(_, machine)| machine);
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..3000 {
        let time = if number == 2000 { u64::MAX } else { number / 3 + rng.u64(..100) };
        let note = Note::of(event("note", format!("{number:0400}")));
        apply(machines[rng.usize(..5).min(2)], time, Action::Note(note));
    }
    let trail = entries(&machines);
    assert_eq!(trail.len(), 3 + 3000);
    assert!(trail.is_sorted_by(|a, b| (a.id, a.shard) < (b.id, b.shard)));
}

#[test]
fn a_replica_whose_commit_has_failed_gives_its_entry_the_same_id_as_the_others() {
    let [sound, failing] = [Replica::leader(1), Replica::leader(1)];
    let note = || {
        Command::new(Principal::Owner, Action::Note(Note::of(event("note", "x".repeat(100_000)))))
    };
    let mut failures = 0;
    for position in 1..20 {
        sound.machine.apply(note(), Context::Replicated(position)).unwrap();
        failing.machine.db().sync().unwrap();
        failing.disk.plan(Fault::Full, position % 3);
        let applied = failing.machine.apply(note(), Context::Replicated(position));
        failing.disk.mend();
        if applied.is_err() && failing.machine.applied().unwrap() < position {
            failures += 1;
            failing.machine.apply(note(), Context::Replicated(position)).unwrap();
        }
    }
    assert!(failures > 0);
    assert!(entries(&[&sound.machine]) == entries(&[&failing.machine]));
}

#[test]
fn so_does_one_whose_log_takes_the_commit_at_a_second_try() {
    let trim = || Command::new(Principal::Owner, Action::TrimAudit(0));
    let [sound, tight] = [Replica::leader(1), Replica::leader(1)];
    tight.machine.apply(trim(), Context::Replicated(1)).unwrap();
    tight.disk.fill();
    for position in 1..2000 {
        sound.machine.apply(trim(), Context::Replicated(position)).unwrap();
        if position > 1 {
            tight.machine.apply(trim(), Context::Replicated(position)).unwrap();
        }
    }
    assert!(tight.machine.db().stats().out_of_space);
    assert!(entries(&[&sound.machine]) == entries(&[&tight.machine]));
}
