//! What a crash or a full disk leaves of a salvage, a restore or a backup is whole or plainly
//! unfinished, and the same call finishes it.

use std::sync::Arc;

use lsm::backup::Restore;
use lsm::salvage::{Assessment, assess};
use lsm::{Db, ErrorKind};
use simulator::{Contents, Fault, Files};

use crate::backups::backups;
use crate::machine::{Machine, sweep_disk_calls};

impl Machine {
    /// Closes the store. Returns the assessment of it for a salvage, its contents, and a machine
    /// with an empty disk.
    fn assess(&mut self, db: &Db) -> (Assessment, Contents, Self) {
        self.close(db);
        let found = assess(self.storage(), &self.key, self.options.clone(), |_| {}).unwrap();
        (found, self.history.current().clone(), self.copy(Files::new()))
    }

    fn salvage(&self, found: &Assessment) -> lsm::Result<u64> {
        found.salvage_into(self.storage(), &self.key, self.options.clone())
    }

    /// Whether the store is there with all its `contents`. If not, it must plainly be absent.
    fn is_whole(&mut self, contents: &Contents) -> bool {
        match self.open(true, false) {
            Ok(db) => assert!(self.holds(&db, contents), "a part passes for the whole"),
            Err(error) if error.kind() == ErrorKind::Unfinished => {
                assert_eq!(self.create().unwrap_err().kind(), ErrorKind::Unfinished);
                return false;
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::NotAStore, "{error}");
                return false;
            }
        }
        true
    }

    fn tables(&self) -> usize {
        self.disk.files().keys().filter(|name| name.ends_with(".sst")).count()
    }
}

#[test]
fn a_salvage_is_whole_or_unfinished_however_often_it_crashes() {
    sweep_disk_calls(|mut machine, db, step| {
        let (found, held, mut target) = machine.assess(&db);
        let mut struck = false;
        for step in [step, step / 2, u64::MAX] {
            target.disk.plan(Fault::Crash, step);
            let is_done = target.excuse(target.salvage(&found)).is_some();
            struck |= !is_done;
            target.crash();
            if target.is_whole(&held) {
                let files = target.disk.files();
                assert_eq!(target.salvage(&found).unwrap_err().kind(), ErrorKind::AlreadyExists);
                assert!(target.disk.files() == files);
                return struck;
            }
            assert!(!is_done);
        }
        unreachable!("the last run has no crash")
    });
}

#[test]
fn a_salvage_or_a_restore_that_fills_the_disk_is_finished_once_there_is_room() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, backed_up) = machine.back_up(&db);
        let (found, held, _) = machine.assess(&db);
        let salvage = |target: &Machine| target.salvage(&found).map(drop);
        let restore =
            |target: &Machine| target.restore(&place, &target.disk, Restore::default())?.close();
        let mut fill = |run: &dyn Fn(&Machine) -> lsm::Result<()>, contents| {
            let mut target = machine.copy(Files::new());
            target.disk.plan(Fault::Full, step);
            let struck = target.excuse(run(&target)).is_none();
            target.kill();
            if !target.is_whole(contents) {
                run(&target).unwrap();
                assert!(target.is_whole(contents));
            }
            struck
        };
        fill(&salvage, &held) | fill(&restore, &backed_up)
    });
}

#[test]
fn a_salvage_into_an_open_store_gives_it_all_or_nothing() {
    sweep_disk_calls(|mut machine, db, step| {
        let (found, held, mut target) = machine.assess(&db);
        let empty = target.create().unwrap();
        target.disk.plan(Fault::Crash, step);
        let struck = target.excuse(found.salvage(empty)).is_none();
        target.crash();
        let db = target.open(false, false).unwrap();
        match db.stats().sequence {
            0 => drop(found.salvage(db).unwrap()),
            _ => db.close().unwrap(),
        }
        assert!(target.is_whole(&held));
        struck
    });
}

#[test]
fn a_salvage_clears_nothing_but_an_unfinished_salvage() {
    let (mut machine, db) = Machine::with_store(0);
    machine.work(&db, 40);
    let (found, ..) = machine.assess(&db);
    let store = machine.disk.files();
    let with = |files: &Files, name: &str| {
        files.clone().into_iter().chain([(name.to_owned(), vec![1])]).collect::<Files>()
    };
    let mut tables = store.clone();
    tables.retain(|name, _| name.ends_with(".sst"));
    for (files, refusal) in [
        (with(&store, "000001-000000.salvaging"), ErrorKind::AlreadyExists),
        (tables.clone(), ErrorKind::AlreadyExists),
        (with(&tables, "000002-000000.salvaging"), ErrorKind::AlreadyExists),
        (with(&tables, "000001-000000.restoring"), ErrorKind::Unfinished),
        (
            with(&with(&tables, "000001-000000.salvaging"), "000001-000900.wal"),
            ErrorKind::AlreadyExists,
        ),
        (with(&with(&tables, "000001-000000.salvaging"), "notes"), ErrorKind::InvalidInput),
    ] {
        let target = machine.copy(files.clone());
        assert_eq!(target.salvage(&found).unwrap_err().kind(), refusal);
        assert!(target.disk.files() == files);
    }
}

#[test]
fn a_restore_into_an_empty_directory_is_whole_or_unfinished() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, held) = machine.back_up(&db);
        let mut target = machine.copy(Files::new());
        target.disk.plan(Fault::Crash, step);
        drop(target.restore(&place, &target.disk, Restore::default()));
        let struck = target.disk.struck().is_some();
        target.crash();
        if !target.is_whole(&held) {
            target.restore(&place, &target.disk, Restore::default()).unwrap();
            assert!(target.is_whole(&held));
            assert!(target.disk.files().keys().all(|name| !name.ends_with(".restoring")));
        }
        struck
    });
}

#[test]
fn killed_restores_do_not_pile_up_beside_the_store_that_they_would_replace() {
    let (mut machine, db) = Machine::with_store(0);
    machine.work(&db, 40);
    let (place, _) = machine.back_up(&db);
    machine.close(&db);
    let held = machine.history.current().clone();
    let own = machine.tables();
    for _ in 0..5 {
        // The disk stops taking calls once the first table is there.
        let disk = machine.disk.clone();
        let how = Restore::default().replace();
        let report = |_| disk.plan(Fault::Crash, 2);
        let options = machine.options.clone();
        backups(&place).restore(machine.storage(), &machine.key, options, how, report).unwrap_err();
        machine.kill();
        assert_eq!(machine.tables(), own + 1);
        assert!(machine.is_whole(&held));
    }
}

#[test]
fn a_crash_in_a_backup_raises_no_alarm_and_the_next_leaves_nothing_of_it() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, first) = machine.back_up(&db);
        let second = machine.history.current().clone();
        place.plan(Fault::Crash, step);
        let is_done = db.back_up(&backups(&place), |_| {}).is_ok();
        let place = place.cut_power();

        let newest = backups(&place).newest().unwrap();
        let target = machine.disk_with(Files::new());
        assert_eq!(
            backups(&place).verify(None, &machine.key, |_| {}).unwrap().number,
            newest.number
        );
        let restored = machine.restore(&place, &target, Restore::default()).unwrap();
        assert!(machine.holds(&restored, if newest.number == 2 { &second } else { &first }));
        assert!(newest.number == 2 || !is_done);

        // No table of the killed backup is of use to the next.
        db.rekey(|_| {}).unwrap();
        db.back_up(&backups(&place), |_| {}).unwrap();
        let files = place.files();
        let pruned = backups(&place).prune_with(None, None).unwrap();
        assert!(
            pruned.unfinished.is_empty() && pruned.damaged.is_empty() && place.files() == files
        );
        !is_done
    });
}

#[test]
fn a_catalog_that_is_cut_is_named_as_skipped_and_one_that_is_changed_is_tampering() {
    let (mut machine, db) = Machine::with_store(0);
    let (place, _) = machine.back_up(&db);
    db.back_up(&backups(&place), |_| {}).unwrap();
    let files = place.files();
    let heartbeat = db.heartbeat().unwrap();
    let mut edited = |edit: &dyn Fn(&mut Vec<u8>)| {
        let mut files = files.clone();
        edit(files.get_mut("000002.backup").unwrap());
        (machine.disk_with(files), machine.disk_with(Files::new()), machine.copy(Files::new()))
    };
    for at in 0..files["000002.backup"].len() {
        let (place, target, Machine { key, options, .. }) = edited(&|bytes| bytes.truncate(at));
        let place = backups(&place);
        let options = options.expect(heartbeat.clone());
        let newest = place.newest().unwrap();
        assert_eq!((newest.number, newest.skipped), (1, vec![2]));
        assert_eq!(place.verify(Some(2), &key, |_| {}).unwrap_err().kind(), ErrorKind::Unfinished);
        let restored = place.restore(Arc::new(target), &key, options, Restore::default(), |_| {});
        assert_eq!(restored.unwrap_err().kind(), ErrorKind::RolledBack);

        let (place, ..) = edited(&|bytes| bytes[at] = if bytes[at] == 1 { 2 } else { 1 });
        let verified = backups(&place).verify(None, &key, |_| {});
        assert_eq!(verified.unwrap_err().kind(), ErrorKind::Tampered, "{at}");
    }
}
