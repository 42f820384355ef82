//! What the owner does with the files and registers that a key rotation leaves on its way.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lsm::ErrorKind::{InvalidInput, NoQuorum, RolledBack, WrongKey};
use lsm::backup::{Backups, Restore};
use lsm::witness::{Survey, Witness};
use lsm::{Db, Heartbeat, KeyFile};
use simulator::{Disk, Files, Platform};

use super::site::{Site, sweep_process_calls};
use super::{IMMORTAL, Opener, key_with};
use crate::machine::root_key;

const ALL: [&str; 3] = ["a", "b", "c"];

/// A store with one backup, whose key is rotated from `site.key` to `new`.
struct Rotation {
    site: Site,
    new: KeyFile,
    backups: Backups,
}

fn disk(files: Files) -> Disk {
    Disk::new(Platform::Posix, 0, files)
}

fn write_stable(db: &Db, value: &str) -> lsm::Result<()> {
    db.wait_stable(db.put("k", value)?)
}

fn value(db: &Db) -> Vec<u8> {
    db.get("k").unwrap().unwrap()
}

impl Rotation {
    fn new(seed: u64) -> Self {
        let (site, _) = Site::with_history(seed, key_with("abc", 0));
        let backups = Backups::new(Arc::new(disk(Files::new())));
        site.open().unwrap().back_up(&backups, |_| {}).unwrap();
        Self { new: KeyFile::generate().unwrap().moving_from(&site.key), site, backups }
    }

    /// Rotates in a process that dies after `calls`. Says whether it died.
    fn crash(&mut self, calls: u32) -> bool {
        let old = self.site.key.clone();
        let new = &self.new;
        self.site.crash_in(calls, |opener| {
            let db = opener.open(&old)?;
            db.rotate_key(new).map(|()| db)
        })
    }

    /// The MANIFEST is under the new key, and no witness has heard that the old register is retired.
    fn killed_before_retiring() -> Self {
        static CALLS: OnceLock<u32> = OnceLock::new();
        let attempt = |calls| {
            let mut it = Self::new(0);
            assert!(it.crash(calls));
            let opens = it.site.opener().open_with(&it.new, |it| it.read_only(true)).is_ok();
            opens.then_some(it)
        };
        let first = CALLS.get_or_init(|| (0..).find(|&calls| attempt(calls).is_some()).unwrap());
        let it = (*first..).find_map(attempt).unwrap();
        assert!(!it.site.survey().retired);
        it
    }

    fn survey(&self, key: &KeyFile) -> Survey {
        lsm::witness::survey(key.witnesses().unwrap(), &self.site.opener().options).unwrap()
    }

    fn on(&self, disk: &Disk) -> Opener {
        self.site.world.spawn(disk, IMMORTAL)
    }

    fn restore(&self, target: &Disk, key: &KeyFile, backup_key: &KeyFile) -> lsm::Result<Db> {
        let lost = self.survey(key).heartbeat.unwrap();
        let how = Restore::default().backup_key(backup_key).accept_loss(lost);
        let Opener { process, options } = self.on(target);
        self.backups.restore(Arc::new(process), key, options, how, |_| {})
    }

    fn witness(&self, url: &str) -> Box<dyn Witness> {
        self.site.world.network.connector(&self.site.opener().process)(&url.parse().unwrap())
            .unwrap()
    }

    fn records(&self, key: &KeyFile) -> [Vec<u8>; 3] {
        let register = key.witnesses().unwrap().register();
        ALL.map(|url| self.witness(url).read(&register, Duration::MAX).unwrap().unwrap())
    }

    /// Puts earlier records back at the first witnesses.
    fn put_back(&self, key: &KeyFile, records: &[Vec<u8>]) {
        let register = key.witnesses().unwrap().register();
        for ((url, held), record) in ALL.into_iter().zip(self.records(key)).zip(records) {
            let mut witness = self.witness(url);
            witness.compare_and_swap(&register, Some(&held), record, Duration::MAX).unwrap();
        }
    }

    /// The old key goes on in a copy, so its register gets ahead of the files.
    fn go_on_elsewhere(&self) -> (Db, Heartbeat) {
        let db = self.on(&disk(self.site.disk.files())).open(&self.site.key).unwrap();
        write_stable(&db, "lost").unwrap();
        (db, self.site.survey().heartbeat.unwrap())
    }
}

/// Repeats a rotation on a stale copy. Some witnesses show the record that the first attempt left.
/// If two do, only the rotation's claim reveals that the new register is live.
fn rotate_a_stale_copy_again(witnesses_with_leftover: usize) {
    let it = Rotation::killed_before_retiring();
    let old = &it.site.key;
    let new = &it.new;
    let before = it.site.disk.files();
    let unretired = it.records(old);
    let leftover = it.records(new);
    write_stable(&it.site.opener().open(new).unwrap(), "true").unwrap();

    it.put_back(old, &unretired);
    it.put_back(new, &leftover[..witnesses_with_leftover]);
    let stale = disk(before);
    let live = it.survey(new).heartbeat;
    (0..3).for_each(|_| write_stable(&it.on(&stale).open(old).unwrap(), "forged").unwrap());
    let refusal = it.on(&stale).open(old).unwrap().rotate_key(new).unwrap_err();
    assert!(refusal.to_string().contains("in use"), "{refusal}");
    assert_eq!(it.survey(new).heartbeat, live);
    assert!(it.on(&stale).open(new).is_err());
    assert_eq!(value(&it.site.opener().open(new).unwrap()), b"true");
}

#[test]
fn a_repeated_rotation_does_not_overwrite_a_live_register() {
    rotate_a_stale_copy_again(0);
}

#[test]
fn a_repeated_rotation_heeds_what_only_its_claim_shows() {
    rotate_a_stale_copy_again(2);
}

#[test]
fn a_restore_after_a_crash_in_a_rotation_leaves_one_store() {
    sweep_process_calls(|seed, calls| {
        let mut it = Rotation::new(seed);
        let died = it.crash(calls);
        let old = &it.site.key;
        let new = &it.new;
        let target = disk(Files::new());
        if it.survey(new).heartbeat.is_none() {
            return died;
        }
        let restored = it.restore(&target, new, old).unwrap_or_else(|refusal| {
            assert!(refusal.to_string().contains("restore with the old key file"), "{refusal}");
            assert!(target.files().is_empty());
            it.restore(&target, old, old).unwrap()
        });
        // The first witness may be the only one at which the rotation retired the old register.
        for down in [&["a"][..], &[]] {
            it.site.world.network.cut_off(down);
            for key in [old, new] {
                assert!(it.on(&disk(it.site.disk.files())).open(key).is_err(), "two stores go on");
            }
        }
        write_stable(&restored, "restored").unwrap();
        died
    });
}

#[test]
fn the_old_register_cannot_block_a_restore_for_good() {
    let mut it = Rotation::new(0);
    let unretired = it.records(&it.site.key);
    it.crash(IMMORTAL);
    let old = &it.site.key;
    let new = &it.new;
    let target = disk(Files::new());
    let refusal = || it.restore(&target, new, old).err().unwrap();
    it.put_back(old, &unretired);
    let in_use = refusal();
    it.site.world.network.overwrite(&old.witnesses().unwrap().register(), b"anything");
    for (refusal, kind) in [(in_use, InvalidInput), (refusal(), NoQuorum)] {
        assert!(refusal.kind() == kind && refusal.to_string().contains("without its"), "{refusal}");
    }
    let is_kept =
        |line: &&str| !["register", "liars", "witness"].iter().any(|it| line.starts_with(it));
    let bare = old.to_text().lines().filter(is_kept).collect::<Vec<_>>().join("\n");
    assert_eq!(value(&it.restore(&target, new, &KeyFile::parse(&bare).unwrap()).unwrap()), b"new");
}

#[test]
fn a_restore_heeds_the_rotation_of_the_store_that_it_replaces() {
    let it = Rotation::killed_before_retiring();
    let bare = KeyFile::from(&root_key());
    let before = it.site.disk.files();
    let refusal = it.restore(&it.site.disk, &it.new, &bare).err().unwrap();
    assert!(refusal.to_string().contains("restore with the old key file"), "{refusal}");
    assert!(it.site.disk.files() == before);
    assert_eq!(value(&it.restore(&it.site.disk, &it.site.key, &bare).unwrap()), b"new");
}

#[test]
fn a_store_is_not_backed_up_until_its_rotation_has_finished() {
    let it = Rotation::killed_before_retiring();
    let back_up = |read_only| {
        let db = it.site.opener().open_with(&it.new, |it| it.read_only(read_only)).unwrap();
        db.back_up(&it.backups, |_| {})
    };
    let refusal = back_up(true).unwrap_err();
    assert!(refusal.to_string().contains("rotation did not finish"), "{refusal}");
    assert_eq!(back_up(false).unwrap().number, 2);
}

#[test]
fn a_loss_at_the_old_register_is_accepted_by_its_heartbeat() {
    let it = Rotation::killed_before_retiring();
    let (other, lost) = it.go_on_elsewhere();
    let before = it.site.disk.files();
    let open = || it.site.opener().open(&it.new);
    let accept = |lost| it.site.opener().open_with(&it.new, |it| it.accept_loss(lost));
    assert_eq!(open().err().unwrap().kind(), RolledBack);
    let refusal = accept(it.survey(&it.new).heartbeat.unwrap()).err().unwrap();
    assert!(refusal.to_string().contains(&lost.to_string()), "{refusal}");
    write_stable(&other, "lost").unwrap();

    let lost = it.site.survey().heartbeat.unwrap();
    accept(lost.clone()).unwrap().close().unwrap();
    assert!(write_stable(&other, "late").is_err());
    assert_eq!(value(&open().unwrap()), b"new");
    it.site.disk.replace(before);
    assert_eq!(accept(lost).err().unwrap().kind(), InvalidInput);
    assert_eq!(it.site.open().err().unwrap().kind(), WrongKey);
}

#[test]
fn a_crash_while_such_a_loss_is_accepted_locks_no_one_out() {
    for calls in 0.. {
        let mut it = Rotation::killed_before_retiring();
        let (_other, lost) = it.go_on_elsewhere();
        let new = it.new.clone();
        let accept = |opener: &Opener| opener.open_with(&new, |it| it.accept_loss(lost.clone()));
        let died = it.site.crash_in(calls, accept);
        let db = it.site.opener().open(&new).or_else(|_| accept(&it.site.opener())).unwrap();
        assert_eq!(value(&db), b"new");
        assert!(db.stats().sequence > lost.sequence() && it.site.survey().retired);
        if !died {
            break;
        }
    }
}

#[test]
fn a_rotation_that_lost_nothing_says_so() {
    let it = Rotation::killed_before_retiring();
    let held = it.site.survey().heartbeat.unwrap();
    let refusal = it.site.opener().open_with(&it.new, |it| it.accept_loss(held)).err().unwrap();
    assert!(refusal.to_string().contains("nothing is lost"), "{refusal}");
    it.site.opener().open(&it.new).unwrap();
}
