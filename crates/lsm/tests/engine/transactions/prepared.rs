//! Prepared transactions, and request ids.

use lsm::Durability::Synced;
use lsm::ErrorKind::*;
use lsm::{Batch, Db};

use super::{begin, impatient, store, text};
use crate::support::kind;

#[test]
fn a_prepared_transaction_keeps_its_locks_across_a_crash_until_it_is_decided() {
    for (pessimistic, commits) in [(false, false), (false, true), (true, false), (true, true)] {
        let (dir, db) = store();
        let tx = begin(&db, pessimistic);
        assert_eq!((tx.get("read").unwrap(), tx.range("s".."t").count()), (None, 0));
        tx.delete_range("2".."3").and_then(|()| tx.put("1", "11")).unwrap();
        tx.prepare("transfer 7").unwrap();
        let is_pending = |db: &Db| {
            assert_eq!(db.prepared().unwrap(), ["transfer 7"]);
            assert_eq!(text(db.iter()), "1=10 2=20");
            assert_eq!(
                ["1", "22", "read", "scanned"].map(|key| kind(db.put(key, ""))),
                [Some(LockTimeout); 4]
            );
            assert_eq!(kind(begin(db, true).get("1")), Some(LockTimeout));
            begin(db, true).get("read").unwrap();
            assert_eq!(kind(begin(db, false).prepare("transfer 7")), Some(AlreadyExists));
        };
        is_pending(&db);

        let crashed = dir.copy();
        assert_eq!(crashed.open(impatient().read_only(true)).unwrap().prepared().unwrap().len(), 1);
        crashed.open(impatient()).unwrap().compact().unwrap();
        let db = crashed.open(impatient()).unwrap();
        is_pending(&db);
        let decide = if commits { Db::commit_prepared } else { Db::rollback_prepared };
        decide(&db, "transfer 7", Synced).unwrap();
        assert_eq!(kind(decide(&db, "transfer 7", Synced)), Some(NotPrepared));

        let decided = crashed.copy();
        for db in [db, decided.open(impatient()).unwrap()] {
            assert_eq!(text(db.iter()), if commits { "1=11" } else { "1=10 2=20" });
            assert!(db.prepared().unwrap().is_empty());
            db.delete_range(..).unwrap();
        }
    }
}

#[test]
fn a_transaction_that_cannot_commit_is_not_prepared() {
    let (_dir, db) = store();
    let tx = begin(&db, false);
    tx.get("1").unwrap();
    db.put("1", "changed").unwrap();
    assert_eq!(kind(tx.prepare("stale")), Some(Conflict));
    assert_eq!(kind(begin(&db, true).prepare("a\nb")), Some(InvalidInput));
    assert!(db.prepared().unwrap().is_empty());
    db.put("1", "free").unwrap();
}

#[test]
fn a_request_applies_at_most_once_across_a_crash() {
    let (dir, db) = store();
    let write = |db: &Db, id, value| {
        db.write_once(Batch::new().put("1", value), Synced, id).map(|it| it.is_repeat)
    };
    assert!(!write(&db, "sent", "first").unwrap());
    assert!(!db.resolve_request("lost", Synced).unwrap());

    let crashed = dir.copy();
    for db in [db, crashed.open(impatient()).unwrap()] {
        assert!(write(&db, "sent", "second").unwrap());
        assert!(db.resolve_request("sent", Synced).unwrap());
        assert_eq!(kind(write(&db, "lost", "late")), Some(InvalidInput));
        assert_eq!(kind(write(&db, "", "nameless")), Some(InvalidInput));
        assert_eq!(text(db.iter()), "1=first 2=20");
    }
}

#[test]
fn of_two_open_transactions_with_one_id_only_one_applies() {
    for pessimistic in [false, true] {
        let (_dir, db) = store();
        let [first, second] = [(); 2].map(|()| begin(&db, pessimistic));
        first.put("1", "first").and_then(|()| second.put("2", "second")).unwrap();
        assert!(!first.commit_once("id").unwrap().is_repeat);
        assert!(
            second
                .commit_once("id")
                .map_or_else(|error| error.kind() == Conflict, |it| it.is_repeat)
        );
        assert_eq!(text(db.iter()), "1=first 2=20");
    }
}
