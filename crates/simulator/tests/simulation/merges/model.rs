//! However tables are cut, split, held back and dropped, the store is a sorted map.

use std::collections::BTreeMap;

use fastrand::Rng;
use lsm::testing::Task;
use lsm::{Options, Snapshot};

use super::{KIB, cold_key, create, open, options, work};
use crate::seeds;

const KEYS: usize = 2000;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

/// Each open has other sizes, and so finds tables that are too large, too wide or too small.
fn any_options(rng: &mut Rng) -> Options {
    options((2 * KIB) << rng.usize(..8), (2 * KIB) << rng.usize(..6))
        .block_size(512)
        .separate_values(seeds::apart_from(rng.u64(..)))
}

fn check(snapshot: &Snapshot, map: &Map, rng: &mut Rng) {
    assert!(snapshot.iter().map(Result::unwrap).eq(map.clone()));
    for key in (0..200).map(|_| cold_key(rng.usize(..KEYS))) {
        assert_eq!(snapshot.get(&key).unwrap().as_ref(), map.get(key.as_bytes()));
    }
}

#[test]
fn skewed_writes_and_deletes_read_back_at_every_snapshot() {
    seeds::each(12, |seed| {
        let mut rng = Rng::with_seed(seed);
        let (disk, mut db) = create(any_options(&mut rng));
        let mut map = Map::new();
        let mut snapshots = Vec::new();
        for round in 0..60u8 {
            let width = [5, 100, KEYS][rng.usize(..3)];
            let first = rng.usize(..=KEYS - width);
            for _ in 0..[3, 40, 600][rng.usize(..3)] {
                let at = first + rng.usize(..width);
                let key = cold_key(at).into_bytes();
                match rng.usize(..200) {
                    0..2 => {
                        let end = cold_key(at + (1 << rng.usize(..10))).into_bytes();
                        map.retain(|other, _| !(&key..&end).contains(&other));
                        db.delete_range(key..end).unwrap();
                    }
                    2..40 => {
                        map.remove(&key);
                        db.delete(&key).unwrap();
                    }
                    40..45 => _ = db.step(Task::Compact).unwrap(),
                    _ => {
                        let value = vec![round; rng.usize(1..200)];
                        db.put(&key, &value).unwrap();
                        map.insert(key, value);
                    }
                }
            }
            match rng.usize(..16) {
                0..3 => snapshots.push((db.snapshot(), map.clone())),
                3..5 => snapshots.retain(|_| rng.bool()),
                5..10 => db.flush().unwrap(),
                10..13 => _ = work(&db),
                13 => db.compact().unwrap(),
                _ => {
                    snapshots.clear();
                    db.close().unwrap();
                    db = open(&disk, any_options(&mut rng));
                }
            }
            check(&db.snapshot(), &map, &mut rng);
            snapshots.iter().for_each(|(snapshot, map)| check(snapshot, map, &mut rng));
        }
        snapshots.clear();
        db.compact().unwrap();
        assert_eq!(db.verify().unwrap().entries, map.len() as u64);
    });
}
