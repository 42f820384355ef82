//! Many threads on one store, while it flushes and compacts.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use lsm::{Batch, Durability, ErrorKind};

use crate::support::{Dir, name, tiny};

#[test]
fn readers_see_whole_batches_and_never_go_back() {
    let dir = Dir::new();
    let db = dir.create(tiny().memtable_size(8192));
    let write = |round: u32| {
        let mut batch = Batch::new();
        (0..10).for_each(|i| _ = batch.put(name(i), round.to_be_bytes()));
        db.write(batch, Durability::Buffered).unwrap();
    };
    write(0);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut seen = Vec::new();
                while !done.load(Relaxed) {
                    let values: Vec<_> = db.iter().rev().map(|entry| entry.unwrap().1).collect();
                    assert_eq!(values, vec![values[0].clone(); 10]);
                    assert!(values[0] >= seen);
                    seen = db.get(name(3)).unwrap().unwrap();
                    assert!(seen >= values[0]);
                    db.verify().unwrap();
                }
            });
        }
        (1..3000).for_each(write);
        done.store(true, Relaxed);
    });
}

#[test]
fn a_close_among_writers_keeps_exactly_what_was_acknowledged() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let writer = |id: usize| {
        let durability = [Durability::Buffered, Durability::Synced][id % 2];
        let mut written = Vec::new();
        loop {
            let key = name(written.len() * 16 + id);
            let mut batch = Batch::new();
            batch.put(&key, "v");
            match db.write(batch, durability) {
                Ok(position) => written.push((key.into_bytes(), position.sequence())),
                Err(error) => {
                    break (error.kind() == ErrorKind::Closed).then_some(written).unwrap();
                }
            }
            if db.stats().sequence > 3000 {
                db.close().unwrap();
            }
        }
    };
    let (keys, positions): (BTreeSet<_>, BTreeSet<_>) = thread::scope(|scope| {
        let writers: Vec<_> = (0..16).map(|id| scope.spawn(move || writer(id))).collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).unzip()
    });
    assert!(positions.into_iter().eq(1..=keys.len() as u64));
    assert!(dir.open(tiny()).unwrap().iter().map(|entry| entry.unwrap().0).eq(keys));
}
