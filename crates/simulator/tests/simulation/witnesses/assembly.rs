//! A salvage or a restore under witnesses, with a crash at every step.

use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::salvage::assess;
use lsm::{ErrorKind, KeyFile};
use simulator::{Disk, Files, Platform};

use super::site::{Site, sweep_process_calls};
use super::{Opener, key_with};
use crate::machine::root_key;

/// Crashes `make` at every step. It builds a new store from a source without witnesses, and is
/// given that source, a process, and the new store's key.
fn is_whole_or_finished_by_a_second_run(make: fn(&Site, &Opener, &KeyFile) -> lsm::Result<()>) {
    sweep_process_calls(|seed, calls| {
        let (source, _) = Site::with_history(seed, KeyFile::from(&root_key()));
        let mut site = Site::new(seed, key_with("abc", 0));
        let key = site.key.clone();
        let died = site.crash_in(calls, |it| make(&source, it, &key).and_then(|()| it.open(&key)));
        let db = site.open().unwrap_or_else(|error| {
            assert!(
                matches!(error.kind(), ErrorKind::Unfinished | ErrorKind::NotAStore),
                "{error}"
            );
            make(&source, &site.opener(), &key).unwrap();
            site.open().unwrap()
        });
        assert_eq!(db.get("k").unwrap().unwrap(), b"new");
        drop(db);
        assert!(make(&source, &site.opener(), &key).is_err(), "a finished store was replaced");
        died
    });
}

#[test]
fn a_salvage_that_no_witness_has_heard_of_is_unfinished() {
    is_whole_or_finished_by_a_second_run(|source, opener, key| {
        let storage = Arc::new(source.disk.clone());
        let options = source.opener().options;
        let found = assess(storage, &source.key, options, |_| {})?;
        found.salvage_into(Arc::new(opener.process.clone()), key, opener.options.clone()).map(drop)
    });
}

#[test]
fn a_restore_as_a_new_store_that_no_witness_has_heard_of_is_unfinished() {
    is_whole_or_finished_by_a_second_run(|source, opener, key| {
        let backups = Backups::new(Arc::new(Disk::new(Platform::Posix, 0, Files::new())));
        source.open()?.back_up(&backups, |_| {})?;
        let target = Arc::new(opener.process.clone());
        let how = Restore::default().as_new_store();
        backups.restore(target, key, opener.options.clone(), how, |_| {}).and_then(|db| db.close())
    });
}

#[test]
fn a_restore_that_accepts_a_loss_is_whole_or_finished_by_a_second_run() {
    sweep_process_calls(|seed, calls| {
        let (mut site, _) = Site::with_history(seed, key_with("abc", 0));
        let backups = Backups::new(Arc::new(Disk::new(Platform::Posix, 0, Files::new())));
        site.open().unwrap().back_up(&backups, |_| {}).unwrap();
        site.open().unwrap().put("k", "lost").unwrap();
        let key = site.key.clone();
        let lost = site.survey().heartbeat.unwrap();
        site.disk.replace(Files::new());
        let restore = |it: &Opener| {
            let how = Restore::default().accept_loss(lost.clone());
            backups.restore(Arc::new(it.process.clone()), &key, it.options.clone(), how, |_| {})
        };
        let died = site.crash_in(calls, restore);
        let db = site.open().unwrap_or_else(|error| {
            assert_ne!(error.kind(), ErrorKind::Tampered, "{error}");
            restore(&site.opener()).unwrap()
        });
        assert_eq!(db.get("k").unwrap().unwrap(), b"new");
        died
    });
}

#[test]
fn a_planted_mark_does_not_hide_that_the_store_is_gone() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    for mark in ["000009-000000.salvaging", "000009-000000.restoring"] {
        site.disk.replace([(mark.to_owned(), vec![1])].into());
        assert_eq!(site.open().unwrap_err().kind(), ErrorKind::RolledBack);
        assert_eq!(site.opener().create(&site.key).unwrap_err().kind(), ErrorKind::RolledBack);
    }
}

#[test]
fn a_planted_mark_does_not_give_up_writes_that_are_only_in_the_log() {
    let (source, _) = Site::with_history(0, KeyFile::from(&root_key()));
    let backups = Backups::new(Arc::new(Disk::new(Platform::Posix, 0, Files::new())));
    source.open().unwrap().back_up(&backups, |_| {}).unwrap();
    let restore = |site: &Site| {
        let Opener { process, options } = site.opener();
        let how = Restore::default().as_new_store();
        let how = how.backup_key(&source.key);
        backups.restore(Arc::new(process), &site.key, options, how, |_| {})
    };
    let first = Site::new(0, key_with("abc", 0));
    let db = restore(&first).unwrap();
    db.put("k", "logged").and(db.sync()).unwrap();
    let mut files = first.disk.files();
    files.insert("000001-000000.restoring".into(), vec![1]);

    // The witnesses of this site have never heard of the store, as if they were wiped.
    let site = Site::new(0, first.key.clone());
    site.disk.replace(files);
    assert_eq!(site.open().unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(restore(&site).unwrap_err().kind(), ErrorKind::AlreadyExists);
}
