//! The cost of a get, a scan and a put under each suite, on a store larger than its memory.
#![allow(clippy::unwrap_used, missing_docs)]

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use lsm::{Db, Options, RootKey, Suite};

const RECORDS: u64 = 200_000;
const HOT_RECORDS: u64 = 1000;
const MEMORY_BUDGET: usize = 64 << 20;
const VALUE: &[u8] = &[7; 1024];

fn store(c: &mut Criterion) {
    for suite in [Suite::Fast, Suite::Tweezer] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // The store is loaded lazily, so that a run of other benchmarks does not wait for it.
        let db = LazyCell::new(|| {
            let options = Options::default().suite(suite).memory_budget(MEMORY_BUDGET);
            load(Db::create(dir.path(), &RootKey::from_bytes([7; 32]), options).unwrap())
        });
        let mut group = c.benchmark_group(suite.to_string());
        let mut measure = |name: &str, records: u64, operation: fn(&Db, u64)| {
            let mut order = scattered(records);
            group.bench_function(name, |b| {
                let db = &*db;
                b.iter(|| operation(db, order.next().unwrap()));
            });
        };
        measure("get/random", RECORDS, get);
        measure("get/cached", HOT_RECORDS, get);
        measure("get/missing", RECORDS, |db, n| assert!(db.get(key(2 * n + 1)).unwrap().is_none()));
        measure("scan/forward 50", RECORDS, |db, n| drain(db.range(key(2 * n)..).take(50)));
        measure("scan/backward 50", RECORDS, |db, n| drain(db.range(..key(2 * n)).rev().take(50)));
        measure("put", RECORDS, put);
        group.finish();
    }
}

fn load(db: Db) -> Db {
    scattered(RECORDS).take(RECORDS as usize).for_each(|record| put(&db, record));
    db.flush().unwrap();
    db.wait_for_compaction().unwrap();
    db
}

/// Visits each of `0..records` once a round, as the step is prime.
fn scattered(records: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |turn: u64| turn * 123_653 % records)
}

/// Records have the even keys, which leaves a missing key between any two.
fn key(number: u64) -> [u8; 16] {
    u128::from(number).to_be_bytes()
}

fn get(db: &Db, record: u64) {
    assert!(black_box(db.get(key(2 * record)).unwrap()).is_some());
}

fn put(db: &Db, record: u64) {
    db.put(key(2 * record), VALUE).unwrap();
}

fn drain<T>(entries: impl Iterator<Item = lsm::Result<T>>) {
    entries.for_each(|entry| drop(black_box(entry.unwrap())));
}

criterion_group!(benches, store);
criterion_main!(benches);
