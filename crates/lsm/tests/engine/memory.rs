//! Memory and descriptors stay within their bounds.

use std::fs;

use lsm::{ErrorKind, Options};

use crate::support::{Dir, name, tiny};

/// Descriptors of this process that point into `dir`.
fn descriptors(dir: &Dir) -> usize {
    let links =
        fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    links.filter(|target| target.starts_with(dir.path())).count()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "SKIPPED: needs /proc")]
fn a_thousand_tables_need_few_descriptors() {
    let dir = Dir::new();
    let db = dir.create(tiny().memtable_size(64 << 10).table_size(256).max_open_files(100));
    (0..10_000).for_each(|i| _ = db.put(name(i * 7919 % 10_000), [1; 30]).unwrap());
    db.compact().unwrap();
    assert!(db.stats().levels[6].tables >= 1000);
    (0..10_000).for_each(|i| assert!(db.get(name(i)).unwrap().is_some()));
    assert!(descriptors(&dir) <= 104);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "SKIPPED: needs /proc")]
fn a_thousand_opens_leave_no_lock_thread_or_descriptor() {
    let dir = Dir::new();
    dir.create(tiny()).put("k", "v").unwrap();
    let handles: Vec<_> = (0..1000)
        .map(|_| {
            let db = dir.open(tiny()).unwrap();
            assert!(db.get("k").unwrap().is_some());
            db.snapshot()
        })
        .collect();
    assert_eq!(handles[0].get("k").unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!((descriptors(&dir), dir.files().len()), (0, 2));
    // Other tests run beside this one, but not with hundreds of threads.
    assert!(fs::read_dir("/proc/self/task").unwrap().count() < 500);
}

#[test]
fn indexes_larger_than_the_budget_are_loaded_on_demand() {
    let dir = Dir::new();
    let db = dir.create(Options::default().memory_budget(8 << 20).block_size(1));
    let key = |i: usize| format!("{:08}{}{}", i / 2, "-".repeat(400), i % 2);
    (0..50_000).for_each(|i| _ = db.put(key(i), "v").unwrap());
    db.compact().unwrap();
    (0..50_000).step_by(7).for_each(|i| assert!(db.get(key(i)).unwrap().is_some()));
    assert!((3 << 20..8 << 20).contains(&db.stats().memory_used));
}

#[test]
fn scans_past_the_budget_are_refused_until_others_end() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    (0..100).for_each(|i| _ = db.put(name(i), "v").unwrap());
    let mut scans = Vec::new();
    let refusal = (0..10_000).find_map(|i| {
        scans.push(db.iter());
        scans[i].next().unwrap().err()
    });
    assert_eq!(refusal.unwrap().kind(), ErrorKind::OutOfMemory);
    assert!(db.stats().memory_used < 8 << 20);
    db.compact().unwrap();
    scans.truncate(1);
    assert_eq!(scans.remove(0).map(Result::unwrap).count(), 99);
}

#[test]
fn a_second_read_of_a_block_comes_from_the_cache() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    db.put("k", "v").unwrap();
    db.flush().unwrap();
    (0..3).for_each(|_| assert!(db.get("k").unwrap().is_some()));
    assert_eq!((db.stats().cache_misses, db.stats().cache_hits), (1, 2));
}
