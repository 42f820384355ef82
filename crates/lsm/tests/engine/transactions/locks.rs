//! What waits for what, and what conflicts with what.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use lsm::ErrorKind::*;
use lsm::{Batch, Db, Durability, Options, TransactionOptions};

use super::{begin, store, text};
use crate::support::{Dir, kind, name};

#[test]
fn plain_writes_respect_locks_and_plain_reads_do_not_wait() {
    let (_dir, db) = store();
    let other = db.create_keyspace("other").unwrap();
    let tx = begin(&db, true);
    tx.get("1").unwrap();
    assert_eq!(tx.range("k".."l").count() + tx.keyspace(&other).range(..).count(), 0);
    let mut large = Batch::new();
    (0..2000).for_each(|i| _ = large.put(name(i), ""));

    let refused =
        [db.put("1", ""), db.put("key", ""), db.delete_range(.."2"), db.drop_keyspace("other")];
    assert_eq!(refused.map(kind), [Some(LockTimeout); 4]);
    assert_eq!(kind(db.write(large, Durability::Buffered)), Some(LockTimeout));
    db.put("l", "free").unwrap();
    assert_eq!(text(db.iter().chain(other.iter())), "1=10 2=20 l=free");

    let view = tx.keyspace(&other);
    tx.rollback();
    db.delete_range(..).unwrap();
    assert_eq!(kind(view.get("k")), Some(InvalidInput));
}

#[test]
fn shared_locks_share_and_exclusive_ones_do_not() {
    let (_dir, db) = store();
    let [a, b, c] = [(); 3].map(|()| begin(&db, true));
    assert_eq!((a.range(..).count(), b.get("1").unwrap().is_some()), (2, true));
    assert_eq!(kind(c.get_for_update("absent")), Some(LockTimeout));
    assert_eq!(kind(c.commit()), Some(LockTimeout));
    assert_eq!(kind(a.range_for_update(..).next().unwrap()), Some(LockTimeout));
    b.put("1", "the only holder upgrades").unwrap();
}

#[test]
fn a_deadlock_has_one_victim_and_the_rest_commit() {
    let dir = Dir::new();
    let db = dir.create(Options::default().lock_timeout(Duration::from_secs(600)));
    for count in [2, 3, 5] {
        let barrier = Barrier::new(count);
        let play = |who: usize| {
            let tx = begin(&db, true);
            tx.put(name(who), "")?;
            barrier.wait();
            tx.put(name((who + 1) % count), "").and_then(|()| tx.commit())
        };
        let failures: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|who| scope.spawn(move || play(who))).collect();
            threads.into_iter().filter_map(|thread| kind(thread.join().unwrap())).collect()
        });
        assert_eq!(failures, [Conflict]);
    }
}

#[test]
fn an_optimistic_scan_depends_on_the_part_that_it_consumed() {
    type Write = fn(&Db) -> lsm::Result<lsm::Position>;
    let writes: [(Write, bool); 6] = [
        (|db| db.put("0", "phantom"), true),
        (|db| db.delete("1"), true),
        (|db| db.delete_range("0".."11"), true),
        (|db| db.put("01", "gone again").and_then(|_| db.delete("01")), true),
        (|db| db.put("11", "beyond"), false),
        (|db| db.delete_range("2"..), false),
    ];
    for ((write, conflicts), compacts) in
        writes.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (_dir, db) = store();
        let tx = begin(&db, false);
        assert_eq!(text(tx.range(..).take(1)), "1=10");
        write(&db).unwrap();
        if compacts {
            db.compact().unwrap();
        }
        tx.put("x", "").unwrap();
        assert_eq!(kind(tx.commit()), conflicts.then_some(Conflict));
        assert_eq!(db.get("x").unwrap().is_none(), conflicts);
    }
}

#[test]
fn a_commit_spans_keyspaces_unless_one_was_dropped() {
    let (_dir, db) = store();
    let other = db.create_keyspace("other").unwrap();
    let write = |value| {
        let tx = begin(&db, false);
        tx.put("1", value).and_then(|()| tx.keyspace(&other).put("1", value)).map(|()| tx).unwrap()
    };
    write("both").commit().unwrap();
    assert_eq!(text(db.range(.."2").chain(other.iter())), "1=both 1=both");
    let late = write("neither");
    db.drop_keyspace("other").unwrap();
    assert_eq!(kind(late.commit()), Some(NoSuchKeyspace));
    assert_eq!(text(db.iter()), "1=both 2=20");
}

#[test]
fn too_large_and_too_many_are_refused_and_give_their_memory_back() {
    let (_dir, db) = store();
    let before = db.stats().memory_used;
    for pessimistic in [false, true] {
        let writer = begin(&db, pessimistic);
        assert_eq!(
            kind((0..).try_for_each(|i| writer.put(name(i), [0; 4096]))),
            Some(LimitExceeded)
        );
        let reader = begin(&db, pessimistic);
        assert_eq!(
            kind((0..).try_for_each(|i| reader.get(name(i)).map(drop))),
            Some(LimitExceeded)
        );
        assert_eq!(kind(writer.commit()), Some(LimitExceeded));
        let rewriter = begin(&db, pessimistic);
        (0..1000).for_each(|_| rewriter.put("k", [0; 4096]).unwrap());
    }
    let begin = || db.begin(TransactionOptions::default());
    let open: Vec<_> = std::iter::repeat_with(begin).take(100_000).map_while(Result::ok).collect();
    assert_eq!(kind(begin()), Some(OutOfMemory));
    assert!(db.stats().memory_used > before + (1 << 20));
    drop(open);
    assert_eq!(db.stats().memory_used, before);
}

#[test]
fn a_large_batch_waits_only_for_locks_on_what_it_writes() {
    let (_dir, db) = store();
    let other = db.create_keyspace("other").unwrap();
    let mut large = Batch::new();
    (0..2000).for_each(|i| _ = large.put(name(2 * i), "").put_in(&other, name(i), ""));
    large.delete_range("x".."y");

    let between = begin(&db, true);
    between.put(name(1001), "").unwrap();
    assert_eq!(between.range("y".."z").count(), 0);
    between.prepare("between").unwrap();
    db.write(large.clone(), Durability::Buffered).unwrap();
    db.write_once(&large, Durability::Buffered, "id").unwrap();

    for (start, end) in [(name(1002), name(1003)), ("xx".into(), "z".into())] {
        let on_a_key = begin(&db, true);
        on_a_key.get(&start).unwrap();
        assert_eq!(kind(db.write(large.clone(), Durability::Buffered)), Some(LockTimeout));
        drop(on_a_key);
        let on_a_range = begin(&db, true);
        on_a_range.range(start..end).for_each(|entry| drop(entry.unwrap()));
        assert_eq!(kind(db.write(large.clone(), Durability::Buffered)), Some(LockTimeout));
    }
}

#[test]
fn a_keyspace_that_was_dropped_and_made_again_is_a_conflict() {
    let (_dir, db) = store();
    db.create_keyspace("again").unwrap().put("k", "first").unwrap();
    let tx = begin(&db, false);
    db.drop_keyspace("again").unwrap();
    let again = db.create_keyspace("again").unwrap();
    let new = db.create_keyspace("new").unwrap();

    assert_eq!(tx.keyspace(&new).get("k").unwrap(), None);
    assert_eq!(kind(tx.keyspace(&again).get("k")), Some(Conflict));
    assert_eq!(begin(&db, false).keyspace(&again).get("k").unwrap(), None);
}

#[test]
fn a_write_that_can_never_fit_is_too_large_whatever_others_hold() {
    let (_dir, db) = store();
    let other = begin(&db, false);
    other.put("other", vec![0; 512 << 10]).unwrap();
    let write = |count| {
        let mut batch = Batch::new();
        (0..count).for_each(|i| _ = batch.put(name(i), vec![0; 64 << 10]));
        begin(&db, false).write(&batch)
    };
    assert_eq!(kind(write(30)), Some(LimitExceeded));
    assert_eq!(kind(write(20)), Some(OutOfMemory));
    drop(other);
    write(20).unwrap();
}

#[test]
fn open_transactions_do_not_make_single_calls_fail() {
    let (_dir, db) = store();
    let begin = || db.begin(TransactionOptions::default());
    let _open: Vec<_> = std::iter::repeat_with(begin).map_while(Result::ok).collect();
    let swap = db.compare_and_swap("1", Some(b"10"), None, Durability::Buffered).unwrap();
    assert!(matches!(swap, lsm::Swap::Done(_)));
    db.write_once(Batch::new().put("k", "v"), Durability::Buffered, "id").unwrap();
    assert!(db.resolve_request("id", Durability::Buffered).unwrap());
}
