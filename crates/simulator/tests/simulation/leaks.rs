//! Checks messages that the random runs never produce, and shows that the audits do detect a leak.

use std::panic::catch_unwind;

use lsm::storage::Storage;
use lsm::{Batch, MAX_KEY_LEN};
use simulator::{Disk, Fault, Files, KEYS, KEYSPACES, MARKER, Platform};

use crate::attacks::kind;
use crate::machine::{Machine, root_key};
use crate::{audit, seeds};

#[test]
fn bad_input_and_debug_output_show_no_secret() {
    seeds::each(2, |seed| {
        let (machine, db) = Machine::with_store(seed);
        let keyspace = db.create_keyspace(KEYSPACES[1]).unwrap();
        keyspace.put(&KEYS[0], MARKER).unwrap();
        let mut batch = Batch::new();
        batch.put_in(&keyspace, &KEYS[0], MARKER);
        let handles = (&db, &keyspace, keyspace.snapshot(), keyspace.prefix(MARKER), batch);
        let key_file = lsm::KeyFile::from(&root_key());
        audit::text(&format!("{handles:?} {:?} {key_file:?}", db.stats()));

        let long = MARKER.repeat(MAX_KEY_LEN);
        db.drop_keyspace(KEYSPACES[1]).unwrap();
        let refusals = [
            kind(db.put(&long, MARKER)),
            kind(db.create_keyspace(&long)),
            kind(db.keyspace(KEYSPACES[2])),
            kind(db.drop_keyspace(KEYSPACES[2])),
            kind(keyspace.get(&KEYS[0])),
            kind(keyspace.put(&KEYS[0], MARKER)),
            kind(lsm::KeyFile::parse(MARKER)),
            kind(MARKER.parse::<lsm::Heartbeat>()),
        ];
        assert!(refusals.iter().all(Option::is_some), "{refusals:?}");

        machine.disk.plan(Fault::Full, 0);
        assert!(kind(db.put(&KEYS[0], MARKER)).is_some());
        assert!(audit::log().contains("out of space"), "the audit does not see the log");
    });
}

#[test]
fn the_audits_can_fail() {
    let disk = || Disk::new(Platform::Posix, 0, Files::new());
    assert!(catch_unwind(|| drop(disk().create(MARKER))).is_err());
    assert!(catch_unwind(|| disk().create("file").unwrap().append(MARKER.as_bytes())).is_err());
    assert!(catch_unwind(|| audit::text(&hex::encode(MARKER))).is_err());
    let key = KEYS[0].as_bytes();
    assert!(catch_unwind(|| audit::run(0, || tracing::debug!(?key))).is_err());
}
