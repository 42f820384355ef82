//! A member takes another's snapshot, over any old directory, and ends with all of it or none.

mod faults;
mod flag;
mod hostile;
mod transfers;

use std::sync::Arc;

use lsm::backup::Export;
use lsm::{Db, ErrorKind, Heartbeat, Import, KeyFile, Options};
use simulator::{Disk, Files, MARKER, Platform};

use crate::audit;
use crate::machine::root_key;

const CHUNK: usize = 500;
const RAFT_LOG: &str = "000001.raft";

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// What the directory holds when the import begins.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Old {
    Nothing,
    /// A member's store that stays open, and is written to, until the switch.
    Open,
    Unflagged,
    /// A copy of the source that has gone on by itself, through more epochs.
    Fork,
    NoManifest,
    DamagedManifest,
    InventedNames,
}

const OLD: [Old; 7] = [
    Old::Nothing,
    Old::Open,
    Old::Unflagged,
    Old::Fork,
    Old::NoManifest,
    Old::DamagedManifest,
    Old::InventedNames,
];

/// The member that gives the snapshot.
struct Source {
    seed: u64,
    db: Db,
    /// Its files and its heartbeat from before it became a member.
    early_files: Files,
    early_heartbeat: Heartbeat,
}

fn key() -> KeyFile {
    KeyFile::from(&root_key())
}

fn options() -> Options {
    let options = Options::default().manual_background().memory_budget(8 << 20);
    options.memtable_size(16 << 10).separate_values(crate::seeds::apart_from(0))
}

fn open(disk: &Disk) -> lsm::Result<Db> {
    Db::open_in(Arc::new(disk.clone()), key(), options().member())
}

fn import_into(disk: &Disk) -> Import {
    Import::new(Arc::new(disk.clone()), &key())
}

/// Writes a table of keys that start with `prefix`.
fn add_table(db: &Db, prefix: &str) {
    (0..12).for_each(|at| _ = db.put(format!("data/{prefix}{at}"), MARKER.repeat(5)).unwrap());
    db.flush().unwrap();
}

fn entries(db: &Db) -> Entries {
    db.prefix("data/").map(Result::unwrap).collect()
}

/// What the next process finds, which must leave no file that its store does not need.
fn reopen(disk: &Disk) -> Result<Entries, ErrorKind> {
    let db = open(disk).map_err(|error| audit::error(&error))?;
    assert_tidy(disk, &db);
    Ok(entries(&db))
}

fn assert_tidy(disk: &Disk, db: &Db) {
    let files = disk.files();
    assert_eq!(files[RAFT_LOG], b"entries");
    assert_eq!(files.len() as u64, db.verify().unwrap().files + 1, "{:?}", files.keys());
}

fn tables(disk: &Disk) -> Vec<String> {
    disk.files().into_keys().filter(|name| name.ends_with(".sst")).collect()
}

/// Sends the wanted piece, if there is one.
fn send(import: &mut Import, export: &Export) -> lsm::Result<bool> {
    let Some((file, offset)) = import.wanted() else { return Ok(false) };
    let mut bytes = export.read(&file, offset).unwrap();
    bytes.truncate(CHUNK);
    import.write(&file, offset, &bytes).map(|()| true)
}

fn send_all(import: &mut Import, export: &Export) {
    while send(import, export).unwrap() {}
}

/// Imports `export`. The `old` store works beside that, whatever fails, and then closes.
fn run(import: &mut Import, export: &Export, old: &mut Option<Db>) -> lsm::Result<Db> {
    import.offer(export.catalog())?;
    let mut is_first = true;
    while send(import, export)? {
        if let Some(old) = old.as_ref().filter(|_| std::mem::take(&mut is_first)) {
            let _ = old.put("busy", "").and_then(|_| old.compact());
        }
    }
    *old = None;
    import.switch(options())
}

impl Source {
    fn new(seed: u64) -> Self {
        let disk = Disk::new(Platform::Posix, seed, Files::new());
        let db = Db::create_in(Arc::new(disk.clone()), key(), options()).unwrap();
        ["a", "b", "c"].into_iter().for_each(|prefix| add_table(&db, prefix));
        let early_heartbeat = db.heartbeat().unwrap();
        db.close().unwrap();
        let early_files = disk.files();
        let db = open(&disk).unwrap();
        db.become_member().unwrap();
        Self { seed, db, early_files, early_heartbeat }
    }

    fn disk(&self, mut files: Files, seed: u64) -> Disk {
        files.insert(RAFT_LOG.into(), b"entries".into());
        Disk::new(self.platform(), seed, files)
    }

    fn platform(&self) -> Platform {
        [Platform::Posix, Platform::Gramine][self.seed as usize % 2]
    }

    fn old_files(&self, old: Old) -> Files {
        let disk = self.disk(self.early_files.clone(), 0);
        for epoch in 0..if old == Old::Fork { 5 } else { 1 } {
            let db = open(&disk).unwrap();
            if old != Old::Unflagged {
                db.become_member().unwrap();
            }
            db.put("data/old", [epoch]).unwrap();
        }
        let mut files = disk.files();
        let manifest = files.keys().find(|name| name.ends_with(".manifest")).unwrap().clone();
        match old {
            Old::Nothing => files.clear(),
            Old::NoManifest => drop(files.remove(&manifest)),
            Old::DamagedManifest => files.get_mut(&manifest).unwrap()[200] ^= 1,
            Old::InventedNames => {
                for epoch in [77, u64::MAX] {
                    for kind in ["manifest", "wal", "sst", "importing"] {
                        files.insert(format!("{epoch:06}-000000.{kind}"), vec![1; 300]);
                    }
                }
                // Gramine may undo any removal, and no store opens beside a log newer than its own.
                if self.platform() == Platform::Gramine {
                    files.remove(&format!("{}-000000.wal", u64::MAX));
                }
            }
            Old::Open | Old::Unflagged | Old::Fork => {}
        }
        files
    }

    fn assert_copied_to(&self, db: &Db) {
        assert_eq!(entries(db), entries(&self.db));
        assert_eq!(db.stats().sequence, self.db.stats().sequence);
        assert!(db.is_member());
        assert_eq!(db.cluster_secret().expose(), self.db.cluster_secret().expose());
        db.check_heartbeat(&self.early_heartbeat).unwrap();
        db.check_heartbeat(&self.db.heartbeat().unwrap()).unwrap();
    }
}
