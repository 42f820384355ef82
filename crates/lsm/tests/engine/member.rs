//! The store of a cluster's member opens only as that.

use std::fs;
use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::storage::LocalStorage;
use lsm::{Batch, Db, Durability, ErrorKind, Import, KeyFile, RootKey};

use crate::support::{Dir, key, kind, tiny};

fn storage(dir: &Dir) -> Arc<LocalStorage> {
    Arc::new(LocalStorage::new(dir.path()).unwrap())
}

fn member() -> (Dir, Db) {
    let dir = Dir::new();
    let db = dir.create(tiny().member());
    db.put("k", "v").unwrap();
    assert!(!db.is_member());
    db.become_member().unwrap();
    assert!(db.is_member());
    (dir, db)
}

#[test]
fn a_members_store_is_refused_untouched_without_the_option() {
    let (dir, db) = member();
    db.become_member().unwrap();
    let killed = dir.copy();
    db.close().unwrap();
    for dir in [killed, dir] {
        let before = dir.files();
        for read_only in [false, true] {
            let refused = dir.open(tiny().read_only(read_only)).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::InvalidInput);
            assert!(refused.to_string().contains("belongs to a cluster's member"), "{refused}");
        }
        assert!(dir.files() == before);
        let db = dir.open(tiny().member()).unwrap();
        assert!(db.is_member() && db.get("k").unwrap().is_some());
    }
}

#[test]
fn a_read_only_store_cannot_become_a_member() {
    let dir = Dir::new();
    dir.create(tiny()).close().unwrap();
    let db = dir.open(tiny().read_only(true)).unwrap();
    assert_eq!(kind(db.become_member()), Some(ErrorKind::ReadOnly));
}

#[test]
fn the_flag_cannot_be_cut_off_a_store_that_shows_later_writes() {
    let dir = Dir::new();
    let db = dir.create(tiny());
    let before = dir.files();
    db.become_member().unwrap();
    db.put("k", "v").and_then(|_| db.sync()).unwrap();
    let copy = dir.copy();
    let cut = copy.file("manifest");
    for (path, bytes) in before {
        let path = copy.path().join(path.file_name().unwrap());
        if path == cut || !path.exists() {
            fs::write(path, bytes).unwrap();
        }
    }
    assert_eq!(kind(copy.open(tiny())), Some(ErrorKind::Tampered));
}

#[test]
fn a_restore_gives_an_ordinary_store_that_is_past_the_log_position() {
    let (_dir, db) = member();
    // No clock takes a sequence number this far.
    let position = 3 << 60;
    for position in [7, position] {
        db.committer(Durability::Buffered, Some(position)).write(Batch::new()).unwrap();
        db.flush().unwrap();
    }
    let place = Dir::new();
    let backups = Backups::new(storage(&place));
    db.back_up(&backups, |_| {}).unwrap();
    for restore in [Restore::default(), Restore::default().as_new_store()] {
        let dir = Dir::new();
        backups.restore(storage(&dir), &key(), tiny(), restore, |_| {}).unwrap();
        let db = dir.open(tiny()).unwrap();
        assert!(!db.is_member() && db.get("k").unwrap().is_some());
        assert!(db.stats().restored_at > position && db.stats().sequence > position);
    }
}

#[test]
fn a_members_store_is_neither_restored_over_nor_salvaged() {
    let (dir, db) = member();
    let place = Dir::new();
    let backups = Backups::new(storage(&place));
    db.back_up(&backups, |_| {}).and_then(|_| db.close()).unwrap();
    let before = dir.files();
    let over = backups.restore(storage(&dir), &key(), tiny(), Restore::default().replace(), |_| {});
    let salvage = lsm::salvage::assess(storage(&dir), &key(), tiny(), |_| {});
    assert_eq!([kind(over), kind(salvage)], [Some(ErrorKind::InvalidInput); 2]);
    assert!(dir.files() == before);
}

#[test]
fn the_flag_and_the_clusters_secret_survive_a_key_rotation() {
    let (dir, db) = member();
    let secret = db.cluster_secret();
    assert_ne!(secret.expose(), member().1.cluster_secret().expose());
    let next = RootKey::from_bytes([8; 32]);
    db.rotate_key(&next).and_then(|()| db.close()).unwrap();
    let db = Db::open(dir.path(), &next, tiny().member()).unwrap();
    assert!(db.is_member());
    assert_eq!(db.cluster_secret().expose(), secret.expose());
}

#[test]
fn an_import_replaces_a_store_on_real_files_from_another_thread() {
    let (_source_dir, source) = member();
    source.put("k", "newer").unwrap();
    let export = source.export().unwrap();
    let (dir, old) = member();
    let mut import = Import::new(storage(&dir), &KeyFile::from(&key()));
    import.offer(export.catalog()).unwrap();
    while let Some((file, offset)) = import.wanted() {
        import.write(&file, offset, &export.read(&file, offset).unwrap()).unwrap();
    }
    old.close().unwrap();
    let db = std::thread::spawn(move || import.switch(tiny())).join().unwrap().unwrap();
    assert_eq!(db.get("k").unwrap().unwrap(), b"newer");
    db.put("k", "newest").and_then(|_| db.close()).unwrap();
    assert_eq!(dir.open(tiny().member()).unwrap().get("k").unwrap().unwrap(), b"newest");
}
