//! What is at a limit works, and what is past one is refused before anything is logged.

use lsm::{Batch, Durability, ErrorKind, MAX_BATCH_SIZE, MAX_KEY_LEN, MAX_VALUE_LEN, Options};

use crate::support::{Dir, kind, tiny};

fn batch_of(size: usize) -> Batch {
    let mut batch = Batch::new();
    (0..8).for_each(|i| _ = batch.put([i], vec![i; size / 8 - 1]));
    batch
}

#[test]
fn the_largest_key_value_and_batch_survive_a_kill_and_a_compaction() {
    let dir = Dir::new();
    let db = dir.create(Options::default());
    let key = vec![9; MAX_KEY_LEN];
    let value = vec![5; MAX_VALUE_LEN];
    db.put(&key, &value).unwrap();
    db.put("", "").unwrap();
    db.write(batch_of(MAX_BATCH_SIZE), Durability::Synced).unwrap();
    db.wait_for_compaction().unwrap();
    let killed = dir.copy();
    let db = killed.open(tiny()).unwrap();
    db.compact().unwrap();
    assert!(db.get(&key).unwrap() == Some(value));
    assert_eq!(db.get("").unwrap(), Some(Vec::new()));
    assert_eq!(db.iter().rev().map(Result::unwrap).count(), 10);
}

#[test]
fn past_a_limit_nothing_is_logged() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let before = dir.files();
    let key = vec![0; MAX_KEY_LEN + 1];
    let mut batch = batch_of(MAX_BATCH_SIZE);
    batch.delete("k");
    let mut crowd = Batch::new();
    (0..900_000).for_each(|_| _ = crowd.delete(""));
    for result in [
        db.put(&key, ""),
        db.delete(&key),
        db.delete_range(..&key),
        db.put("k", vec![0; MAX_VALUE_LEN + 1]),
        db.write(batch, Durability::Synced),
        db.write(crowd, Durability::Synced),
    ] {
        assert_eq!(kind(result), Some(ErrorKind::LimitExceeded));
    }
    assert_eq!(kind(db.delete_range("z".."a")), Some(ErrorKind::InvalidInput));
    assert_eq!(dir.files(), before);
    assert_eq!(db.put("k", "v").unwrap().sequence(), 1);
}
