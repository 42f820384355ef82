//! Pruning a place for backups that is full, or that a backup is using.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lsm::ErrorKind;
use lsm::backup::Backups;
use lsm::storage::Storage;
use simulator::{Disk, Fault, Files, Platform};

use crate::backups::backups;
use crate::machine::{Machine, sweep_disk_calls};
use crate::watched::watch;

fn watched(
    disk: &Disk,
    before: impl Fn(&str, &str) -> io::Result<()> + Send + Sync + 'static,
) -> Backups {
    Backups::new(watch(disk, before))
}

/// A place that has room for no more files than it has now, and `more`.
fn with_room_for(more: usize, disk: &Disk) -> Backups {
    let limit = disk.files().len() + more;
    let seen = disk.clone();
    watched(disk, move |call, _| match call {
        "create" if seen.files().len() >= limit => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    })
}

/// A store, and a place with three backups that share no table with it or with each other.
fn three_backups(seed: u64) -> (Machine, lsm::Db, Disk) {
    let (mut machine, db) = Machine::with_store(seed);
    machine.work(&db, 40);
    let place = machine.disk_with(Files::new());
    for _ in 0..4 {
        db.rekey(|_| {}).unwrap();
        if backups(&place).numbers().unwrap().len() < 3 {
            db.back_up(&backups(&place), |_| {}).unwrap();
        }
    }
    (machine, db, place)
}

fn verify_all(machine: &Machine, place: &Disk) -> Vec<u64> {
    let numbers = backups(place).numbers().unwrap();
    for &number in &numbers {
        backups(place).verify(Some(number), &machine.key, |_| {}).unwrap();
    }
    numbers
}

/// Changes a byte of a table of this backup.
fn damage(place: &Disk, number: u64) {
    let mut files = place.files();
    let catalog = String::from_utf8_lossy(&files[&format!("{number:06}.backup")]).into_owned();
    let table = catalog.lines().nth(1).unwrap().split(' ').next().unwrap();
    files.get_mut(table).unwrap()[70] ^= 1;
    place.replace(files);
}

#[test]
fn a_backup_that_fails_leaves_nothing_behind() {
    sweep_disk_calls(|mut machine, db, step| {
        let (place, _) = machine.back_up(&db);
        // Under Gramine, the power cut may have brought the first backup's mark back.
        backups(&place).prune(1).unwrap();
        let before = place.files();
        place.plan(Fault::Full, step);
        let is_done = db.back_up(&backups(&place), |_| {}).is_ok();
        let has_catalog = verify_all(&machine, &place).len() == 2;
        assert!(has_catalog || !is_done && place.files() == before);
        !is_done
    });
}

#[test]
fn a_place_that_takes_no_write_is_pruned() {
    let (machine, _db, place) = three_backups(0);
    let mut files = place.files();
    files.insert(format!("{}.table", "ab".repeat(16)), vec![1]);
    files.insert("000004.backup".into(), Vec::new());
    files.insert("notes".into(), vec![1]);
    place.replace(files);
    place.plan(Fault::Full, 0);
    let pruned = backups(&place).prune_with(None, None).unwrap();
    assert_eq!((pruned.kept, pruned.unfinished, pruned.tables), (vec![1, 2, 3], vec![4], 1));
    let pruned = backups(&place).prune_with(Some(1), Some(&machine.key)).unwrap();
    assert_eq!((pruned.removed, pruned.verified), (vec![1, 2], Some(3)));
    assert_eq!(verify_all(&machine, &place), [3]);
    assert!(place.files().contains_key("notes"));
}

#[test]
fn a_backup_makes_room_of_just_the_backups_that_it_would_remove() {
    for (keep, left) in [(1, &[4][..]), (2, &[3, 4]), (4, &[1, 2, 3])] {
        for room in 0..2 {
            let (machine, db, place) = three_backups(0);
            let added = db.back_up(&with_room_for(room, &place).keeping(keep), |_| {});
            assert_eq!(added.is_ok(), left.contains(&4), "{added:?}");
            assert_eq!(verify_all(&machine, &place), left);
        }
    }
}

#[test]
fn the_last_good_backup_never_goes() {
    let (machine, db, place) = three_backups(0);
    damage(&place, 3);
    let never_room = watched(&place, |call, _| match call {
        "create" => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let error = db.back_up(&never_room.keeping(1), |_| {}).unwrap_err();
    assert_eq!(error.io_kind(), Some(io::ErrorKind::StorageFull));
    let pruned = backups(&place).prune_with(Some(1), Some(&machine.key)).unwrap();
    assert_eq!((pruned.kept, pruned.damaged), (vec![2, 3], vec![3]));
    backups(&place).verify(Some(2), &machine.key, |_| {}).unwrap();
}

#[test]
fn a_pruning_at_any_call_of_a_backup_spoils_no_backup() {
    for step in 0.. {
        let (machine, db, place) = three_backups(2);
        assert_eq!(machine.platform, Platform::Gramine);
        let calls = Arc::new(AtomicU64::new(0));
        let disk = place.clone();
        let counted = calls.clone();
        let to = watched(&place, move |_, _| {
            if counted.fetch_add(1, Relaxed) == step {
                backups(&disk).prune(1).unwrap();
            }
            Ok(())
        });
        let added = db.back_up(&to, |_| {}).unwrap();
        assert!(verify_all(&machine, &place).contains(&added.number), "{step}");
        if calls.load(Relaxed) <= step {
            break;
        }
    }
}

#[test]
fn a_pruning_stops_for_a_backup_that_has_begun_meanwhile() {
    for step in 0.. {
        let (machine, db, place) = three_backups(2);
        // The store's tables are there already, and no catalog lists them.
        db.back_up(&backups(&place), |_| {}).unwrap();
        place.remove("000004.backup").unwrap();
        let calls = Arc::new(AtomicU64::new(0));
        let disk = place.clone();
        let counted = calls.clone();
        // Without a lock, nothing can stop the removal of a table that is already on its way.
        let pruning = watched(&place, move |_, file| {
            if !file.ends_with(".table") && counted.fetch_add(1, Relaxed) == step {
                db.back_up(&backups(&disk), |_| {}).unwrap();
            }
            Ok(())
        });
        assert!(pruning.prune(1).err().is_none_or(|error| error.kind() == ErrorKind::InUse));
        let has_begun = calls.load(Relaxed) > step;
        assert_eq!(verify_all(&machine, &place).contains(&4), has_begun);
        if !has_begun {
            break;
        }
    }
}

#[test]
fn a_key_that_opens_no_backup_removes_none() {
    let (machine, db, place) = three_backups(0);
    let other = lsm::KeyFile::generate().unwrap();
    let refusal = backups(&place).prune_with(Some(1), Some(&other)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::WrongKey);
    db.rotate_key(&other).unwrap();
    assert!(db.back_up(&with_room_for(0, &place).keeping(1), |_| {}).is_err());
    assert_eq!(verify_all(&machine, &place), [1, 2, 3]);

    db.back_up(&backups(&place), |_| {}).unwrap();
    damage(&place, 4);
    let pruned = backups(&place).prune_with(Some(1), Some(&other)).unwrap();
    assert_eq!((pruned.kept, pruned.damaged), (vec![1, 2, 3, 4], vec![4]));
}

#[test]
fn a_backup_leaves_the_sign_that_a_finished_catalog_was_cut() {
    let (_machine, db, place) = three_backups(0);
    let mut files = place.files();
    files.get_mut("000003.backup").unwrap().pop();
    place.replace(files.clone());
    db.back_up(&backups(&place).keeping(9), |_| {}).unwrap();
    assert!(files.keys().all(|name| place.files().contains_key(name)));
    assert_eq!(backups(&place).prune_with(None, None).unwrap().unfinished, [3]);
}

#[test]
fn a_backup_that_another_overtakes_at_any_call_has_a_number_of_its_own() {
    for step in 0.. {
        let (machine, db, place) = three_backups(2);
        let calls = Arc::new(AtomicU64::new(0));
        let disk = place.clone();
        let db = Arc::new(db);
        let counted = calls.clone();
        let other = db.clone();
        let to = watched(&place, move |_, _| {
            if counted.fetch_add(1, Relaxed) == step {
                other.back_up(&backups(&disk), |_| {}).unwrap();
            }
            Ok(())
        });
        let added = db.back_up(&to, |_| {}).unwrap();
        if calls.load(Relaxed) <= step {
            break;
        }
        let numbers = verify_all(&machine, &place);
        assert!(numbers.len() >= 5 && numbers.contains(&added.number), "{step}: {numbers:?}");
    }
}
