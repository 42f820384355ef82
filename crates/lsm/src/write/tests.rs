//! A group is held up on its way into the MemTable, to show what the next may do meanwhile.

use std::thread::{self, Scope, ScopedJoinHandle};

use crate::{Db, ErrorKind, Options, Result, RootKey, TransactionOptions};

const KEY: [u8; 32] = [7; 32];

/// Runs `meanwhile` while no write can enter the active MemTable, which must have one key.
fn while_stuck(db: &Db, meanwhile: impl FnOnce()) {
    let mut meanwhile = Some(meanwhile);
    let active = db.engine().tree().view().active.clone();
    let visit = |_: &[u8], _, _| {
        meanwhile.take().unwrap()();
        Ok(())
    };
    active.for_each(visit).unwrap();
}

/// Starts a put of `len` bytes, and returns once it is in the log.
fn log_put<'a>(
    scope: &'a Scope<'a, '_>,
    db: &'a Db,
    key: &'static str,
    len: usize,
) -> ScopedJoinHandle<'a, Result<u64>> {
    let logged = db.stats().log_bytes_written;
    let put = scope.spawn(move || db.put(key, key.repeat(len)).map(|it| it.sequence()));
    while db.stats().log_bytes_written == logged {
        thread::yield_now();
    }
    put
}

/// Gives a thread time to do what it must not. A test passes however long that takes.
fn linger() {
    thread::sleep(std::time::Duration::from_millis(50));
}

fn with_one_key(options: Options) -> (tempfile::TempDir, Db) {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::create(&dir, &RootKey::from_bytes(KEY), options.manual_background()).unwrap();
    db.put("first", "").unwrap();
    (dir, db)
}

#[test]
fn a_group_is_logged_while_the_one_before_is_applied_and_keeps_its_own_pointers() {
    let (_dir, db) = with_one_key(Options::default().separate_values(100));
    let before = db.stats().sequence;
    thread::scope(|scope| {
        let mut puts = Vec::new();
        while_stuck(&db, || {
            puts.extend([log_put(scope, &db, "a", 1000), log_put(scope, &db, "b", 2000)]);
            assert_eq!(db.stats().sequence, before);
        });
        let positions = puts.into_iter().map(|put| put.join().unwrap().unwrap());
        assert!(positions.eq([before + 1, before + 2]));
    });
    db.flush().unwrap();
    assert_eq!((db.stats().value_files, db.stats().flush_bytes_written < 1000), (1, true));
    assert_eq!(db.get("a").unwrap().unwrap(), [b'a'; 1000]);
    assert_eq!(db.get("b").unwrap().unwrap(), [b'b'; 2000]);
}

#[test]
fn a_transaction_conflicts_with_a_write_that_is_logged_but_not_applied() {
    let (_dir, db) = with_one_key(Options::default());
    let transaction = db.begin(TransactionOptions::default()).unwrap();
    assert_eq!(transaction.get("a").unwrap(), None);
    transaction.put("b", "").unwrap();
    thread::scope(|scope| {
        let mut commit = None;
        while_stuck(&db, || {
            log_put(scope, &db, "a", 1);
            commit = Some(scope.spawn(|| transaction.commit()));
            linger();
        });
        assert_eq!(commit.unwrap().join().unwrap().unwrap_err().kind(), ErrorKind::Conflict);
    });
}

#[test]
fn two_groups_that_fit_only_one_by_one_get_a_memtable_each() {
    let (_dir, db) = with_one_key(Options::default().memtable_size(4096));
    thread::scope(|scope| {
        while_stuck(&db, || {
            log_put(scope, &db, "a", 3000);
            scope.spawn(|| db.put("b", [0; 3000]).unwrap());
            linger();
        });
    });
    assert_eq!(db.engine().tree().view().frozen.len(), 1);
    assert_eq!(db.iter().map(Result::unwrap).count(), 3);
}

#[test]
fn a_flush_waits_for_a_write_that_is_logged_but_not_applied() {
    let (dir, db) = with_one_key(Options::default());
    thread::scope(|scope| {
        while_stuck(&db, || {
            log_put(scope, &db, "a", 1);
            scope.spawn(|| db.flush().unwrap());
            linger();
            assert!(db.engine().tree().view().frozen.is_empty());
        });
    });
    db.close().unwrap();
    let db = Db::open(&dir, &RootKey::from_bytes(KEY), Options::default()).unwrap();
    assert_eq!(db.get("a").unwrap().unwrap(), b"a");
}
