//! Each way in which an open can fail has its own error, and changes no file.

use std::fs;

use lsm::{Compression, Db, ErrorKind, RootKey, Suite};

use crate::support::{Dir, flip, key, kind, tiny};

fn closed_store() -> Dir {
    let dir = Dir::new();
    dir.create(tiny()).put("k", "v").unwrap();
    dir
}

fn refusal(dir: &Dir, open: impl FnOnce() -> lsm::Result<Db>) -> ErrorKind {
    let before = dir.files();
    let kind = open().unwrap_err().kind();
    assert_eq!(dir.files(), before);
    kind
}

#[test]
fn wrong_key_newer_format_foreign_directory_and_damage_differ() {
    let dir = closed_store();
    let other_key = RootKey::from_bytes([8; 32]);
    assert_eq!(refusal(&dir, || Db::open(dir.path(), &other_key, tiny())), ErrorKind::WrongKey);
    assert_eq!(
        refusal(&dir, || Db::create(dir.path(), &other_key, tiny())),
        ErrorKind::AlreadyExists
    );

    let manifest = dir.file("manifest");
    flip(&manifest, 9);
    assert_eq!(refusal(&dir, || dir.open(tiny())), ErrorKind::Tampered);
    let mut bytes = fs::read(&manifest).unwrap();
    let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[..116]);
    bytes[116..124].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&manifest, bytes).unwrap();
    assert_eq!(refusal(&dir, || dir.open(tiny())), ErrorKind::NewerFormat);
    fs::remove_file(&manifest).unwrap();
    assert_eq!(refusal(&dir, || dir.open(tiny())), ErrorKind::Tampered);

    let foreign = Dir::new();
    assert_eq!(refusal(&foreign, || foreign.open(tiny())), ErrorKind::NotAStore);
    assert_eq!(
        kind(Db::open(foreign.path().join("no"), &key(), tiny())),
        Some(ErrorKind::NotAStore)
    );
    fs::write(foreign.path().join("000012.sst"), "other").unwrap();
    assert_eq!(refusal(&foreign, || foreign.open(tiny())), ErrorKind::NotAStore);
    assert_eq!(
        refusal(&foreign, || Db::create(foreign.path(), &key(), tiny())),
        ErrorKind::InvalidInput
    );
}

#[test]
fn a_live_store_is_in_use() {
    let dir = closed_store();
    let _db = dir.open(tiny()).unwrap();
    assert_eq!(refusal(&dir, || dir.open(tiny())), ErrorKind::InUse);
    assert_eq!(refusal(&dir, || dir.open(tiny().read_only(true))), ErrorKind::InUse);
}

#[test]
fn readers_share_a_killed_store_and_change_no_file() {
    let dir = closed_store();
    let db = dir.open(tiny()).unwrap();
    db.delete_range(..).unwrap();
    let killed = dir.copy();
    let before = killed.files();
    for reader in [(); 2].map(|()| killed.open(tiny().read_only(true)).unwrap()) {
        assert_eq!(reader.iter().count(), 0);
        assert_eq!(reader.heartbeat().unwrap(), db.heartbeat().unwrap());
        assert_eq!(kind(reader.put("k", "v")), Some(ErrorKind::ReadOnly));
    }
    assert_eq!(killed.files(), before);
    assert_eq!(killed.open(tiny()).unwrap().iter().count(), 0);
}

#[test]
fn a_store_remembers_its_suite_and_compression() {
    let dir = Dir::new();
    dir.create(tiny().suite(Suite::Tweezer).compression(Compression::Lz4));
    let stats = dir.open(tiny()).unwrap().stats();
    assert_eq!((stats.suite, stats.compression), (Suite::Tweezer, Compression::Lz4));
}

#[test]
fn a_creation_that_failed_halfway_can_be_tried_again() {
    let dir = Dir::new();
    let options = tiny().host_memory(dir.path().join("no/such/file"), 1 << 20);
    assert_eq!(kind(Db::create(dir.path(), &key(), options)), Some(ErrorKind::Io));
    assert_eq!(dir.create(tiny().suite(Suite::Tweezer)).stats().suite, Suite::Tweezer);
}

#[test]
fn a_reserve_takes_its_room_even_after_a_copy_has_made_holes_of_it() {
    use std::os::unix::fs::MetadataExt;

    let dir = Dir::new();
    let reserve = || {
        let paths = std::fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_none())
    };
    let room = || reserve().map(|path| path.metadata().unwrap().blocks() * 512).sum::<u64>();
    dir.create(lsm::Options::default()).put("k", "v").unwrap();
    let before = room();
    for path in reserve() {
        let len = path.metadata().unwrap().len();
        std::fs::File::create(path).unwrap().set_len(len).unwrap();
    }
    assert!(before > 0 && room() == 0);
    let db = dir.open(lsm::Options::default()).unwrap();
    db.close().unwrap();
    assert_eq!(room(), before);
}
