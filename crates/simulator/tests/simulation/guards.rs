//! Checks in the engine that need tests of their own. Another check backs each of them up, so the
//! random runs would pass without them.

use lsm::{Durability::Synced, ErrorKind};
use simulator::{Fault, records};

use crate::attacks::{kind, names, single_log_store, with};
use crate::machine::Machine;
use crate::seeds;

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
