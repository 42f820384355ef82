//! Checks in the engine that need tests of their own. Another check backs each of them up, so the
//! random runs would pass without them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lsm::{Db, Durability::Synced, ErrorKind, Options, RootKey};
use simulator::{Disk, Fault, Files, Platform, records};

use crate::attacks::{kind, names, single_log_store, with};
use crate::machine::Machine;
use crate::seeds;
use crate::watched::watch;

/// A cut in the MANIFEST looks like a torn tail. Only the records in the newer log show that it is
/// not one.
#[test]
fn a_manifest_cannot_forget_a_log_that_has_records() {
    seeds::each(4, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        while names(&machine.disk.files(), ".wal").len() < 2 {
            machine.put(&db, 0, Synced).unwrap();
        }
        machine.kill();
        let files = machine.disk.files();
        let manifest = names(&files, ".manifest").pop().unwrap();
        let last = records(&files[&manifest]).pop().unwrap();
        for len in [last.start, last.end - 1] {
            machine.disk = machine.disk_with(with(&files, &manifest, |bytes| bytes.truncate(len)));
            assert_eq!(kind(machine.open(false, false)), Some(ErrorKind::Tampered));
        }
    });
}

#[test]
fn a_failed_append_or_sync_of_the_log_halts_the_store() {
    seeds::each(4, |seed| {
        for call in 0..2 {
            let (mut machine, db) = single_log_store(seed);
            machine.disk.plan(Fault::WriteError, call);
            assert_eq!(kind(machine.put(&db, 0, Synced)), Some(ErrorKind::OutcomeUnknown));
            assert_eq!(kind(db.health()), Some(ErrorKind::WritesHalted));
            assert_eq!(kind(machine.put(&db, 1, Synced)), Some(ErrorKind::WritesHalted));
        }
    });
}

#[test]
fn a_panic_during_a_commit_or_a_change_of_the_manifest_halts_the_store() {
    let fill: fn(&Db) = |db| (0..100).for_each(|key| _ = db.put([key], [0; 1000]).unwrap());
    let flush: fn(&Db) = |db| db.flush().unwrap();
    // A commit creates the next log, and the directory is synced for each change of the MANIFEST.
    for (work, panics_in) in [(fill, "create"), (flush, "sync")] {
        let is_armed = Arc::new(AtomicBool::new(false));
        let storage = watch(&Disk::new(Platform::Posix, 0, Files::new()), {
            let is_armed = is_armed.clone();
            move |call, name| {
                let is_due = call == panics_in && (name.is_empty() || name.ends_with(".wal"));
                assert!(!(is_due && is_armed.swap(false, Relaxed)), "as planned");
                Ok(())
            }
        });
        let options = Options::default().memtable_size(64 << 10).manual_background();
        let db = Db::create_in(storage, &RootKey::from_bytes([7; 32]), options).unwrap();
        db.put("earlier", "").unwrap();
        is_armed.store(true, Relaxed);
        assert!(catch_unwind(AssertUnwindSafe(|| work(&db))).is_err());
        assert_eq!(kind(db.put("later", "")), Some(ErrorKind::WritesHalted), "{panics_in}");
        assert!(db.get("earlier").unwrap().is_some());
    }
}

#[test]
fn a_new_log_that_has_failed_is_removed() {
    let mut failures = 0;
    for call in 0..6 {
        let disk = Disk::new(Platform::Posix, 0, Files::new());
        let options = Options::default().manual_background();
        let db = Db::create_in(Arc::new(disk.clone()), &RootKey::from_bytes([7; 32]), options);
        let db = db.unwrap();
        db.put("k", "v").unwrap();
        let logs = names(&disk.files(), ".wal");
        disk.plan(Fault::WriteError, call);
        let error = db.flush().unwrap_err();
        let is_new_logs = error.to_string().contains("write") && error.to_string().contains(".wal");
        if is_new_logs && db.health().is_ok() {
            assert_eq!(names(&disk.files(), ".wal"), logs, "{error}");
            failures += 1;
        }
    }
    assert!(failures >= 2, "only {failures} new logs have failed");
}
