//! Any sequence of operations gives the answers of a sorted map.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use lsm::{Batch, Compression, Db, Durability, Iter, Options, Snapshot, Suite};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Dir, tiny};

type Bytes = Vec<u8>;
type Bounds = (Bound<Bytes>, Bound<Bytes>);
type Map = BTreeMap<Bytes, Bytes>;
const SPACES: [&str; 2] = ["default", "other"];

#[derive(Debug, Clone)]
enum Write {
    Put(Bytes, Bytes),
    Delete(Bytes),
    DeleteRange(Bounds),
}

#[derive(Debug, Clone)]
enum Step {
    Write(Vec<(usize, Write)>, bool),
    /// Reads the present and every snapshot; the bits say from which end a scan takes each entry.
    Read(usize, Bytes, Bounds, u64),
    Snapshot,
    Release(usize),
    /// Starts a scan, which then moves on by one entry after each later step.
    StartScan(usize, Bounds),
    DropKeyspace,
    Flush,
    Compact,
    Reopen,
    Kill,
}

fn key() -> impl Strategy<Value = Bytes> {
    let tail = || vec(prop::sample::select(&[0, 1, b'a', b'b', 255][..]), 0..4);
    prop_oneof![4 => tail(), 1 => tail().prop_map(|tail| [&[b'a'; 16][..], &tail].concat())]
}

fn bounds() -> impl Strategy<Value = Bounds> {
    (key(), key(), 0..7, 0..7).prop_map(|(a, b, low, high)| {
        let bound = |key, kind| match kind {
            0 => Bound::Unbounded,
            1..4 => Bound::Included(key),
            _ => Bound::Excluded(key),
        };
        (bound(a.clone().min(b.clone()), low), bound(a.max(b), high))
    })
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![1 => Just(0), 12 => 1..200usize, 1 => 1000..3000usize];
    let value = (any::<u8>(), len).prop_map(|(byte, len)| vec![byte; len]);
    let write = prop_oneof![
        30 => (key(), value).prop_map(|(key, value)| Write::Put(key, value)),
        8 => key().prop_map(Write::Delete),
        1 => bounds().prop_map(Write::DeleteRange),
    ];
    prop_oneof![
        60 => (vec((0..2usize, write), 0..8), any::<bool>()).prop_map(|(w, sync)| Step::Write(w, sync)),
        12 => (0..2usize, key(), bounds(), any::<u64>()).prop_map(|(s, k, b, ends)| Step::Read(s, k, b, ends)),
        5 => Just(Step::Snapshot),
        3 => any::<usize>().prop_map(Step::Release),
        2 => (0..2usize, bounds()).prop_map(|(space, bounds)| Step::StartScan(space, bounds)),
        1 => Just(Step::DropKeyspace),
        3 => Just(Step::Flush),
        2 => Just(Step::Compact),
        1 => prop_oneof![Just(Step::Reopen), Just(Step::Kill)],
    ]
}

/// A scan beside the entries that it must yield.
struct Scan(Iter, std::vec::IntoIter<(Bytes, Bytes)>);

impl Scan {
    fn new(iter: Iter, map: &Map, wanted: impl Fn(&Bytes) -> bool) -> Self {
        let entries =
            map.iter().filter(|(key, _)| wanted(key)).map(|(k, v)| (k.clone(), v.clone()));
        Self(iter, entries.collect::<Vec<_>>().into_iter())
    }

    fn step(&mut self, from_back: bool) -> bool {
        let (got, wanted) = match from_back {
            false => (self.0.next(), self.1.next()),
            true => (self.0.next_back(), self.1.next_back()),
        };
        assert_eq!(got.transpose().unwrap(), wanted);
        wanted.is_some()
    }

    fn finish(mut self, mut ends: u64) {
        while self.step(ends & 1 == 1) {
            ends = ends.rotate_right(1);
        }
    }
}

fn check(snapshot: &Snapshot, map: &Map, key: &Bytes, bounds: &Bounds, ends: u64) {
    let keys: Vec<_> = map.keys().step_by(3).chain([key]).collect();
    let values: Vec<_> = keys.iter().map(|key| map.get(*key).cloned()).collect();
    assert_eq!(snapshot.multi_get(keys).unwrap(), values);
    Scan::new(snapshot.range(bounds.clone()), map, |key| bounds.contains(key)).finish(ends);
    Scan::new(snapshot.prefix(key), map, |other| other.starts_with(key)).finish(u64::MAX);
}

fn write(db: &Db, maps: &mut [Map; 2], writes: Vec<(usize, Write)>, sync: bool) {
    let mut batch = Batch::new();
    let expected = db.stats().sequence + writes.len() as u64;
    for (space, write) in writes {
        let keyspace = db.keyspace(SPACES[space]).unwrap();
        let map = &mut maps[space];
        match write {
            Write::Put(key, value) => {
                batch.put_in(&keyspace, &key, &value);
                map.insert(key, value);
            }
            Write::Delete(key) => {
                batch.delete_in(&keyspace, &key);
                map.remove(&key);
            }
            Write::DeleteRange(bounds) => {
                map.retain(|key, _| !bounds.contains(key));
                batch.delete_range_in(&keyspace, bounds);
            }
        }
    }
    let durability = if sync { Durability::Synced } else { Durability::Buffered };
    assert_eq!(db.write(batch, durability).unwrap().sequence(), expected);
}

fn run(options: &Options, steps: Vec<Step>) {
    let mut dir = Dir::new();
    let mut db = dir.create(options.clone());
    db.create_keyspace(SPACES[1]).unwrap();
    let mut maps = [Map::new(), Map::new()];
    let mut snapshots = Vec::<(Snapshot, [Map; 2])>::new();
    let mut scans = Vec::new();
    for (turn, step) in steps.into_iter().chain([Step::Reopen]).enumerate() {
        match step {
            Step::Write(writes, sync) => write(&db, &mut maps, writes, sync),
            Step::Read(space, key, bounds, ends) => {
                let keyspace = db.keyspace(SPACES[space]).unwrap();
                assert_eq!(keyspace.get(&key).unwrap().as_ref(), maps[space].get(&key));
                check(&keyspace.snapshot(), &maps[space], &key, &bounds, ends);
                for (snapshot, maps) in &snapshots {
                    check(
                        &snapshot.keyspace(&keyspace).unwrap(),
                        &maps[space],
                        &key,
                        &bounds,
                        ends,
                    );
                }
            }
            Step::Snapshot => snapshots.push((db.snapshot(), maps.clone())),
            Step::Release(_) if snapshots.is_empty() => {}
            Step::Release(which) => drop(snapshots.remove(which % snapshots.len())),
            Step::StartScan(space, bounds) => {
                let iter = db.keyspace(SPACES[space]).unwrap().range(bounds.clone());
                scans.push(Scan::new(iter, &maps[space], |key| bounds.contains(key)));
            }
            Step::DropKeyspace => {
                db.drop_keyspace(SPACES[1]).unwrap();
                db.create_keyspace(SPACES[1]).unwrap();
                snapshots.iter_mut().for_each(|(_, maps)| maps[1].clear());
                maps[1].clear();
            }
            Step::Flush => db.flush().unwrap(),
            Step::Compact => db.compact().unwrap(),
            Step::Reopen | Step::Kill => {
                snapshots.clear();
                scans.clear();
                db.wait_for_compaction().unwrap();
                let heartbeat = db.heartbeat().unwrap();
                let killed = matches!(step, Step::Kill).then(|| dir.copy());
                db.close().unwrap();
                dir = killed.unwrap_or(dir);
                for read_only in [true, false] {
                    db.close().unwrap();
                    db = dir
                        .open(options.clone().expect(heartbeat.clone()).read_only(read_only))
                        .unwrap();
                    db.verify().unwrap();
                    for (name, map) in SPACES.iter().zip(&maps) {
                        Scan::new(db.keyspace(name).unwrap().iter(), map, |_| true).finish(0);
                    }
                }
            }
        }
        scans.retain_mut(|scan| scan.step(turn % 3 == 0));
    }
}

fn config() -> Config {
    let given = Config::default();
    let seeded = matches!(given.rng_seed, RngSeed::Fixed(_));
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { given.cases } else { 64 },
        rng_seed: if seeded { given.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        max_shrink_iters: 300,
        ..given
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_store_is_a_sorted_map(
        (tweezer, lz4, host) in any::<(bool, bool, bool)>(),
        apart_from in prop::sample::select(&[0, 20, usize::MAX][..]),
        block_size in prop::sample::select(&[1, 128, 4096][..]),
        memtable_size in prop::sample::select(&[512, 4096, 32_768][..]),
        steps in vec(step(), 1..300),
    ) {
        let scratch = Dir::new();
        let mut options = tiny().block_size(block_size).memtable_size(memtable_size).max_open_files(8);
        options = options.suite(if tweezer { Suite::Tweezer } else { Suite::Fast });
        options = options.compression(if lz4 { Compression::Lz4 } else { Compression::None });
        options = options.separate_values(apart_from);
        if host {
            options = options.host_memory(scratch.path().join("memory"), 1 << 20);
        }
        run(&options, steps);
    }
}
