//! Faults that users of other stores have met. Seeds 0 to 3 are both suites on both platforms.

use std::sync::Arc;

use lsm::Durability::{Buffered, Synced};
use lsm::{Db, ErrorKind, RootKey};
use simulator::{Fault, Files, KEYS, Platform, records};

use crate::attacks::{kind, names, single_log_store, with};
use crate::machine::Machine;
use crate::seeds;

/// Lets `fault` strike each call of `script` in turn, then checks that the store recovers and
/// takes writes. Returns the number of calls.
fn at_every_call(machine: &mut Machine, fault: Fault, script: impl Fn(&mut Machine)) -> u64 {
    let files = machine.disk.files();
    let strikes = |&call: &u64| {
        let mut machine = machine.copy(files.clone());
        // The script makes the same choices each time.
        machine.rng.seed(0);
        machine.disk.plan(fault, call);
        script(&mut machine);
        let struck = machine.disk.struck().is_some();
        machine.rng.seed(call);
        machine.crash();
        let db = machine.recover(false).unwrap();
        machine.put(&db, 0, Synced).unwrap();
        db.verify().unwrap();
        struck
    };
    let calls = (0..).take_while(strikes).count() as u64;
    assert!(calls > 0);
    calls
}

/// Opens, rotates logs, flushes, compacts and closes, and carries on after any error.
fn whole_life(machine: &mut Machine) {
    let Some(db) = machine.recover(false) else { return };
    for round in 0..2 {
        for durability in [Synced, Buffered, Synced] {
            let written = machine.put(&db, round, durability);
            machine.excuse(written);
        }
        machine.excuse(db.flush());
    }
    machine.excuse(db.compact());
    machine.work(&db, 3);
    machine.close(&db);
}

fn sweep_a_life(fault: Fault) {
    seeds::each(4, move |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 6);
        machine.take_heartbeat(&db).unwrap();
        at_every_call(&mut machine, fault, whole_life);
    });
}

#[test]
fn a_crash_at_any_step_even_in_the_header_of_a_new_log() {
    sweep_a_life(Fault::Crash);
}

#[test]
fn one_failed_write_or_sync_is_never_vouched_for() {
    sweep_a_life(Fault::WriteError);
}

#[test]
fn one_failed_read_is_not_tampering() {
    sweep_a_life(Fault::ReadError);
}

#[test]
fn the_disk_fills_at_any_step() {
    sweep_a_life(Fault::Full);
}

#[test]
fn a_crash_or_an_error_while_an_overgrown_manifest_is_replaced() {
    seeds::each(2, |seed| {
        // A MANIFEST holds each table's first and last key, so long keys fill it quickly.
        let grow = |fault, call| {
            let (mut machine, db) = single_log_store(seed * 2);
            let first = names(&machine.disk.files(), ".manifest");
            let mut flushes = 0;
            let key = [b'k'; 65_000];
            let mut before = 0;
            let start = machine.disk.changes();
            machine.disk.plan(fault, call);
            while machine.disk.files().contains_key(&first[0]) && machine.disk.struck().is_none() {
                before = machine.disk.changes();
                if machine.excuse(db.put(key, [flushes]).and_then(|_| db.flush())).is_none() {
                    break;
                }
                flushes += 1;
                while machine.excuse(db.step(lsm::testing::Task::Tidy)) == Some(true) {}
            }
            let calls = before - start..machine.disk.changes() - start;
            machine.cut_power();
            let held = machine.open(false, false).unwrap().get(key).unwrap().unwrap();
            assert!(held == [flushes - 1] || held == [flushes]);
            calls
        };
        for call in grow(Fault::Crash, u64::MAX) {
            grow([Fault::Crash, Fault::WriteError][(call + seed) as usize % 2], call);
        }
    });
}

#[test]
fn unsynced_pages_arrive_out_of_order_or_as_zeros() {
    seeds::until(30, "torn logs", |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.write(&db, Synced).unwrap();
        (0..20).for_each(|_| machine.write(&db, Buffered).unwrap());
        machine.cut_power();
        u64::from(machine.recover(false).unwrap().stats().torn_bytes_dropped > 0)
    });
}

#[test]
fn a_large_log_is_replayed_into_a_small_memtable_and_recovery_crashes() {
    seeds::each(4, |seed| {
        let (mut machine, db) = single_log_store(seed);
        (0..20).for_each(|_| machine.write(&db, Synced).unwrap());
        machine.options = machine.options.memtable_size(1024);
        let calls = at_every_call(&mut machine, Fault::Crash, |machine| {
            if let Some(db) = machine.recover(false) {
                assert!(db.stats().levels[0].tables > 1);
                return;
            }
            for call in [11, 3] {
                machine.crash();
                machine.disk.plan(Fault::Crash, call);
                machine.recover(false);
            }
        });
        assert!(calls > 15);
    });
}

#[test]
fn everything_is_deleted_and_then_the_log_is_replayed() {
    seeds::each(4, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        (0..KEYS.len()).for_each(|at| machine.put(&db, at, Buffered).unwrap());
        db.flush().unwrap();
        db.delete_range(..).unwrap();
        db.sync().unwrap();
        for _ in 0..2 {
            machine.cut_power();
            assert_eq!(machine.open(false, false).unwrap().iter().count(), 0);
        }
    });
}

#[test]
fn writes_make_progress_after_kills_with_flushes_queued() {
    seeds::each(4, |seed| {
        let mut machine = Machine::new(seed);
        machine.options = machine.options.memtable_size(512);
        let mut db = machine.create().unwrap();
        // Every recovery adds to level 0, until it is past the point at which writers must wait.
        for round in 0..25 {
            while names(&machine.disk.files(), ".wal").len() < 2 {
                machine.put(&db, round % KEYS.len(), Buffered).unwrap();
            }
            machine.kill();
            db = machine.recover(false).unwrap();
        }
        machine.work(&db, 50);
    });
}

#[test]
fn the_first_start_fails_halfway_and_the_second_works() {
    seeds::each(12, |seed| {
        let fault = [Fault::Crash, Fault::WriteError, Fault::Full][seed as usize % 3];
        for call in 0.. {
            let mut machine = Machine::new(seed);
            machine.rng.seed(seed << 32 | call);
            machine.disk = machine.disk_with(Files::new());
            machine.disk.plan(fault, call);
            let _first = machine.excuse(machine.create());
            if machine.disk.struck().is_none() {
                break;
            }
            machine.crash();
            let db = match machine.open(false, false) {
                Err(error) if error.kind() == ErrorKind::NotAStore => machine.create(),
                opened => opened,
            };
            machine.put(&db.unwrap(), 0, Synced).unwrap();
            machine.cut_power();
            machine.recover(false).unwrap();
        }
    });
}

#[test]
fn a_failed_open_changes_nothing() {
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.put(&db, 0, Synced).unwrap();
        db.flush().unwrap();
        let older = machine.disk.files();
        (0..2).for_each(|at| machine.put(&db, at, Synced).unwrap());
        machine.take_heartbeat(&db).unwrap();
        let files = machine.disk.files();
        let log = names(&files, ".wal").pop().unwrap();
        let damaged = with(&files, &log, |bytes| {
            let first = records(bytes)[0].start;
            bytes[first] ^= 1;
        });
        let tableless = files.clone().into_iter().filter(|(name, _)| !name.ends_with(".sst"));
        for (files, expected) in [
            (damaged, ErrorKind::Tampered),
            (tableless.collect(), ErrorKind::Tampered),
            (older, ErrorKind::RolledBack),
            (Files::from([("notes.txt".into(), Vec::new())]), ErrorKind::NotAStore),
            (Files::new(), ErrorKind::NotAStore),
        ] {
            machine.disk = machine.disk_with(files);
            assert_eq!(kind(machine.open(false, true)), Some(expected));
            assert_eq!(machine.disk.changes(), 0);
        }
        let disk = machine.disk_with(files);
        let wrong_key = RootKey::from_bytes([1; 32]);
        let opened = Db::open_in(Arc::new(disk.clone()), &wrong_key, machine.options.clone());
        assert_eq!((kind(opened), disk.changes()), (Some(ErrorKind::WrongKey), 0));
    });
}

/// Without locks both run, and may remove each other's files. Each answers rightly or fails.
#[test]
fn a_second_process_opens_a_live_store() {
    seeds::each(40, |seed| {
        let (mut first, db) = Machine::with_store(seed);
        first.work(&db, 15);
        let mut second = first.copy(Files::new());
        second.disk = first.disk.clone();
        let changes = first.disk.changes();
        let opened = second.open(false, true);
        if first.platform == Platform::Posix {
            assert_eq!((kind(opened), first.disk.changes()), (Some(ErrorKind::InUse), changes));
            return;
        }
        let intruder = opened.unwrap();
        second.put(&intruder, 0, Synced).unwrap();
        first.put(&db, 0, Synced).and_then(|()| first.take_heartbeat(&db)).unwrap();
        for _ in 0..30 {
            for result in [first.operate(&db), second.operate(&intruder)] {
                assert!(matches!(kind(result), None | Some(ErrorKind::Tampered)));
            }
        }
        drop((db, intruder));
        assert!(kind(first.open(true, true)).is_some(), "the fork went unseen");
    });
}
