//! Key rotation and restore under witnesses, each with a crash at every step.

use std::sync::Arc;

use lsm::ErrorKind::{RolledBack, WrongKey};
use lsm::KeyFile;
use lsm::backup::{Backups, Restore};
use simulator::{Disk, Files, Platform};

use super::site::{Site, sweep_process_calls};
use super::{Opener, key_with};

#[test]
fn a_key_is_rotated_under_witnesses_whatever_step_fails() {
    sweep_process_calls(|seed, calls| {
        let (mut site, _) = Site::with_history(seed, key_with("abc", 0));
        let old = site.key.clone();
        let before = site.disk.files();
        let new = KeyFile::generate().unwrap().moving_from(&old);
        let rotate = |opener: &Opener| {
            let db = opener.open(&old)?;
            db.rotate_key(&new).map(|()| db)
        };
        let died = site.crash_in(calls, rotate);
        if let Err(error) = rotate(&site.opener()) {
            assert_eq!(error.kind(), WrongKey, "{error}");
        }
        site.key = new.clone();
        assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"new");

        site.disk.replace(before);
        assert!(site.opener().open(&old).is_err(), "the old key and its files came back");
        died
    });
}

#[test]
fn a_restore_under_witnesses_needs_the_owners_word_and_works_once() {
    sweep_process_calls(|seed, calls| {
        let (mut site, _) = Site::with_history(seed, key_with("abc", 0));
        let backups = Backups::new(Arc::new(Disk::new(Platform::Posix, seed, Files::new())));
        let db = site.open().unwrap();
        let key = site.key.clone();
        db.back_up(&backups, |_| {}).unwrap();
        db.put("k", "lost").unwrap();
        db.close().unwrap();
        let lost = site.disk.files();
        let heartbeat = site.survey().heartbeat.unwrap();
        let restore = |Opener { process, options }: &Opener, how| {
            backups.restore(Arc::new(process.clone()), &key, options.clone(), how, |_| {})
        };
        let unasked = restore(&site.opener(), Restore::default().replace());
        assert_eq!(unasked.err().unwrap().kind(), RolledBack);

        let how = Restore::default().accept_loss(heartbeat);
        let died = site.crash_in(calls, |opener| restore(opener, how.clone()));
        // Either the second run finishes the restore, or the first got so far that an open finishes
        // it.
        let db = restore(&site.opener(), how.clone()).or_else(|_| site.open()).unwrap();
        assert_eq!(db.get("k").unwrap().unwrap(), b"new");
        db.close().unwrap();
        assert!(restore(&site.opener(), how).is_err());
        site.disk.replace(lost);
        assert!(site.open().is_err(), "the history that was given up came back");
        died
    });
}
