//! No merge is larger than its bound, and none rewrites a table that nothing has touched.

use std::collections::BTreeSet;

use lsm::{Db, Progress, Result};
use simulator::Disk;

use super::{KIB, cold_key, create, fill, open, options, size, work, written};

const TABLE: usize = 32 * KIB;
/// The most that one merge may write: four tables, and what cutting them anew may add.
const BOUND: u64 = 4 * TABLE as u64 * 17 / 16;

/// The most bytes that any one merge of `compact` wrote. Each merge reports progress before it
/// ends, which is when this samples.
fn most_in(db: &Db, compact: impl FnOnce(&mut dyn FnMut(Progress)) -> Result<()>) -> u64 {
    let mut before = written(db);
    let mut most = 0;
    compact(&mut |_| most = most.max(written(db) - std::mem::replace(&mut before, written(db))))
        .unwrap();
    most
}

fn table_names(disk: &Disk) -> BTreeSet<String> {
    disk.files().into_keys().filter(|name| name.ends_with(".sst")).collect()
}

#[test]
fn every_merge_of_a_random_load_a_compaction_and_a_rekey_is_bounded() {
    let (disk, db) = create(options(64 * KIB, TABLE));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut most = 0;
    for _ in 0..8000 {
        db.put(cold_key(rng.usize(..5000)), [1; KIB]).unwrap();
        most = most.max(work(&db));
    }
    most = most.max(most_in(&db, |report| db.compact_with(report)));
    let before = table_names(&disk);
    most = most.max(most_in(&db, |report| db.rekey(report)));
    assert!(table_names(&disk).is_disjoint(&before));
    assert!(size(&db) > 20 * BOUND && (BOUND / 2..=BOUND).contains(&most), "{most} bytes");
}

#[test]
fn the_merges_of_a_small_store_are_a_part_of_it() {
    let (_disk, db) = create(options(4 << 20, 64 << 20));
    fill(&db, 40_000);
    db.flush().unwrap();
    let most = work(&db).max(most_in(&db, |report| db.compact_with(report)));
    assert!((1..size(&db) / 3).contains(&most), "{most} bytes");
}

/// A small flush is not cut into several tables, and neither was any flush of format 1. So one
/// table may span the whole store.
#[test]
fn tables_that_span_the_store_are_split_before_they_are_merged() {
    let (disk, db) = create(options(64 * KIB, TABLE));
    fill(&db, 3000);
    db.compact().unwrap();
    db.close().unwrap();
    for round in 0..6 {
        let db = open(&disk, options(4 << 20, 64 << 20));
        (round..3000).step_by(17).for_each(|i| _ = db.put(cold_key(i), [2; 20]).unwrap());
    }
    let db = open(&disk, options(64 * KIB, TABLE));
    assert_eq!(db.stats().levels[0].tables, 6);
    assert!(most_in(&db, |report| db.compact_with(report)) <= BOUND);
    let lengths = db.iter().map(|entry| entry.unwrap().1.len());
    assert!(lengths.eq((0..3000).map(|i| if i % 17 < 6 { 20 } else { KIB })));
}

#[test]
fn a_compaction_leaves_alone_the_tables_between_two_new_keys() {
    let (disk, db) = create(options(64 * KIB, TABLE));
    fill(&db, 3000);
    db.compact().unwrap();
    let before = table_names(&disk);
    [0, 1500, 2999].into_iter().for_each(|i| _ = db.put(cold_key(i), "new").unwrap());
    db.compact().unwrap();
    assert_eq!(before.difference(&table_names(&disk)).count(), 3);
    assert_eq!(db.stats().levels[6].entries, 3000);
}

/// A merge holds all its range deletes in memory.
#[test]
fn range_deletes_with_long_keys_are_merged_within_the_budget() {
    let (_disk, db) = create(options(1 << 20, 64 << 20).memory_budget(8 << 20));
    let key = |i: usize, letter: &str| cold_key(i) + &letter.repeat(4000);
    (0..2000).for_each(|i| _ = db.put(cold_key(i) + "m", "").unwrap());
    let _snapshot = db.snapshot();
    let mut order = Vec::from_iter(0..2000);
    let mut most = 0;
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    db.compact().unwrap();
    for i in order {
        db.delete_range(key(i, "a")..key(i, "z")).unwrap();
        most = most.max(work(&db));
    }
    most = most.max(most_in(&db, |report| db.compact_with(report)));
    assert!((1 << 20..3 << 20).contains(&most), "{most} bytes");
}

/// No background step runs, so level 0 is as deep as writers are allowed to make it.
#[test]
fn level_zero_grows_deeper_in_a_load_that_no_one_reads() {
    let flushes_before_a_merge = |budget: usize, reads: usize| {
        let (_disk, db) = create(options(64 * KIB, 1024 * KIB).memory_budget(budget));
        let keeps_up = |_: &usize| {
            db.put("a", "").and_then(|_| db.put("z", "")).and_then(|_| db.flush()).unwrap();
            (0..reads).for_each(|_| _ = db.get("m").unwrap());
            db.stats().compaction_bytes_written == 0
        };
        (0..100).take_while(keeps_up).count()
    };
    assert_eq!(flushes_before_a_merge(128 << 20, 0), 54);
    assert_eq!(flushes_before_a_merge(128 << 20, 2000), 36);
    assert_eq!(flushes_before_a_merge(64 << 20, 0), 36);
}
