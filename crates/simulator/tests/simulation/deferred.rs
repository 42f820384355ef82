//! Commits that may stay in the process until the next sync.

use std::sync::Arc;

use lsm::{Db, ErrorKind, Options, TransactionOptions};
use simulator::{Disk, Fault, Files, Platform};

use crate::machine::root_key;

pub fn put_deferred(db: &Db, key: u8) {
    let transaction = db.begin(TransactionOptions::default()).unwrap();
    transaction.put([key], "value").unwrap();
    transaction.defer();
    transaction.commit().unwrap();
}

fn store() -> (Disk, Db) {
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    let options = Options::default().manual_background();
    let db = Db::create_in(Arc::new(disk.clone()), &root_key(), options).unwrap();
    db.put("first", "").unwrap();
    (disk, db)
}

fn keys_on(disk: Disk) -> usize {
    let db = Db::open_in(Arc::new(disk), &root_key(), Options::default().read_only(true)).unwrap();
    db.iter().map(Result::unwrap).count()
}

#[test]
fn they_share_the_write_of_the_next_commit_or_sync() {
    for syncs in [false, true] {
        let (disk, db) = store();
        let before = disk.changes();
        (0..10).for_each(|key| put_deferred(&db, key));
        assert_eq!(disk.changes(), before);
        if syncs {
            db.sync().unwrap();
            assert_eq!(keys_on(disk.cut_power()), 11);
        } else {
            db.put("last", "").unwrap();
            assert_eq!(disk.changes(), before + 1);
            assert_eq!(keys_on(disk.kill()), 12);
        }
    }
}

#[test]
fn a_disk_that_is_too_full_for_them_stops_no_read_and_loses_none() {
    let (disk, db) = store();
    put_deferred(&db, 0);
    disk.plan(Fault::Full, 0);
    assert!(db.sync().is_err());
    db.verify().unwrap();
    assert!(db.get([0]).unwrap().is_some());
    disk.mend();
    db.sync().unwrap();
    assert_eq!(keys_on(disk.cut_power()), 2);
}

#[test]
fn verify_reports_a_disk_that_fails_to_take_them() {
    let (disk, db) = store();
    put_deferred(&db, 0);
    disk.plan(Fault::WriteError, 0);
    assert_eq!(db.verify().unwrap_err().kind(), ErrorKind::WritesHalted);
}
