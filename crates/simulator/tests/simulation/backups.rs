//! Backups and restores, with a crash at every step, and with a host that edits the backups.

use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::{Db, ErrorKind, KeyFile};
use simulator::{Answers, Contents, Disk, Fault, Files, Host, Platform};

use crate::machine::{Machine, sweep_disk_calls};
use crate::seeds;

pub fn backups(place: &Disk) -> Backups {
    Backups::new(Arc::new(place.clone()))
}

impl Machine {
    /// Backs the store up to a new disk, and then writes more to the store. Returns that disk and
    /// the backup's contents.
    pub fn back_up(&mut self, db: &Db) -> (Disk, Contents) {
        let place = self.disk_with(Files::new());
        let held = self.history.current().clone();
        db.back_up(&backups(&place), |_| {}).unwrap();
        self.work(db, 15);
        self.put(db, 2, lsm::Durability::Synced).unwrap();
        (place.cut_power(), held)
    }

    pub fn restore(&self, place: &Disk, target: &Disk, how: Restore) -> lsm::Result<Db> {
        let target = Arc::new(target.clone());
        let options = self.options.clone();
        backups(place).restore(target, &self.key, options, how, |_| {})
    }

    pub fn holds(&mut self, db: &Db, contents: &Contents) -> bool {
        let answers = Answers::of(db, &mut self.rng);
        assert!(answers.error.is_none(), "{answers:?}");
        answers.fit(contents)
    }

    pub fn restores_to(&mut self, place: &Disk, number: u64, contents: &Contents) -> bool {
        let target = self.disk_with(Files::new());
        let restored = self.restore(place, &target, Restore::default().number(number));
        restored.is_ok_and(|db| self.holds(&db, contents))
    }
}

#[test]
fn a_crash_in_a_backup_or_in_pruning_leaves_a_whole_backup() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, first) = machine.back_up(&db);
        let second = machine.history.current().clone();
        place.plan(Fault::Crash, step);
        let is_added = db.back_up(&backups(&place), |_| {}).is_ok();
        assert!(is_added && backups(&place).prune(1).is_ok() || place.struck().is_some());
        let struck = place.struck().is_some();
        let place = place.cut_power();

        backups(&place).prune(1).unwrap();
        let is_added = is_added || machine.restores_to(&place, 2, &second);
        let (number, held) = if is_added { (2, &second) } else { (1, &first) };
        assert!(machine.restores_to(&place, number, held));
        let again = db.back_up(&backups(&place), |_| {}).unwrap();
        assert!(!is_added || again.bytes_copied == 0, "a table was copied twice");
        assert!(machine.restores_to(&place, again.number, &second));
        struck
    });
}

#[test]
fn a_crash_of_the_store_in_a_backup_loses_nothing() {
    sweep_disk_calls(|mut machine, db, step| {
        let place = machine.disk_with(Files::new());
        machine.disk.plan(Fault::Crash, step);
        let is_added = machine.excuse(db.back_up(&backups(&place), |_| {})).is_some();
        machine.crash();
        machine.recover(false).unwrap().verify().unwrap();
        !is_added
    });
}

#[test]
fn a_crash_in_a_restore_leaves_the_old_store_or_the_new() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, held) = machine.back_up(&db);
        let newer = machine.history.current().clone();
        let last = db.stats().sequence;
        machine.close(&db);
        machine.cut_power();
        machine.disk.plan(Fault::Crash, step);
        let how = Restore::default().replace();
        let is_done = machine.excuse(machine.restore(&place, &machine.disk, how)).is_some();
        let struck = machine.disk.struck().is_some();
        machine.crash();

        let db = machine.open(false, false).unwrap();
        db.verify().unwrap();
        let is_restored = machine.holds(&db, &held) && db.stats().sequence > last;
        assert!(is_restored || !is_done && machine.holds(&db, &newer));
        struck
    });
}

#[test]
fn a_restore_into_an_empty_directory_can_be_run_again_after_a_crash() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, held) = machine.back_up(&db);
        let target = machine.disk_with(Files::new());
        target.plan(Fault::Crash, step);
        drop(machine.restore(&place, &target, Restore::default()));
        let struck = target.struck().is_some();
        machine.disk = target.cut_power();
        let db = machine.open(false, false);
        let db = db.or_else(|_| machine.restore(&place, &machine.disk, Restore::default()));
        assert!(machine.holds(&db.unwrap(), &held));
        struck
    });
}

#[test]
fn an_edited_backup_is_refused_before_anything_is_overwritten() {
    seeds::until(400, "backups refused", |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 40);
        let (place, held) = machine.back_up(&db);
        let mut host = Host::default();
        // The host keeps tables of the same store, to swap into the backup.
        host.remember(machine.disk.files());
        machine.close(&db);
        let store = machine.disk.files();
        let trial = |_: &u32| {
            let (files, what) = host.edit(&place.files(), &mut machine.rng);
            let edited = machine.disk_with(files);
            let target = machine.disk_with(store.clone());
            let verified = backups(&edited).verify(None, &machine.key, |_| {});
            match machine.restore(&edited, &target, Restore::default().replace()) {
                Ok(db) => assert!(machine.holds(&db, &held), "{what}"),
                Err(_) => assert!(verified.is_err() && target.files() == store, "{what}"),
            }
            verified.is_err()
        };
        (0..60).filter(trial).count() as u64
    });
}

#[test]
fn a_backup_needs_the_key_of_its_time_and_a_restored_store_fails_later_heartbeats() {
    let (mut machine, db) = Machine::with_store(0);
    machine.work(&db, 40);
    let before = db.heartbeat().unwrap();
    let (place, held) = machine.back_up(&db);
    let old_key = machine.key.clone();
    let after = db.heartbeat().unwrap();
    machine.key = KeyFile::generate().unwrap();
    db.rotate_key(&machine.key).unwrap();
    machine.close(&db);

    let how = Restore::default();
    let refusal = |how| machine.restore(&place, &machine.disk, how).err().unwrap().kind();
    assert_eq!(refusal(how.clone().replace()), ErrorKind::WrongKey);
    let how = how.backup_key(old_key);
    assert_eq!(refusal(how.clone()), ErrorKind::AlreadyExists);
    let db = machine.restore(&place, &machine.disk, how.clone().replace()).unwrap();
    assert!(machine.holds(&db, &held));
    assert!(db.check_heartbeat(&before).is_ok() && db.check_heartbeat(&after).is_err());

    let elsewhere = machine.disk_with(Files::new());
    let copy = machine.restore(&place, &elsewhere, how.as_new_store()).unwrap();
    assert!(machine.holds(&copy, &held) && copy.check_heartbeat(&before).is_err());
}

#[test]
fn a_table_that_was_cut_short_is_copied_again() {
    let (mut machine, db) = Machine::with_store(0);
    machine.work(&db, 40);
    let place = machine.disk_with(Files::new());
    db.back_up(&backups(&place), |_| {}).unwrap();
    let mut files = place.files();
    files.iter_mut().find(|(name, _)| name.ends_with(".table")).unwrap().1.pop();
    place.replace(files);
    assert!(db.back_up(&backups(&place), |_| {}).unwrap().bytes_copied > 0);
    backups(&place).verify(Some(1), &machine.key, |_| {}).unwrap();
}

#[test]
fn a_restore_never_settles_for_what_the_host_puts_in_its_way() {
    let (mut machine, db) = Machine::with_store(0);
    let early = machine.disk.files();
    machine.work(&db, 40);
    let (place, _) = machine.back_up(&db);
    for reads in (0..400).step_by(3) {
        let target = machine.disk_with(Files::new());
        target.replace_after(reads, early.clone());
        if let Ok(db) = machine.restore(&place, &target, Restore::default()) {
            assert!(db.stats().restored_at > 0, "another store was opened");
        }
    }
    let planted = machine.disk_with([(format!("{}-000001.sst", u64::MAX - 2), vec![])].into());
    let refusal = machine.restore(&place, &planted, Restore::default()).err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Tampered);
}

#[test]
fn pruning_does_not_count_a_catalog_that_is_torn_in_the_middle() {
    let (mut machine, db) = Machine::with_store(0);
    let (place, first) = machine.back_up(&db);
    db.back_up(&backups(&place), |_| {}).unwrap();
    let mut files = place.files();
    files
        .get_mut("000002.backup")
        .unwrap()
        .iter_mut()
        .rev()
        .skip(50)
        .take(8)
        .for_each(|it| *it = 0);
    place.replace(files);
    backups(&place).prune(1).unwrap();
    assert!(machine.restores_to(&place, 1, &first));
}

#[test]
fn a_crashed_store_is_backed_up_with_its_logs_and_without_a_write() {
    seeds::each(60, |seed| {
        let (mut machine, db) = Machine::with_store(seed);
        machine.work(&db, 10 + seed as usize);
        machine.put(&db, 1, lsm::Durability::Synced).unwrap();
        let held = machine.history.current().clone();
        let heartbeat = db.heartbeat().unwrap();
        machine.kill();

        let before = machine.disk.files();
        let place = machine.disk_with(Files::new());
        machine.open(true, true).unwrap().back_up(&backups(&place), |_| {}).unwrap();
        assert!(machine.disk.files() == before);
        assert_eq!(
            backups(&place).verify(None, &machine.key, |_| {}).unwrap().heartbeat,
            heartbeat
        );
        assert!(machine.restores_to(&place.cut_power(), 1, &held));
    });
}

#[test]
fn a_crash_in_a_backup_that_removes_older_ones_leaves_a_whole_backup() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, first) = machine.back_up(&db);
        let second = machine.history.current().clone();
        place.plan(Fault::Crash, step);
        let is_done = db.back_up(&backups(&place).keeping(1), |_| {}).is_ok();
        let struck = place.struck().is_some();
        let place = place.cut_power();
        assert!(is_done != struck);
        if is_done && machine.platform == Platform::Posix {
            assert_eq!(backups(&place).numbers().unwrap(), [2]);
        }
        let has_second = machine.restores_to(&place, 2, &second);
        assert!(has_second || !is_done && machine.restores_to(&place, 1, &first));
        struck
    });
}

#[test]
fn a_log_whose_commits_change_nothing_is_backed_up() {
    let (mut machine, db) = Machine::with_store(0);
    db.delete_range("a".."a").unwrap();
    let heartbeat = db.heartbeat().unwrap();
    assert_eq!(heartbeat.sequence(), 1);
    machine.kill();
    let place = machine.disk_with(Files::new());
    machine.open(true, false).unwrap().back_up(&backups(&place), |_| {}).unwrap();
    assert_eq!(backups(&place).verify(None, &machine.key, |_| {}).unwrap().heartbeat, heartbeat);
}

#[test]
fn a_read_error_at_the_place_costs_no_earlier_backup() {
    let (mut machine, db) = Machine::with_store(0);
    machine.work(&db, 40);
    let place = machine.disk_with(Files::new());
    db.back_up(&backups(&place), |_| {}).unwrap();
    let whole = place.files();
    let mut damaged = whole.clone();
    damaged.iter_mut().find(|(name, _)| name.ends_with(".table")).unwrap().1.pop();
    let tables = |files: &Files| files.keys().filter(|name| name.ends_with(".table")).count();
    for (files, keeps) in [(&whole, false), (&whole, true), (&damaged, false)] {
        for reads in 0.. {
            let place = machine.disk_with(files.clone());
            place.plan(Fault::ReadError, reads);
            let to = if keeps { backups(&place).keeping(2) } else { backups(&place) };
            let added = db.back_up(&to, |_| {});
            if place.struck().is_none() {
                added.unwrap();
                break;
            }
            assert_eq!(added.map(drop).map_err(|it| it.kind()), Err(ErrorKind::Io), "{reads}");
            assert_eq!(tables(&place.files()), tables(&whole), "a table was removed");
            if *files == whole {
                backups(&place.kill()).verify(Some(1), &machine.key, |_| {}).unwrap();
            }
        }
    }
}
