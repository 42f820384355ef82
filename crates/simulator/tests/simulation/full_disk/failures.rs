//! What follows a failed write. After a lack of space the store moves onto new files. A failed
//! table that nothing refers to is simply written again.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use lsm::Durability::{Buffered, Synced};
use lsm::testing::Task;
use lsm::{Db, ErrorKind};
use simulator::{Fault, KEYS};

use super::ENOUGH;
use crate::attacks::{kind, names, single_log_store};
use crate::machine::{Machine, sweep_disk_calls};
use crate::seeds;
use crate::watched::watch;

/// A sync that fails loses pages for good, and the next one would succeed without them.
#[test]
fn after_a_lack_of_space_at_any_call_the_store_goes_on_and_loses_nothing() {
    sweep_disk_calls(|mut machine, db, step| {
        machine.disk.resize(ENOUGH);
        machine.disk.plan(Fault::Full, step);
        for durability in [Buffered, Synced, Buffered, Buffered] {
            let written = machine.write(&db, durability);
            machine.excuse(written);
        }
        machine.excuse(db.compact());
        let struck = machine.disk.struck().is_some();
        machine.disk.mend();
        machine.put(&db, 1, Synced).unwrap();
        db.health().and(db.verify()).unwrap();
        if step % 2 == 0 {
            // Nothing that the failure has left stays behind.
            db.wait_for_compaction().unwrap();
            assert_eq!(db.verify().unwrap().files, machine.disk.files().len() as u64);
        }
        machine.cut_power();
        machine.recover(false).unwrap();
        struck
    });
}

#[test]
fn the_move_onto_new_files_may_crash_at_any_step() {
    sweep_disk_calls(|mut machine, db, step| {
        machine.disk.resize(ENOUGH);
        machine.disk.plan(Fault::Full, step % 2);
        assert!(machine.put(&db, 1, Synced).is_err());
        machine.disk.mend();
        machine.disk.plan(Fault::Crash, step / 2);
        let written = machine.put(&db, 2, Synced);
        machine.excuse(written);
        let struck = machine.disk.struck().is_some();
        machine.cut_power();
        machine.recover(false).unwrap();
        struck
    });
}

/// The old log holds the commit whose sync failed, and is authentic.
#[test]
fn a_failed_commit_cannot_stand_in_for_the_one_that_followed() {
    seeds::each(4, |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.disk.resize(ENOUGH);
        machine.disk.plan(Fault::Full, 1);
        assert_eq!(kind(machine.put(&db, 0, Synced)), Some(ErrorKind::OutcomeUnknown));
        let with_the_failed_commit = machine.disk.files();
        machine.disk.mend();
        db.step(Task::Tidy).unwrap();
        let without_it = db.heartbeat().unwrap();
        machine.put(&db, 1, Synced).unwrap();

        machine.disk = machine.disk_with(with_the_failed_commit);
        assert!(machine.open(true, false).unwrap().get(&KEYS[0]).unwrap().is_some());
        for heartbeat in [without_it, db.heartbeat().unwrap()] {
            machine.heartbeat = Some(heartbeat);
            assert_eq!(kind(machine.open(true, true)), Some(ErrorKind::RolledBack));
        }
    });
}

#[test]
fn a_store_that_another_instance_has_opened_meanwhile_does_not_go_on() {
    // On these seeds the disk has no locks.
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed + 2);
        machine.disk.plan(Fault::Full, 0);
        assert!(machine.put(&db, 0, Synced).is_err());
        machine.disk.mend();
        let _other = machine.open(false, false).unwrap();
        let files = machine.disk.files();
        assert_eq!(kind(machine.put(&db, 0, Synced)), Some(ErrorKind::Fenced));
        assert_eq!(kind(db.close()), Some(ErrorKind::Fenced));
        assert!(machine.disk.files() == files);
    });
}

#[test]
fn a_table_that_fails_is_removed_and_halts_nothing() {
    seeds::each(8, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.disk.resize(ENOUGH);
        (0..KEYS.len()).for_each(|at| machine.put(&db, at, Synced).unwrap());
        db.compact().unwrap();
        let tables = names(&machine.disk.files(), ".sst");
        machine.disk.plan([Fault::WriteError, Fault::Full][seed as usize / 4], 1);
        let failure = [ErrorKind::Io, ErrorKind::OutOfSpace][seed as usize / 4];
        assert_eq!(kind(db.rekey(|_| {})), Some(failure));
        assert_eq!(names(&machine.disk.files(), ".sst"), tables);

        machine.disk.mend();
        machine.put(&db, 0, Synced).unwrap();
        db.rekey(|_| {}).and(db.health()).unwrap();
    });
}

/// The new MANIFEST may hold the merge's record, so its tables must stay.
#[test]
fn a_merge_that_fails_just_as_the_store_has_new_files_keeps_its_tables() {
    seeds::each(8, |seed| {
        let (mut machine, db) = single_log_store(4 * seed);
        machine.disk.resize(ENOUGH);
        for _ in 0..4 {
            (0..KEYS.len()).for_each(|at| machine.put(&db, at, Synced).unwrap());
            db.flush().unwrap();
        }
        machine.close(&db);
        // The merge is paused as it creates its first table. It goes on when the move onto new
        // files lists the directory for the last time.
        let stage = Arc::new(AtomicU8::new(0));
        let meeting = Arc::new(Barrier::new(2));
        let at = stage.clone();
        let both = meeting.clone();
        let disk = machine.disk.clone();
        let storage = watch(&machine.disk, move |call, _| {
            match (at.load(SeqCst), call) {
                (1, "create") | (4, "list") => {
                    at.fetch_add(1, SeqCst);
                    (0..2).for_each(|_| _ = both.wait());
                }
                (3, "list") => at.store(4, SeqCst),
                (5, "sync") => {
                    at.store(6, SeqCst);
                    disk.plan(Fault::Full, 2);
                }
                _ => {}
            }
            Ok(())
        });
        let db = Db::open_in(storage, &machine.key, machine.options.clone()).unwrap();
        stage.store(1, SeqCst);
        let disk = machine.disk.clone();
        thread::scope(|scope| {
            scope.spawn(|| {
                let merged = db.step(Task::Compact);
                disk.mend();
                meeting.wait();
                assert_eq!(kind(merged), Some(ErrorKind::OutOfSpace));
            });
            meeting.wait();
            disk.plan(Fault::Full, 0);
            assert!(machine.put(&db, 0, Synced).is_err());
            disk.mend();
            stage.store(3, SeqCst);
            assert_eq!(kind(db.step(Task::Tidy)), Some(ErrorKind::OutOfSpace));
        });
        machine.disk = machine.disk.kill();
        machine.recover(false).unwrap().verify().unwrap();
    });
}
