//! What scans read of value files.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use lsm::storage::{AppendFile, ReadFile, Storage};
use simulator::Disk;

use super::{KIB, Store, key, open, options};
use crate::attacks::names;
use crate::machine::root_key;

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

/// A disk on which each read waits, and which counts the reads that it had no hint of.
struct Slow<T>(T, Arc<Mutex<usize>>, Mutex<BTreeSet<u64>>);

impl Storage for Slow<Disk> {
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        self.0.lock(shared)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.0.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(Slow(self.0.open(name)?, Arc::clone(&self.1), Mutex::default())))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.0.sync_names()
    }
}

impl ReadFile for Slow<Box<dyn ReadFile>> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        thread::sleep(Duration::from_micros(100));
        *self.1.lock().unwrap() += usize::from(!self.2.lock().unwrap().contains(&offset));
        self.0.read_at(offset, buffer)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn prefetch(&self, offset: u64, _len: u64) {
        self.2.lock().unwrap().insert(offset);
    }
}

#[test]
fn a_slow_disk_is_told_of_scattered_values_in_advance() {
    for compacts in [false, true] {
        let store = closed((0..1000).map(|i| i * 37 % 1000), compacts);
        let unhinted = Arc::new(Mutex::new(0));
        let slow = Arc::new(Slow(store.disk.kill(), Arc::clone(&unhinted), Mutex::default()));
        let db = lsm::Db::open_in(slow, &root_key(), options(256 * KIB).read_only(true)).unwrap();
        assert!(db.iter().map(Result::unwrap).eq(store.map.clone()));
        assert!(*unhinted.lock().unwrap() < 250, "{unhinted:?}");
    }
}
