//! Copies whose epochs have higher numbers than the original's. Only ids tell them apart.

use std::sync::Arc;

use fastrand::Rng;
use lsm::ErrorKind::{Forked, NotAStore, Restored, RolledBack, Tampered, Unfinished};
use lsm::backup::{Backups, Restore};
use lsm::{Db, KeyFile};
use simulator::{Disk, Files, Platform};

use super::site::Site;
use super::{IMMORTAL, Opener, key_with};
use crate::machine::root_key;
use crate::seeds;

fn disk(files: Files) -> Disk {
    Disk::new(Platform::Posix, 0, files)
}

impl Site {
    /// Backs the store up, and then writes to it.
    fn back_up(&self) -> Backups {
        let backups = Backups::new(Arc::new(disk(Files::new())));
        let db = self.open().unwrap();
        db.back_up(&backups, |_| {}).unwrap();
        db.put("k", "newest").unwrap();
        backups
    }

    /// Runs `act` on `disk`, in a process that dies after `calls`. Says whether it died.
    fn crash_on(
        &self,
        disk: &Disk,
        calls: u32,
        act: impl FnOnce(&Opener) -> lsm::Result<Db>,
    ) -> bool {
        let opener = self.world.spawn(disk, calls);
        drop(act(&opener));
        opener.process.is_dead()
    }

    #[track_caller]
    fn refuses(&self, copy: &Disk) {
        for read_only in [true, false] {
            let opener = self.world.spawn(copy, IMMORTAL);
            let opened = opener.open_with(&self.key, |options| options.read_only(read_only));
            let error = opened.expect_err("the witnesses accept a second history");
            assert!(
                matches!(
                    error.kind(),
                    RolledBack | Forked | Restored | NotAStore | Unfinished | Tampered
                ),
                "{error}"
            );
        }
    }
}

#[test]
fn a_fork_from_before_the_enrolment_is_refused_however_often_it_was_opened() {
    seeds::each(40, |seed| {
        let mut rng = Rng::with_seed(seed);
        let plain = KeyFile::from(&root_key());
        let (mut site, _) = Site::with_history(seed, plain.clone());
        let fork = disk(site.disk.files());
        for _ in 0..rng.usize(1..8) {
            let db = site.world.spawn(&fork, IMMORTAL).open(&plain).unwrap();
            if rng.bool() {
                db.put("k", "forked").unwrap();
            }
        }
        site.key = key_with("abc", 0);
        site.opener().open_with(&site.key, |options| options.enroll(None)).unwrap();
        for _ in 0..4 {
            site.refuses(&fork);
            assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"new");
        }
    });
}

/// The owner restores or accepts a loss on copies, again and again, and each attempt may fail.
#[test]
fn once_one_copy_has_been_opened_for_writing_no_other_opens() {
    seeds::each(150, |seed| {
        let mut rng = Rng::with_seed(seed);
        let (site, old) = Site::with_history(seed, key_with("abc", 0));
        let backups = site.back_up();
        let key = &site.key;
        let lost = site.survey().heartbeat.unwrap();
        // A restore begins its epoch above that of any file which it finds.
        let planted = (format!("{:06}-000001.sst", rng.u64(..12)), Vec::new());
        let restored = disk([planted].into());
        let rolled_back = disk(old);
        let copied = disk(site.disk.files());
        for _ in 0..rng.usize(1..6) {
            let calls = rng.u32(..120);
            match rng.usize(..4) {
                0 => site.crash_on(&copied, calls, |opener| opener.open(key)),
                1 => site.crash_on(&rolled_back, calls, |opener| {
                    opener.open_with(key, |options| options.accept_loss(lost.clone()))
                }),
                _ => site.crash_on(&restored, calls, |Opener { process, options }| {
                    let how = Restore::default().accept_loss(lost.clone());
                    backups.restore(Arc::new(process.clone()), key, options.clone(), how, |_| {})
                }),
            };
        }

        let mut disks = vec![site.disk.clone(), restored, rolled_back, copied];
        let opens = |disk: &Disk| site.world.spawn(disk, IMMORTAL).open(key).is_ok();
        let current = disks.remove(disks.iter().position(opens).expect("the store is locked out"));
        for _ in 0..3 {
            disks.iter().for_each(|other| site.refuses(other));
            assert!(opens(&current));
        }
    });
}

#[test]
fn a_restore_that_no_witness_has_heard_of_leaves_nothing_that_opens() {
    for calls in 0.. {
        let (site, _) = Site::with_history(0, key_with("abc", 0));
        let backups = site.back_up();
        let target = disk(Files::new());
        let lost = site.survey().heartbeat.unwrap();
        site.crash_on(&target, calls, |Opener { process, options }| {
            let how = Restore::default().accept_loss(lost.clone());
            backups.restore(Arc::new(process.clone()), &site.key, options.clone(), how, |_| {})
        });
        if site.survey().heartbeat != Some(lost) {
            return assert!(calls > 30);
        }
        site.refuses(&target);
    }
}

#[test]
fn a_loss_that_only_the_last_witness_has_heard_of_locks_no_one_out() {
    for calls in 0.. {
        let (site, old) = Site::with_history(0, key_with("abc", 0));
        let lost = site.survey().heartbeat.unwrap();
        site.disk.replace(old);
        let opener = site.world.spawn(&site.disk, calls);
        site.world.network.hang_on_heartbeats(&["a", "b"]);
        drop(opener.open_with(&site.key, |options| options.accept_loss(lost.clone())));
        site.world.network.hang_on_heartbeats(&[]);
        if site.survey().heartbeat != Some(lost) {
            assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"old");
            return;
        }
    }
}

/// The epoch that the witnesses know has no commit, so it stays in the lineage only because they
/// name it.
#[test]
fn the_newest_manifest_passes_after_any_number_of_opens_that_did_not_publish() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    site.open().unwrap();
    site.world.network.hang_on_heartbeats(&["a", "b", "c"]);
    (0..10).for_each(|_| drop(site.open().unwrap_err()));
    site.world.network.hang_on_heartbeats(&[]);
    let mut files = site.disk.files();
    let newest = files.keys().rfind(|name| name.ends_with(".manifest")).unwrap().clone();
    files.retain(|name, _| !name.ends_with(".manifest") || *name == newest);
    site.disk.replace(files);
    assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"new");
}
