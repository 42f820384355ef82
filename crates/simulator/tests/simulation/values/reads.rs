//! What scans read of value files.

use super::{KIB, Store, key, open, options};
use crate::attacks::names;

/// The number of different reads that `scan` makes of the files with this `extension`, and their
/// bytes.
fn reads(store: &Store, extension: &str, scan: impl FnOnce(&lsm::Db)) -> (usize, usize) {
    let disk = store.disk.kill();
    scan(&open(&disk, options(256 * KIB).read_only(true)).unwrap());
    let reads = names(&disk.files(), extension).into_iter().flat_map(|name| disk.reads(&name));
    reads.fold((0, 0), |(count, bytes), read| (count + 1, bytes + read.len()))
}

fn closed(order: impl Iterator<Item = usize>, compacts: bool) -> Store {
    let mut store = Store::create(options(256 * KIB));
    order.for_each(|i| store.put(i, KIB));
    if compacts {
        store.db.compact().unwrap();
    }
    store.db.close().unwrap();
    store
}

#[test]
fn a_scan_of_keys_reads_no_value() {
    let store = closed(0..1000, false);
    let (count, _) = reads(&store, ".wal", |db| {
        assert!(db.iter().keys().map(Result::unwrap).eq((0..1000).map(key)));
        assert!(db.iter().keys().rev().map(Result::unwrap).eq((0..1000).rev().map(key)));
    });
    assert_eq!(count, 0);
}

#[test]
fn a_scan_reads_ahead_where_values_follow_each_other() {
    for (extension, compacts) in [(".wal", false), (".sst", true)] {
        for store in [closed(0..1000, compacts), closed((0..1000).rev(), compacts)] {
            let all = |db: &lsm::Db| assert!(db.iter().map(Result::unwrap).eq(store.map.clone()));
            let (count, _) = reads(&store, extension, all);
            assert!((10..100).contains(&count), "{count} reads");
        }
    }
}

#[test]
fn a_scan_of_scattered_values_reads_little_else() {
    let store = closed((0..1000).map(|i| i * 37 % 1000), false);
    let (_, bytes) = reads(&store, ".wal", |db| assert_eq!(db.iter().flatten().count(), 1000));
    assert!((1000 * KIB..1200 * KIB).contains(&bytes), "{bytes} bytes");
}
