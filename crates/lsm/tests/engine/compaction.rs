//! Compaction frees space, does no needless work, and launders no damage.

use lsm::{Batch, Durability, ErrorKind, Options};

use crate::support::{Dir, entries, flip, kind, name, tiny};

#[test]
fn keys_written_in_order_are_moved_and_never_rewritten() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    (0..2000).for_each(|i| _ = db.put(name(i), "value").unwrap());
    db.wait_for_compaction().unwrap();
    let stats = db.stats();
    assert!(stats.levels[6].tables > 10 && stats.levels[0].tables < 4);
    assert_eq!(stats.compaction_bytes_written, 0);
}

#[test]
fn deleted_data_leaves_the_disk_once_no_snapshot_sees_it() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    (0..300).for_each(|i| _ = db.put(name(i), "value").unwrap());
    let snapshot = db.snapshot();
    db.delete_range(..).unwrap();
    db.compact().unwrap();
    assert_eq!((snapshot.iter().map(Result::unwrap).count(), db.iter().count()), (300, 0));
    drop(snapshot);
    db.compact().unwrap();
    assert_eq!((entries(&db), dir.files().len()), (0, 2));
}

#[test]
fn a_seek_past_100_000_deletions_clears_them_away() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    let mut puts = Batch::new();
    let mut deletes = Batch::new();
    for i in 0..100_000 {
        puts.put(name(i), "value");
        deletes.delete(name(i));
    }
    puts.put("last", "value");
    db.write(puts, Durability::Buffered).unwrap();
    db.flush().unwrap();
    db.write(deletes, Durability::Buffered).unwrap();
    assert_eq!(db.iter().next().unwrap().unwrap().0, b"last");
    db.wait_for_compaction().unwrap();
    assert_eq!(entries(&db), 1);
    assert!(db.stats().memtable_bytes < 1 << 20);
}

#[test]
fn damage_in_an_overwritten_value_stops_compaction_and_sticks() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    db.put("k", [1; 500]).unwrap();
    db.flush().unwrap();
    let table = dir.file("sst");
    flip(&table, 200);
    db.put("k", "new").unwrap();
    let error = db.compact().unwrap_err();
    assert_eq!(error.damage(), Some((table.file_name().unwrap().to_str().unwrap(), 60)));
    assert_eq!(kind(db.get("k")), Some(ErrorKind::Tampered));
    assert_eq!(kind(db.put("k", "v")), Some(ErrorKind::Tampered));
    assert_eq!(kind(db.iter().next().unwrap()), Some(ErrorKind::Tampered));
    assert!(table.exists());
}

#[test]
fn the_manifest_is_rewritten_before_it_grows_large() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let first = dir.file("manifest");
    (0..60).for_each(|i| _ = db.put([i % 4; 30_000], [i]).unwrap());
    db.wait_for_compaction().unwrap();
    assert!(!first.exists());
    assert_eq!(dir.copy().open(tiny()).unwrap().get([3; 30_000]).unwrap(), Some(vec![59]));
}

#[test]
fn many_short_opens_leave_few_tables() {
    let dir = Dir::new();
    dir.create(Options::default());
    (0..200).for_each(|i| _ = dir.open(Options::default()).unwrap().put(name(i), "v").unwrap());
    assert!(dir.files().len() < 40);
}

#[test]
fn a_range_delete_frees_its_space_after_a_reopen() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    (0..100).for_each(|i| _ = db.put(name(i), "v").unwrap());
    db.compact().unwrap();
    db.delete_range(..).unwrap();
    db.close().unwrap();
    let db = dir.open(Options::default()).unwrap();
    db.wait_for_compaction().unwrap();
    assert_eq!(entries(&db), 0);
}

#[test]
fn many_reads_get_level_zero_merged_before_it_is_full() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    for _ in 0..2 {
        (0..100).for_each(|i| _ = db.put(name(i), "v").unwrap());
        db.flush().unwrap();
    }
    let level_zero_after = |reads| {
        (0..reads).for_each(|_| assert_eq!(db.get("missing").unwrap(), None));
        db.wait_for_compaction().unwrap();
        db.stats().levels[0].tables
    };
    assert_eq!(level_zero_after(1000), 2);
    assert_eq!(level_zero_after(40_000), 0);
}
