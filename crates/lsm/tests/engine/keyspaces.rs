//! Named keyspaces.

use lsm::{Batch, Durability, ErrorKind};

use crate::support::{Dir, entries, kind, name, tiny};

#[test]
fn a_dropped_keyspace_is_gone_with_its_handles_and_its_space() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let users = db.create_keyspace("users").unwrap();
    (0..200).for_each(|i| _ = users.put(name(i), "v").unwrap());
    assert_eq!(db.keyspaces().unwrap(), ["default", "users"]);
    assert_eq!(db.iter().count(), 0);

    let mut late = Batch::new();
    late.put("k", "v").put_in(&users, "k", "v");
    db.drop_keyspace("users").unwrap();
    assert_eq!(kind(db.write(late, Durability::Buffered)), Some(ErrorKind::NoSuchKeyspace));
    assert_eq!(db.get("k").unwrap(), None);
    assert_eq!(kind(users.get("k")), Some(ErrorKind::NoSuchKeyspace));
    assert_eq!(kind(db.keyspace("users")), Some(ErrorKind::NoSuchKeyspace));
    db.wait_for_compaction().unwrap();
    assert!(entries(&db) < 5);
    assert_eq!(db.create_keyspace("users").unwrap().iter().count(), 0);
}

#[test]
fn bad_names_and_other_stores_handles_are_refused() {
    let dir = Dir::new();
    let other_dir = Dir::new();
    let db = dir.create(tiny());
    let other = other_dir.create(tiny());
    assert_eq!(kind(db.create_keyspace("")), Some(ErrorKind::InvalidInput));
    assert_eq!(kind(db.create_keyspace(&"n".repeat(256))), Some(ErrorKind::LimitExceeded));
    assert_eq!(kind(db.drop_keyspace("default")), Some(ErrorKind::InvalidInput));
    let mut batch = Batch::new();
    batch.put_in(&other.create_keyspace("theirs").unwrap(), "k", "v");
    assert_eq!(kind(db.write(batch, Durability::Buffered)), Some(ErrorKind::InvalidInput));
}
