//! A new root key, and new keys for all tables, each with a crash at every step.

use lsm::{Db, ErrorKind, KeyFile};
use simulator::Fault;

use crate::machine::{Machine, sweep_disk_calls};

#[test]
fn after_a_crash_in_a_rotation_one_of_the_keys_opens_the_store_whole() {
    sweep_disk_calls(|machine, db, step| rotate(machine, &db, Fault::Crash, step));
}

#[test]
fn after_a_failed_write_in_a_rotation_one_of_the_keys_opens_the_store_whole() {
    sweep_disk_calls(|machine, db, step| rotate(machine, &db, Fault::WriteError, step));
}

fn rotate(mut machine: Machine, db: &Db, fault: Fault, step: u64) -> bool {
    machine.take_heartbeat(db).unwrap();
    let old = machine.key.clone();
    let new = KeyFile::generate().unwrap();
    machine.disk.plan(fault, step);
    let is_done = machine.excuse(db.rotate_key(&new)).is_some();
    let struck = machine.disk.struck().is_some();
    machine.work(db, 5);
    machine.crash();

    let refuses = |machine: &Machine| {
        machine.open(true, true).is_err_and(|error| error.kind() == ErrorKind::WrongKey)
    };
    if !refuses(&machine) {
        assert!(!is_done, "the old key still opens the store");
        machine.recover(false).unwrap().rotate_key(&new).unwrap();
    }
    machine.key = new;
    machine.recover(false).unwrap().verify().unwrap();
    machine.key = old;
    assert!(refuses(&machine));
    struck
}

#[test]
fn a_rekey_leaves_no_old_table_and_survives_a_crash() {
    sweep_disk_calls(|mut machine, db, step| {
        db.compact().unwrap();
        machine.put(&db, 1, lsm::Durability::Synced).unwrap();
        let before = machine.disk.files();
        machine.disk.plan(Fault::Crash, step);
        machine.excuse(db.rekey(|_| {}));
        let struck = machine.disk.struck().is_some();
        machine.crash();

        let db = machine.recover(false).unwrap();
        if struck {
            db.rekey(|_| {}).unwrap();
        }
        machine.read(&db).unwrap();
        db.close().unwrap();
        assert!(machine.disk.files().keys().all(|name| !before.contains_key(name)));
        struck
    });
}
