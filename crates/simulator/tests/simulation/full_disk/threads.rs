//! Writers and background threads, all real, on a disk whose size keeps changing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use lsm::{Batch, Db, Durability, ErrorKind, Options};
use simulator::{Disk, Files, Platform};

use super::ENOUGH;
use crate::machine::root_key;

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

fn options() -> Options {
    Options::default().memory_budget(8 << 20).memtable_size(16 << 10).table_size(16 << 10)
}

fn create(size: usize) -> (Disk, Db) {
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    disk.resize(size);
    let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options()).unwrap();
    (disk, db)
}

/// Returns what the writer's keys must hold, and how often it was refused.
fn write(db: &Db, writer: u8) -> (Entries, usize) {
    let mut rng = Rng::with_seed(writer.into());
    let mut entries = Entries::new();
    let mut refusals = 0;
    for round in 0..1500_u32 {
        let key = vec![rng.u8(..), writer];
        let mut batch = Batch::new();
        let value = (rng.usize(..4) > 0).then(|| round.to_be_bytes().repeat(rng.usize(..100)));
        match &value {
            Some(value) => batch.put(&key, value),
            None => batch.delete(&key),
        };
        let durability = if rng.bool() { Durability::Synced } else { Durability::Buffered };
        match (db.write(batch, durability), value) {
            (Ok(_), Some(value)) => drop(entries.insert(key, value)),
            (Ok(_), None) => drop(entries.remove(&key)),
            (Err(error), _) => {
                use ErrorKind::{OutOfSpace, OutcomeUnknown};
                assert!(matches!(error.kind(), OutOfSpace | OutcomeUnknown), "{error}");
                refusals += 1;
            }
        }
    }
    (entries, refusals)
}

#[test]
fn nothing_hangs_and_only_what_was_acknowledged_is_kept() {
    let (disk, db) = create(400 << 10);
    let done = AtomicBool::new(false);
    let written: Vec<_> = thread::scope(|scope| {
        let db = &db;
        let mut rng = Rng::with_seed(0);
        let writers = Vec::from_iter((0..3).map(|writer| scope.spawn(move || write(db, writer))));
        let disk = &disk;
        let done = &done;
        scope.spawn(move || {
            while !done.load(Relaxed) {
                disk.resize(rng.usize(150 << 10..500 << 10));
                let _ = [Db::flush, Db::compact, Db::sync][rng.usize(..3)](db);
                thread::sleep(Duration::from_millis(2));
            }
        });
        let written = Vec::from_iter(writers.into_iter().map(|writer| writer.join()));
        done.store(true, Relaxed);
        written.into_iter().map(Result::unwrap).collect()
    });
    assert!(written.iter().any(|(_, refusals)| *refusals > 0));
    disk.resize(ENOUGH);
    db.flush().unwrap();
    let reopened = Db::open_in(Arc::new(disk.cut_power()), &root_key(), options()).unwrap();
    let entries: Entries = written.into_iter().flat_map(|(entries, _)| entries).collect();
    assert!(reopened.iter().map(Result::unwrap).eq(entries));
}

/// The values are tiny, so deletes free next to nothing. Unchecked, they would take all the room
/// that their own merge needs.
#[test]
fn a_flood_of_deletes_leaves_room_to_merge_them() {
    for (mebibytes, memtable, table) in [(1, 16, 16), (8, 256, 256), (8, 2048, 64 << 10)] {
        let disk = Disk::new(Platform::Posix, 0, Files::new());
        disk.resize(mebibytes << 20);
        // No merge runs unless a writer waits for it.
        let options = options().memtable_size(memtable << 10).table_size(table << 10);
        let db = Db::create_in(Arc::new(disk), &root_key(), options.manual_background()).unwrap();
        let key = |n: u32| n.wrapping_mul(0x9e37_79b9).to_be_bytes().repeat(32);
        let count = (0..).take_while(|&n| db.put(key(n), [7; 8]).is_ok()).count() as u32;
        for keys in Vec::from_iter(0..count).chunks(100) {
            let mut batch = Batch::new();
            keys.iter().for_each(|&n| _ = batch.delete(key(n)));
            db.write(batch, Durability::Buffered).unwrap();
        }
        db.compact().unwrap();
        db.put(key(0), "room").unwrap();
    }
}

#[test]
fn deletes_that_are_taken_where_no_merge_fits_can_be_flushed() {
    let options = || options().memtable_size(1 << 20).table_size(1 << 20).manual_background();
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options()).unwrap();
    db.put([0], vec![7; 900 << 10]).and(db.put([255], "")).and(db.close()).unwrap();
    let is_taken = |free: &usize| {
        let disk = Disk::new(Platform::Posix, 0, disk.files());
        disk.resize(disk.used() + (free << 10));
        let db = Db::open_in(Arc::new(disk), &root_key(), options()).unwrap();
        let mut rng = Rng::with_seed(0);
        let mut batch = Batch::new();
        (0..150).for_each(|_| _ = batch.delete(Vec::from_iter((0..1000).map(|_| rng.u8(1..255)))));
        db.write(batch, Durability::Synced).inspect(|_| db.flush().unwrap()).is_ok()
    };
    assert!((1..20).contains(&(200..600).step_by(20).filter(is_taken).count()));
}

#[test]
fn deletes_alone_bring_a_full_store_back() {
    let (_disk, db) = create(1 << 20);
    let key = |n: u32| n.wrapping_mul(0x9e37_79b9).to_be_bytes();
    let count = (0..).take_while(|&n| db.put(key(n), [7; 500]).is_ok()).count() as u32;
    assert!(count > 900, "the store has used only {count} values' worth of its disk");
    (0..count / 2).for_each(|n| _ = db.delete(key(n)).unwrap());
    // No call helps the background along. The wait is long only so that a slow machine passes.
    let is_back = |_| {
        thread::sleep(Duration::from_millis(100));
        db.health().is_ok() && db.stats().levels.iter().map(|it| it.bytes).sum::<u64>() < 700 << 10
    };
    assert!((0..1200).any(is_back));
    db.put(key(0), [7; 500]).unwrap();
}
