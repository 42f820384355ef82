//! After a rotation, the old key file gives no hold on the store's register.

use lsm::ErrorKind::{InvalidInput, NoQuorum, WrongKey};
use lsm::{Db, KeyFile};
use simulator::{Disk, Files, Platform};

use super::site::{Site, sweep_process_calls};
use super::{IMMORTAL, Opener, key_with};

fn disk(files: Files) -> Disk {
    Disk::new(Platform::Posix, 0, files)
}

fn rotate(opener: &Opener, old: &KeyFile, new: &KeyFile) -> lsm::Result<Db> {
    let db = opener.open(old)?;
    db.rotate_key(new).map(|()| db)
}

fn write_stable(db: &Db) -> lsm::Result<()> {
    db.wait_stable(db.put("k", "newer")?)
}

impl Site {
    /// Tries to take the register over with `key` and a copy of `files`, by accepting a loss and by
    /// a plain open.
    fn take_over(&self, key: &KeyFile, files: &Files) {
        let opener = || self.world.spawn(&disk(files.clone()), IMMORTAL);
        let survey = lsm::witness::survey(key.witnesses().unwrap(), &opener().options).unwrap();
        drop(opener().open_with(key, |options| options.accept_loss(survey.heartbeat.unwrap())));
        drop(opener().open(key));
    }
}

#[test]
fn the_old_key_neither_fences_the_store_nor_locks_it_out() {
    let (mut site, _) = Site::with_history(0, key_with("abc", 0));
    let old = site.key.clone();
    let before = site.disk.files();
    site.key = KeyFile::generate().unwrap().moving_from(&old);
    let db = rotate(&site.opener(), &old, &site.key).unwrap();
    let crashed = site.disk.files();
    site.take_over(&old, &before);
    // Whoever holds the old key file can write anything at all to the register that it names.
    site.world.network.overwrite(&old.witnesses().unwrap().register(), b"anything");

    site.world
        .spawn(&disk(crashed), IMMORTAL)
        .open_with(&site.key, |it| it.read_only(true))
        .unwrap();
    write_stable(&db).unwrap();
    db.close().unwrap();
    assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"newer");
}

#[test]
fn after_a_crash_in_a_rotation_either_key_may_go_on_but_never_both() {
    for prefers_new in [false, true] {
        sweep_process_calls(|seed, calls| {
            let (mut site, _) = Site::with_history(seed, key_with("abc", 0));
            let old = site.key.clone();
            let new = KeyFile::generate().unwrap().moving_from(&old);
            let died = site.crash_in(calls, |opener| rotate(opener, &old, &new));

            let copy = disk(site.disk.files());
            let mut keys = if prefers_new { vec![&new, &old] } else { vec![&old, &new] };
            let opens = |key: &&KeyFile| match site.opener().open(key) {
                Ok(_) => true,
                Err(error) if error.kind() == WrongKey => false,
                Err(error) => panic!("{error}"),
            };
            let winner = keys.remove(keys.iter().position(opens).expect("neither key opens"));
            assert!(site.world.spawn(&copy, IMMORTAL).open(keys[0]).is_err(), "both keys go on");

            if winner.to_text() == old.to_text() {
                rotate(&site.opener(), &old, &new).unwrap();
            }
            site.world.network.overwrite(&old.witnesses().unwrap().register(), b"anything");
            assert_eq!(site.opener().open(&new).unwrap().get("k").unwrap().unwrap(), b"new");
            died
        });
    }
}

#[test]
fn crashes_and_lost_messages_in_a_rotation_and_after_it_lock_no_one_out() {
    crate::seeds::each(400, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut site, _) = Site::with_history(seed, key_with("abc", 0));
        let old = site.key.clone();
        let new = KeyFile::generate().unwrap().moving_from(&old);
        for _ in 0..6 {
            site.world.network.lose([0, 10, 25][rng.usize(..3)]);
            let opener = site.world.spawn(&site.disk, rng.u32(30..200));
            drop(if rng.bool() { rotate(&opener, &old, &new) } else { opener.open(&new) });
            site.disk = site.disk.cut_power();
        }
        site.world.network.lose(0);
        // A delayed request may show only in an open's own claim, so the first open may fail.
        let open =
            |_| rotate(&site.opener(), &old, &new).or_else(|_| site.opener().open(&new)).ok();
        let db = (0..3).find_map(open).expect("the store is locked out");
        assert_eq!(db.get("k").unwrap().unwrap(), b"new");
        write_stable(&db).unwrap();
    });
}

#[test]
fn a_rotation_that_cannot_make_its_register_changes_nothing() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let other = key_with("abc", 0);
    let db = site.open().unwrap();
    let other_store = site.world.spawn(&disk(Files::new()), IMMORTAL).create(&other).unwrap();
    for set in [&other, &key_with("abd", 0)].map(|key| key.witnesses().unwrap().clone()) {
        let unfit = KeyFile::generate().unwrap().with_witnesses(set);
        assert_eq!(db.rotate_key(unfit).unwrap_err().kind(), InvalidInput);
    }
    write_stable(&other_store).unwrap();

    let new = KeyFile::generate().unwrap().moving_from(&site.key);
    site.world.network.cut_off(&["c"]);
    assert_eq!(db.rotate_key(&new).unwrap_err().kind(), NoQuorum);
    write_stable(&db).unwrap();
    site.world.network.cut_off(&[]);
    db.rotate_key(&new).unwrap();
    write_stable(&db).unwrap();
}

#[test]
fn a_rotation_may_keep_the_register_or_go_back_to_an_earlier_key_file() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let kept = KeyFile::generate().unwrap().with_witnesses(site.key.witnesses().unwrap().clone());
    let moved = KeyFile::generate().unwrap().moving_from(&kept);
    let db = site.open().unwrap();
    [&kept, &moved, &site.key].into_iter().for_each(|key| db.rotate_key(key).unwrap());
    db.close().unwrap();
    assert_eq!(site.open().unwrap().get("k").unwrap().unwrap(), b"new");
}

#[test]
fn a_succeeding_key_keeps_the_register() {
    let (site, _) = Site::with_history(0, key_with("abc", 0));
    let old = &site.key;
    let root = KeyFile::generate().unwrap();
    let kept = root.clone().with_witnesses(old.witnesses().unwrap().clone());
    rotate(&site.opener(), old, &kept).unwrap().close().unwrap();
    write_stable(&site.opener().open(&root.succeeding(old)).unwrap()).unwrap();
}
