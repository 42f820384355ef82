//! What is deleted leaves the disk at little cost.

use lsm::{Batch, Durability, ErrorKind, TransactionOptions};

use simulator::{Disk, Platform};

use super::{KIB, cold_key, create, fill, open, options, size, tables, work, written};

#[test]
fn dropping_a_keyspace_of_one_key_rewrites_none_of_the_others() {
    let (_disk, db) = create(options(64 * KIB, 32 * KIB));
    let [big, small] = ["big", "small"].map(|name| db.create_keyspace(name).unwrap());
    fill(&big, 2000);
    small.put("k", "v").unwrap();
    db.compact().unwrap();
    let before = written(&db);
    db.drop_keyspace("small").unwrap();
    db.wait_for_compaction().unwrap();
    assert!(written(&db) - before < 2 * KIB as u64, "{} bytes", written(&db) - before);
    assert_eq!(big.iter().count(), 2000);
}

#[test]
fn tables_under_range_deletes_are_dropped_unread_once_no_snapshot_sees_them() {
    let options = options(64 * KIB, 32 * KIB);
    let (disk, db) = create(options.clone());
    fill(&db, 2000);
    db.compact().unwrap();
    db.close().unwrap();
    let names: Vec<_> = disk.files().into_keys().filter(|name| name.ends_with(".sst")).collect();
    let reads = || names.iter().map(|name| disk.reads(name).len()).sum::<usize>();
    let db = open(&disk, options);
    let reads_before = reads();
    let snapshot = db.snapshot();
    let whole = size(&db);
    // No single range delete covers a whole table.
    db.delete_range(..cold_key(10)).unwrap();
    (1..200).for_each(|i| _ = db.delete_range(cold_key(10 * i)..cold_key(10 * i + 10)).unwrap());
    db.flush().unwrap();
    work(&db);
    assert!(size(&db) > whole);
    drop(snapshot);
    work(&db);
    assert_eq!((tables(&db), reads()), (0, reads_before));
    assert!(written(&db) < 16 * KIB as u64);
}

#[test]
fn a_transaction_conflicts_with_writes_whose_tables_were_dropped() {
    let (_disk, db) = create(options(64 * KIB, 32 * KIB));
    let tx = db.begin(TransactionOptions::default()).unwrap();
    assert_eq!(tx.get(cold_key(100)).unwrap(), None);
    fill(&db, 500);
    db.compact().unwrap();
    db.delete_range(..).unwrap();
    db.flush().unwrap();
    work(&db);
    assert!(size(&db) < KIB as u64);
    tx.put("k", "v").unwrap();
    assert_eq!(tx.commit().unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn what_a_snapshot_kept_at_the_bottom_is_cleared_when_it_ends() {
    let (_disk, db) = create(options(64 * KIB, 32 * KIB));
    fill(&db, 1000);
    let snapshot = db.snapshot();
    let whole = 1000 * KIB as u64;
    (0..50).for_each(|i| _ = db.delete_range(cold_key(20 * i)..cold_key(20 * i + 15)).unwrap());
    db.compact().unwrap();
    assert!(size(&db) > whole);
    drop(snapshot);
    work(&db);
    assert!(size(&db) < whole * 2 / 5, "{} bytes", size(&db));
}

#[test]
fn a_few_deletes_of_large_values_free_their_space() {
    let (_disk, db) = create(options(64 * KIB, 32 * KIB));
    fill(&db, 1000);
    db.compact().unwrap();
    (0..1000).filter(|i| i % 4 > 0).for_each(|i| _ = db.delete(cold_key(i)).unwrap());
    db.flush().unwrap();
    work(&db);
    assert!(size(&db) < 400 * KIB as u64, "{} bytes", size(&db));
}

#[test]
fn forty_thousand_nested_deletes_are_stored_as_one() {
    let (_disk, db) = create(options(4 << 20, 64 << 20));
    let _snapshot = db.snapshot();
    let mut batch = Batch::new();
    (1..=40_000).for_each(|i| _ = batch.delete_range(cold_key(0)..cold_key(i)));
    db.write(batch, Durability::Buffered).unwrap();
    db.flush().unwrap();
    assert!(size(&db) < KIB as u64, "{} bytes", size(&db));
}

#[test]
fn overlapping_deletes_with_a_snapshot_after_each_take_linear_space() {
    const COUNT: usize = 3000;
    let patterns: [fn(usize) -> [usize; 2]; 4] =
        [|i| [0, i + 1], |i| [i, 2 * COUNT - i], |i| [i, i + COUNT], |_| [0, COUNT]];
    for pattern in patterns {
        let (_disk, db) = create(options(4 << 20, 64 << 20));
        let mut snapshots = Vec::new();
        for i in 0..COUNT {
            let [start, end] = pattern(i).map(cold_key);
            db.delete_range(start.clone()..end).unwrap();
            snapshots.push((db.snapshot(), start.clone(), None));
            db.put(&start, "v").unwrap();
            snapshots.push((db.snapshot(), start, Some(b"v".to_vec())));
        }
        db.compact().unwrap();
        assert!(size(&db) < 200 * COUNT as u64, "{} bytes", size(&db));
        snapshots.iter().for_each(|(at, key, value)| assert_eq!(at.get(key).unwrap(), *value));
    }
}

/// Someone else has taken the room of the reserve.
#[test]
fn a_merge_that_does_not_fit_makes_way_for_one_that_frees_space() {
    let (disk, db) = create(options(256 * KIB, 64 * KIB));
    fill(&db, 1000);
    db.compact().unwrap();
    (0..1000).step_by(20).for_each(|i| _ = db.delete_range(cold_key(i)..cold_key(i + 19)).unwrap());
    db.flush().unwrap();
    for round in 0..5 {
        (0..100).for_each(|i| _ = db.put(format!("new/{i:03}/{round}"), [2; KIB]).unwrap());
        db.flush().unwrap();
    }
    db.close().unwrap();
    let disk = Disk::new(Platform::Posix, 0, disk.files());
    disk.resize(disk.used() + 110 * KIB);
    let db = open(&disk, options(256 * KIB, 64 * KIB));
    db.wait_for_compaction().unwrap();
    assert!(size(&db) < 700 * KIB as u64);
}
