//! How much is written, and how much stays.

use lsm::{Compression, Db, ErrorKind, Options};
use simulator::Files;

use super::{KIB, Store, check, key, open, options, variants};
use crate::attacks::{kind, names};
use crate::bucket::Bucket;
use crate::machine::root_key;

#[test]
fn a_large_value_is_written_once() {
    for options in variants(256 * KIB) {
        let mut store = Store::create(options);
        store.fill(2000, 2 * KIB);
        store.settle();
        store.check();
        let stats = store.db.stats();
        assert!(stats.value_files > 10 && stats.value_bytes_dead < stats.value_bytes_live / 8);
        assert!(stats.flush_bytes_written + stats.compaction_bytes_written < store.data() / 10);
        let percent = if stats.compression == Compression::Lz4 { 65 } else { 110 };
        assert!(stats.log_bytes_written < store.data() * percent / 100, "{stats:?}");
    }
}

#[test]
fn only_values_of_the_size_or_more_are_kept_apart() {
    let mut store = Store::create(options(64 * KIB));
    store.fill(50, 99);
    store.settle();
    assert_eq!(store.db.stats().value_files, 0);
    store.put(0, 100);
    store.settle();
    assert_eq!(store.db.stats().value_files, 1);
    store.check();
}

#[test]
fn a_log_of_mostly_small_values_does_not_stay() {
    let mut store = Store::create(options(256 * KIB));
    store.fill(1000, 50);
    store.put(0, KIB);
    store.settle();
    let stats = store.db.stats();
    assert!(stats.value_bytes_live < 2 * KIB as u64 && stats.value_bytes_dead == 0, "{stats:?}");
    store.check();
}

/// Each rule picks the next key to overwrite, from a random number and the number of the write.
#[test]
fn files_stay_within_half_again_the_data_under_endless_overwrites() {
    const KEYS: usize = 6000;
    let rules: [fn(usize, usize) -> usize; 4] = [
        |random, _| random % KEYS,
        |random, write| random % if write % 10 == 0 { KEYS } else { KEYS / 10 },
        |_, write| write % KEYS,
        |_, write| write * 2 % KEYS,
    ];
    for (number, rule) in rules.into_iter().enumerate() {
        let mut store = Store::create(options(128 * KIB));
        store.fill(KEYS, KIB);
        let before = store.db.stats().compaction_bytes_written;
        let mut most = 0;
        for write in 0..4 * KEYS {
            let at = rule(store.rng.usize(..), write);
            store.put(at, KIB);
            store.work();
            if write % 50 == 0 {
                most = most.max(store.disk.used() as u64 - store.db.stats().reserve_bytes);
            }
        }
        let stats = store.db.stats();
        let rewritten =
            (stats.compaction_bytes_written - before) as f64 / 4.0 / store.data() as f64;
        let space = most as f64 / store.data() as f64;
        println!("rule {number}: {space:.2} times the data, {rewritten:.2} rewritten");
        assert!(space <= 1.5 && rewritten < 6.0 && stats.value_files < 200, "{stats:?}");
        store.check();
    }
}

#[test]
fn every_kind_of_delete_frees_its_values_unasked() {
    let deletes: [fn(&mut Store); 3] = [
        |store| (0..1500).for_each(|i| store.delete(i)),
        |store| (0..1500).for_each(|i| store.put(i, 10)),
        |store| {
            store.db.delete_range(key(0)..key(1500)).unwrap();
            store.map.retain(|held, _| *held >= key(1500));
        },
    ];
    for delete in deletes {
        let mut store = Store::create(options(256 * KIB));
        store.fill(3000, 2 * KIB);
        delete(&mut store);
        store.settle();
        assert!(store.stored() < store.data() * 3 / 2, "{:?}", store.db.stats());
        store.check();
    }
}

#[test]
fn a_few_large_values_among_many_small_ones_are_freed_too() {
    let deletes: [fn(&mut Store); 2] = [
        |store| (5000..5020).for_each(|i| store.put(i, 200 * KIB)),
        |store| {
            store.db.delete_range(key(5000)..).unwrap();
            store.map.retain(|held, _| *held < key(5000));
        },
    ];
    for delete in deletes {
        let mut store = Store::create(options(4096 * KIB));
        store.fill(5000, 90);
        (5000..5020).for_each(|i| store.put(i, 200 * KIB));
        store.db.compact().unwrap();
        delete(&mut store);
        store.settle();
        assert!(store.stored() < store.data() * 3 / 2, "{:?}", store.db.stats());
    }
}

#[test]
fn processes_that_never_wait_for_compaction_still_free_garbage() {
    let mut store = Store::create(options(256 * KIB));
    store.fill(2000, KIB);
    for _ in 0..300 {
        for _ in 0..30 {
            let at = store.rng.usize(..2000);
            store.put(at, KIB);
        }
        store.reopen(options(256 * KIB));
    }
    // Level 0 holds up to 36 such lives, whose writes have not been merged with what they hide.
    assert!(store.stored() < store.data() * 9 / 4, "{:?}", store.db.stats());
}

#[test]
fn a_killed_store_with_long_keys_takes_deletes_on_a_full_disk() {
    let mut store = Store::create(options(4096 * KIB));
    for _ in 0..2000 {
        let mut long = [0; KIB];
        store.rng.fill(&mut long);
        store.db.put(long, [7; 200]).unwrap();
    }
    let disk = store.disk.kill();
    disk.fill();
    let db = open(&disk, options(4096 * KIB)).unwrap();
    assert_eq!(db.iter().keys().map(Result::unwrap).count(), 2000);
    db.delete_range([0]..[128]).unwrap();
}

#[test]
fn a_dropped_keyspace_takes_its_value_files_with_it() {
    let store = Store::create(options(64 * KIB));
    let keyspace = store.db.create_keyspace("other").unwrap();
    (0..500).for_each(|i| _ = keyspace.put(key(i), [7; KIB]).unwrap());
    store.settle();
    store.db.drop_keyspace("other").unwrap();
    store.settle();
    assert_eq!(store.db.stats().value_files, 0);
    assert_eq!(names(&store.disk.files(), ".wal").len(), 1);
}

#[test]
fn many_short_lives_leave_few_files() {
    let mut store = Store::create(options(1024 * KIB));
    for i in 0..60 {
        store.put(i, 400);
        store.reopen(options(1024 * KIB));
        store.settle();
    }
    assert!(store.db.stats().value_files <= 10);
    store.check();
}

/// A log also holds the keys of deletes, and a MANIFEST the bounds of tables that are gone.
#[test]
fn a_full_compaction_leaves_nothing_but_live_data_in_any_file() {
    let mut store = Store::create(options(256 * KIB));
    store.fill(1000, KIB);
    store.put(1, KIB);
    store.delete(2);
    store.db.compact().unwrap();
    store.delete(3);
    let manifests = names(&store.disk.files(), ".manifest");
    store.db.compact().unwrap();
    assert!(names(&store.disk.files(), ".manifest").iter().all(|name| !manifests.contains(name)));
    let stats = store.db.stats();
    assert_eq!(stats.value_bytes_dead, 0);
    assert_eq!(stats.levels.iter().map(|level| level.entries).sum::<u64>(), 998);

    let written = stats.compaction_bytes_written;
    store.db.compact().unwrap();
    assert_eq!(store.db.stats().compaction_bytes_written, written, "clean files were rewritten");
    store.check();
    store.db.close().unwrap();
    assert!(names(&store.disk.files(), ".wal").is_empty());
}

#[test]
fn a_full_disk_rewrites_no_log_that_would_not_shrink() {
    let mut store = Store::create(options(256 * KIB));
    store.fill(300, 16 * KIB);
    store.settle();
    let before = store.db.stats();
    store.disk.fill();
    assert_eq!(kind(store.db.put("more", [0; KIB])), Some(ErrorKind::OutOfSpace));
    store.settle();
    let written = store.db.stats().compaction_bytes_written - before.compaction_bytes_written;
    assert!(written < store.data() / 10, "{written} bytes");
}

#[test]
fn the_store_remembers_the_setting_and_takes_a_new_one_at_any_open() {
    let plain = || Options::default().manual_background().memtable_size(128 * KIB);
    let mut store = Store::create(plain().table_size(64 * KIB));
    store.fill(200, KIB);
    assert_eq!(store.db.stats().separate_values, None);
    store.reopen(plain().separate_values(KIB));
    store.fill(100, KIB);
    store.reopen(plain());
    store.fill(3000, KIB);
    store.settle();
    let stats = store.db.stats();
    assert!(stats.separate_values == Some(KIB as u64) && stats.value_files > 20);
    store.check();

    // One table points to more than one merge may write.
    store.reopen(plain().table_size(64 * KIB).separate_values(usize::MAX));
    store.check();
    store.disk.resize(store.disk.used() + store.data() as usize * 2 / 3);
    store.db.compact().unwrap();
    let stats = store.db.stats();
    assert_eq!((stats.separate_values, stats.value_files), (None, 0));
    store.check();
}

#[test]
fn a_full_disk_takes_deletes_and_then_new_data() {
    let mut store = Store::create(options(128 * KIB));
    store.fill(3000, KIB);
    store.settle();
    store.disk.fill();
    assert_eq!(kind(store.db.put("more", [0; KIB])), Some(ErrorKind::OutOfSpace));
    // No file dies whole, so only a collection frees anything.
    (0..3000).step_by(3).for_each(|i| store.delete(i));
    store.settle();
    store.put(0, KIB);
    store.check();

    let killed = store.disk.kill();
    killed.fill();
    check(&open(&killed, options(128 * KIB)).unwrap(), &store.map);
}

#[test]
fn in_a_bucket_the_flush_writes_the_values_anew_and_merges_leave_them() {
    let bucket = Bucket::new(&Files::new(), &mut fastrand::Rng::with_seed(0));
    let db = Db::create_in(bucket.storage(), &root_key(), options(64 * KIB)).unwrap();
    (0..500).for_each(|i| _ = db.put(key(i * 7 % 500), [i as u8; KIB]).unwrap());
    db.compact().unwrap();
    let stats = db.stats();
    assert!(stats.value_bytes_live > 500 * KIB as u64);
    assert!(stats.compaction_bytes_written < 50 * KIB as u64, "{stats:?}");
    db.close().unwrap();
    assert!(names(&bucket.files(), ".wal").is_empty());
    let db = Db::open_in(bucket.storage(), &root_key(), options(64 * KIB)).unwrap();
    assert!((0..500).all(|i| db.get(key(i * 7 % 500)).unwrap() == Some(vec![i as u8; KIB])));
}
