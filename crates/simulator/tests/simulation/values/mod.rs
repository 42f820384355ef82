//! Values that are kept apart. All seeded runs cover them too, so these tests are about what is
//! particular to them.

mod collection;
mod damage;
mod reads;
mod space;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use lsm::testing::Task;
use lsm::{Compression, Db, Options, Suite};
use simulator::{Disk, Files, MARKER, Platform};

use crate::machine::root_key;

const KIB: usize = 1 << 10;

fn options(memtable_size: usize) -> Options {
    let options = Options::default().manual_background().memory_budget(16 << 20);
    options.memtable_size(memtable_size).separate_values(100)
}

/// Options in both suites, with and without compression.
fn variants(memtable_size: usize) -> [Options; 4] {
    let (fast, tweezer) = (options(memtable_size), options(memtable_size).suite(Suite::Tweezer));
    let packed = |options: &Options| options.clone().compression(Compression::Lz4);
    [packed(&fast), packed(&tweezer), fast, tweezer]
}

fn key(i: usize) -> Vec<u8> {
    format!("{i:016}").into_bytes()
}

/// A store beside a map of what it should hold.
struct Store {
    disk: Disk,
    db: Db,
    map: BTreeMap<Vec<u8>, Vec<u8>>,
    rng: Rng,
}

impl Store {
    fn create(options: Options) -> Self {
        let disk = Disk::new(Platform::Posix, 0, Files::new());
        let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options).unwrap();
        Self { disk, db, map: BTreeMap::new(), rng: Rng::with_seed(0) }
    }

    fn reopen(&mut self, options: Options) {
        self.db.close().unwrap();
        self.disk = self.disk.cut_power();
        self.db = open(&self.disk, options).unwrap();
    }

    /// Writes a new value of `len` bytes, which compresses to about half.
    fn put(&mut self, i: usize, len: usize) {
        let mut value = vec![0; len];
        self.rng.fill(&mut value[..len / 2]);
        value.iter_mut().zip(MARKER.bytes()).for_each(|(to, from)| *to = from);
        self.db.put(key(i), &value).unwrap();
        self.map.insert(key(i), value);
    }

    fn delete(&mut self, i: usize) {
        self.db.delete(key(i)).unwrap();
        self.map.remove(&key(i));
    }

    /// Writes `count` keys in random order, and does the background work as it falls due.
    fn fill(&mut self, count: usize, len: usize) {
        let mut order = Vec::from_iter(0..count);
        self.rng.shuffle(&mut order);
        for i in order {
            self.put(i, len);
            self.work();
        }
    }

    fn work(&self) {
        let step = |task| self.db.step(task).unwrap();
        if step(Task::Flush) {
            while step(Task::Compact) || step(Task::Tidy) {}
        }
    }

    fn settle(&self) {
        self.db.flush().and_then(|()| self.db.wait_for_compaction()).unwrap();
    }

    fn check(&self) {
        check(&self.db, &self.map);
    }

    /// The bytes of the keys and values that it should hold.
    fn data(&self) -> u64 {
        self.map.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
    }

    /// The size of its tables and value files.
    fn stored(&self) -> u64 {
        let stats = self.db.stats();
        let tables: u64 = stats.levels.iter().map(|level| level.bytes).sum();
        tables + stats.value_bytes_live + stats.value_bytes_dead
    }
}

fn open(disk: &Disk, options: Options) -> lsm::Result<Db> {
    Db::open_in(Arc::new(disk.clone()), &root_key(), options)
}

fn check(db: &Db, map: &BTreeMap<Vec<u8>, Vec<u8>>) {
    assert!(db.iter().map(Result::unwrap).eq(map.clone()));
    assert!(db.iter().rev().map(Result::unwrap).eq(map.clone().into_iter().rev()));
    assert!(map.iter().all(|(key, value)| db.get(key).unwrap().as_ref() == Some(value)));
    db.verify().unwrap();
}
