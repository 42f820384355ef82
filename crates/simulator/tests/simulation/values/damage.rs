//! A host that changes, cuts or removes a value file.

use std::sync::Arc;

use lsm::ErrorKind::Tampered;
use lsm::salvage::assess;
use lsm::{Db, Options};
use simulator::{Disk, Files, Platform};

use super::{KIB, Store, key, open, options, variants};
use crate::attacks::{kind, names, with};
use crate::machine::root_key;

fn disk_of(files: Files) -> Disk {
    Disk::new(Platform::Posix, 0, files)
}

/// A closed store with one value log, which also holds a dead value. Returns that log's name too.
fn with_a_value_log(options: Options) -> (Store, Files, String) {
    let mut store = Store::create(options);
    [0, 1, 2, 3, 4, 0].into_iter().for_each(|i| store.put(i, 800));
    store.db.close().unwrap();
    let files = store.disk.files();
    let [log] = &names(&files, ".wal")[..] else { panic!("the log has not stayed") };
    (store, files.clone(), log.clone())
}

/// Checks that each key gives its value or an alarm, and that `verify` objects. Returns the number
/// of alarms.
fn alarms(store: &Store, files: Files) -> usize {
    let disk = disk_of(files);
    // An alarm is sticky, so each call gets an open of its own.
    let open = || open(&disk, options(64 * KIB).read_only(true));
    assert_eq!(kind(open().and_then(|db| db.verify())), Some(Tampered));
    let fails = |(key, value): &(&Vec<u8>, &Vec<u8>)| {
        let found = open().and_then(|db| db.get(key)).map_err(|error| error.kind());
        assert!(found == Ok(Some(value.to_vec())) || found == Err(Tampered));
        found.is_err()
    };
    store.map.iter().filter(fails).count()
}

#[test]
fn every_byte_of_a_value_log_is_verified_and_each_value_stands_alone() {
    for options in [&variants(64 * KIB)[1], &options(64 * KIB)] {
        let (store, files, log) = with_a_value_log(options.clone());
        let flipped = |at| alarms(&store, with(&files, &log, |bytes| bytes[at] ^= 1));
        let mut counts = [0; 6];
        (0..files[&log].len()).step_by(7).for_each(|at| counts[flipped(at)] += 1);
        // Damage costs no key, the one whose value it hits, or in the header all.
        assert!(matches!(counts, [(1..), (1..), 0, 0, 0, (1..)]), "{counts:?}");
    }
}

#[test]
fn a_missing_short_or_long_value_log_is_tampering() {
    let (store, files, log) = with_a_value_log(options(64 * KIB));
    let mut missing = files.clone();
    missing.remove(&log);
    assert_eq!(kind(open(&disk_of(missing), options(64 * KIB))), Some(Tampered));
    let cut = |len| alarms(&store, with(&files, &log, |bytes| bytes.truncate(len)));
    let len = files[&log].len();
    let fourth_value = simulator::records(&files[&log])[6].end;
    assert_eq!([cut(0), cut(fourth_value - 1), cut(len - 1)], [5, 3, 0]);
    assert_eq!(alarms(&store, with(&files, &log, |bytes| bytes.push(0))), 0);
}

#[test]
fn two_values_cannot_change_places() {
    let (store, files, log) = with_a_value_log(options(64 * KIB));
    let frames = simulator::records(&files[&log]);
    let (one, other) = (frames[2].clone(), frames[4].clone());
    let swapped = with(&files, &log, |bytes| {
        let (front, back) = bytes.split_at_mut(other.start);
        front[one].swap_with_slice(&mut back[..other.len()]);
    });
    assert_eq!(alarms(&store, swapped), 2);
}

#[test]
fn a_collection_does_not_seal_a_changed_value_anew() {
    let (_, files, log) = with_a_value_log(options(64 * KIB));
    let disk = disk_of(with(&files, &log, |bytes| bytes[2000] ^= 1));
    assert_eq!(kind(open(&disk, options(64 * KIB)).unwrap().compact()), Some(Tampered));
    assert_eq!(kind(open(&disk.kill(), options(64 * KIB)).unwrap().verify()), Some(Tampered));
}

#[test]
fn a_salvage_loses_just_the_damaged_value_and_names_its_key() {
    let (mut store, files, log) = with_a_value_log(options(64 * KIB));
    let at = simulator::records(&files[&log])[4].start + 100;
    let damaged = Arc::new(disk_of(with(&files, &log, |bytes| bytes[at] ^= 1)));
    let found = assess(damaged, &root_key(), options(64 * KIB), |_| {}).unwrap();
    let [lost] = &found.at_risk[..] else { panic!("more than one range is at risk") };
    assert!(lost.file == log && lost.start == key(2) && lost.end < Some(key(3)));

    let target = disk_of(Files::new());
    let into = Db::create_in(Arc::new(target.clone()), &root_key(), options(64 * KIB));
    assert_eq!(found.salvage(into.unwrap()).unwrap(), 4);
    store.map.remove(&key(2));
    super::check(&open(&target, options(64 * KIB)).unwrap(), &store.map);
}
