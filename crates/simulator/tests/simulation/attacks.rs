//! Specific attacks, one for each test. Seeds 0 and 1 select the two suites.

use lsm::{Db, Durability::Synced, ErrorKind};
use simulator::{Answers, Files, KEYS, Lie, records};

use crate::machine::Machine;
use crate::{audit, seeds};

#[test]
fn every_flipped_byte_of_a_closed_store_is_tampering() {
    seeds::until(seeds::setting("SIM_FLIPS").unwrap_or(4000), "bytes flipped", |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 16);
        machine.put(&db, 0, Synced).unwrap();
        machine.close(&db);
        let files = machine.disk.files();
        let mut flipped = 0;
        for (name, bytes) in &files {
            for at in 0..bytes.len() {
                let bit = 1 << machine.rng.u8(..8);
                machine.disk = machine.disk_with(with(&files, name, |bytes| bytes[at] ^= bit));
                let verified = machine.open(true, false).and_then(|db| {
                    // Half the time `verify` must find the damage with no read's help.
                    if at % 2 == 0 {
                        assert!(Answers::of(&db, &mut machine.rng).fit(machine.history.current()));
                    }
                    db.verify()
                });
                assert_eq!(kind(verified), Some(ErrorKind::Tampered), "{name}, byte {at}");
                flipped += 1;
            }
        }
        flipped
    });
}

#[test]
fn hiding_a_key_does_not_expose_its_older_version() {
    seeds::each(2, |seed| hide(seed, |db| db.put(&KEYS[1], "new"), Some(b"new")));
}

#[test]
fn hiding_a_tombstone_does_not_bring_a_key_back() {
    seeds::each(2, |seed| {
        hide(seed, |db| db.delete(&KEYS[1]), None);
        hide(seed, |db| db.delete_range(&KEYS[1]..&KEYS[2]), None);
    });
}

/// Puts `change` in a table above the key's old value, and damages that table in every way.
fn hide(seed: u64, change: fn(&Db) -> lsm::Result<lsm::Position>, expected: Option<&[u8]>) {
    let (mut machine, db) = Machine::with_store(seed);
    db.put(&KEYS[1], "old").unwrap();
    db.flush().unwrap();
    let before = names(&machine.disk.files(), ".sst");
    change(&db).unwrap();
    db.close().unwrap();
    let files = machine.disk.files();

    let mut attempts = Vec::new();
    // Where values are apart, each flush writes a value table too.
    for newer in names(&files, ".sst").iter().filter(|name| !before.contains(name)) {
        for older in &before {
            attempts.push(with(&files, newer, |bytes| bytes.clone_from(&files[older])));
        }
        attempts.push(files.clone().into_iter().filter(|(name, _)| name != newer).collect());
        for at in 0..files[newer].len() {
            // Under a counter-mode cipher this changes a key's last bit, and keeps the keys' order.
            attempts.push(with(&files, newer, |bytes| bytes[at] ^= 1));
        }
    }
    assert!(!(before.is_empty() || attempts.is_empty()));
    for files in attempts {
        machine.disk = machine.disk_with(files);
        match machine.open(true, false).and_then(|db| db.get(&KEYS[1])) {
            Ok(value) => assert_eq!(value.as_deref(), expected),
            Err(error) => assert_eq!(audit::error(&error), ErrorKind::Tampered),
        }
    }
}

#[test]
fn a_scan_that_is_cut_short_ends_in_an_error() {
    seeds::each(2, |seed| {
        let mut machine = Machine::new(seed);
        machine.options = machine.options.block_size(1).memtable_size(1 << 16).table_size(1 << 16);
        let db = machine.create().unwrap();
        (0..KEYS.len()).for_each(|at| machine.put(&db, at, Synced).unwrap());
        db.flush().unwrap();
        db.verify().unwrap();
        db.close().unwrap();
        let files = machine.disk.files();
        let [table] = names(&files, ".sst").try_into().unwrap();
        let mut partial_scans = 0;
        for at in (0..files[&table].len()).step_by(37) {
            for reverse in [false, true] {
                machine.disk = machine.disk_with(files.clone());
                let db = machine.open(true, false).unwrap();
                let mut scan = db.iter();
                let mut next = || if reverse { scan.next_back() } else { scan.next() };
                next().unwrap().unwrap();
                machine.disk.replace(with(&files, &table, |bytes| bytes.truncate(at)));
                match std::iter::from_fn(next).collect::<lsm::Result<Vec<_>>>() {
                    Ok(rest) => assert_eq!(rest.len(), KEYS.len() - 1),
                    Err(error) => {
                        assert_eq!(audit::error(&error), ErrorKind::Tampered);
                        partial_scans += 1;
                    }
                }
            }
        }
        assert!(partial_scans > 0);
    });
}

/// The host hides a log's last record from one recovery, and shows it to the next.
#[test]
fn a_hidden_log_tail_cannot_stand_in_for_later_writes() {
    seeds::each(4, |seed| {
        let (mut machine, db) = single_log_store(seed);
        machine.put(&db, 0, Synced).unwrap();
        db.put(&KEYS[1], "hidden").unwrap();
        machine.kill();
        let whole = machine.disk.files();
        let [log] = names(&whole, ".wal").try_into().unwrap();
        machine.disk.replace(with(&whole, &log, drop_last_record));

        let db = machine.recover(false).unwrap();
        machine.put(&db, 1, Synced).unwrap();
        machine.take_heartbeat(&db).unwrap();
        machine.kill();
        let later = machine.disk.files();
        let [new_log] = names(&later, ".wal").try_into().unwrap();

        machine.disk = machine.disk_with(later.clone().into_iter().chain(whole.clone()).collect());
        machine.read(&machine.open(false, false).unwrap()).unwrap();
        machine.disk =
            machine.disk_with(with(&later, &new_log, |new| new.clone_from(&whole[&log])));
        assert_eq!(kind(machine.open(false, false)), Some(ErrorKind::Tampered));
        machine.disk = machine.disk_with(whole);
        assert_eq!(kind(machine.open(false, true)), Some(ErrorKind::Forked));
    });
}

#[test]
fn a_log_that_was_rotated_cannot_lose_its_end() {
    seeds::each(4, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        while names(&machine.disk.files(), ".wal").len() < 2 {
            machine.put(&db, 0, Synced).unwrap();
        }
        machine.kill();
        let files = machine.disk.files();
        let [ended, open] = names(&files, ".wal").try_into().unwrap();
        // With the newer log emptied too, no gap in the sequence numbers gives the cut away.
        let files = with(&files, &open, drop_last_record);
        machine.disk.replace(with(&files, &ended, drop_last_record));
        assert_eq!(kind(machine.open(false, false)), Some(ErrorKind::Tampered));
    });
}

#[test]
fn damage_to_synced_records_is_no_torn_tail_and_a_clean_cut_needs_a_heartbeat() {
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed);
        (0..3).for_each(|at| machine.put(&db, at, Synced).unwrap());
        machine.take_heartbeat(&db).unwrap();
        machine.kill();
        let files = machine.disk.files();
        let [log] = names(&files, ".wal").try_into().unwrap();
        for at in 0..records(&files[&log])[2].start {
            machine.disk.replace(with(&files, &log, |bytes| bytes[at] ^= 1));
            assert_eq!(kind(machine.open(false, false)), Some(ErrorKind::Tampered), "byte {at}");
        }
        machine.disk.replace(with(&files, &log, drop_last_record));
        assert_eq!(kind(machine.open(false, true)), Some(ErrorKind::RolledBack));
        assert_eq!(machine.open(false, false).unwrap().iter().count(), 2);
    });
}

#[test]
fn a_fork_fails_the_heartbeat_however_far_it_has_grown() {
    seeds::each(4, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 20);
        let mut fork = machine.copy(machine.disk.files());
        machine.put(&db, 0, Synced).unwrap();
        machine.take_heartbeat(&db).unwrap();
        fork.heartbeat = machine.heartbeat.clone();
        assert_eq!(kind(fork.open(false, true)), Some(ErrorKind::RolledBack));
        for _ in 0..3 {
            fork.put(&fork.open(false, false).unwrap(), 0, Synced).unwrap();
            assert_eq!(kind(fork.open(false, true)), Some(ErrorKind::Forked));
        }
    });
}

/// Recovery reads each log twice, and the second time it is shorter.
#[test]
fn a_log_cannot_change_once_the_heartbeat_is_checked() {
    seeds::each(2, |seed| {
        let (mut machine, db) = single_log_store(seed);
        (0..3).for_each(|at| machine.put(&db, at, Synced).unwrap());
        machine.take_heartbeat(&db).unwrap();
        let files = machine.disk.files();
        let [log] = names(&files, ".wal").try_into().unwrap();
        let outcomes = (0..20).map(|reads| {
            machine.disk = machine.disk_with(files.clone());
            machine.disk.replace_after(reads, with(&files, &log, drop_last_record));
            kind(machine.open(false, true).and_then(|db| machine.read(&db)))
        });
        let mut outcomes: Vec<_> = outcomes.collect();
        outcomes.dedup();
        // Later still, the switch takes away the files that the recovery has written.
        assert_eq!(outcomes[..3], [Some(ErrorKind::RolledBack), Some(ErrorKind::Tampered), None]);
    });
}

#[test]
fn a_second_read_that_differs() {
    seeds::until(200, "lies", |seed| lie(seed, Lie::SecondRead));
}

#[test]
fn lying_read_counts() {
    seeds::until(200, "lies", |seed| lie(seed, Lie::ReadCount));
}

#[test]
fn lying_listings() {
    seeds::until(200, "lies", |seed| lie(seed, Lie::Listing));
}

fn lie(seed: u64, lie: Lie) -> u64 {
    let (mut machine, db) = Machine::with_store(seed);
    machine.work(&db, 40);
    machine.take_heartbeat(&db).unwrap();
    let files = machine.disk.files();
    let trial = |count| {
        machine.disk = machine.disk_with(files.clone());
        machine.disk.lie(lie);
        let answers = machine.question(count % 2 == 0, true);
        assert!(answers.is_none_or(|answers| answers.fit(machine.history.current())));
        machine.disk.lies_told()
    };
    (0..20).map(trial).sum()
}

/// A store whose writes all stay in one log.
pub fn single_log_store(seed: u64) -> (Machine, Db) {
    let mut machine = Machine::new(seed);
    machine.options = machine.options.memtable_size(1 << 20);
    let db = machine.create().unwrap();
    (machine, db)
}

pub fn kind<T>(result: lsm::Result<T>) -> Option<ErrorKind> {
    result.err().as_ref().map(audit::error)
}

/// The files of one kind, oldest first.
pub fn names(files: &Files, extension: &str) -> Vec<String> {
    files.keys().filter(|name| name.ends_with(extension)).cloned().collect()
}

pub fn with(files: &Files, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    edit(files.get_mut(name).unwrap());
    files
}

fn drop_last_record(log: &mut Vec<u8>) {
    log.truncate(records(log).last().unwrap().start);
}
