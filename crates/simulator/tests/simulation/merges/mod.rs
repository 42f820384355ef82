//! What merges cost, counted in bytes.

mod bounds;
mod deletes;
mod model;
mod skew;
mod writeback;

use std::sync::Arc;

use fastrand::Rng;
use lsm::testing::Task;
use lsm::{Db, Keyspace, Options, RootKey};
use simulator::{Disk, Files, Platform};

const KIB: usize = 1 << 10;

fn options(memtable_size: usize, table_size: usize) -> Options {
    Options::default()
        .manual_background()
        .memory_budget(16 << 20)
        .memtable_size(memtable_size)
        .table_size(table_size)
}

fn create(options: Options) -> (Disk, Db) {
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    let db = Db::create_in(Arc::new(disk.clone()), &RootKey::from_bytes([7; 32]), options);
    (disk, db.unwrap())
}

fn open(disk: &Disk, options: Options) -> Db {
    Db::open_in(Arc::new(disk.clone()), &RootKey::from_bytes([7; 32]), options).unwrap()
}

fn cold_key(i: usize) -> String {
    format!("data/{i:08}")
}

/// Writes `count` values of 1 KiB in random order.
fn fill(keyspace: &Keyspace, count: usize) {
    let mut order = Vec::from_iter(0..count);
    Rng::with_seed(1).shuffle(&mut order);
    order.into_iter().for_each(|i| _ = keyspace.put(cold_key(i), [1; KIB]).unwrap());
}

/// Does all the background work that is due, and returns the most that one merge wrote.
fn work(db: &Db) -> u64 {
    let mut most = 0;
    loop {
        let before = written(db);
        if !(db.step(Task::Flush).unwrap() || db.step(Task::Compact).unwrap()) {
            while db.step(Task::Tidy).unwrap() {}
            return most;
        }
        most = most.max(written(db) - before);
    }
}

fn written(db: &Db) -> u64 {
    db.stats().compaction_bytes_written
}

fn size(db: &Db) -> u64 {
    db.stats().levels.iter().map(|level| level.bytes).sum()
}

fn tables(db: &Db) -> u64 {
    db.stats().levels.iter().map(|level| level.tables).sum()
}
