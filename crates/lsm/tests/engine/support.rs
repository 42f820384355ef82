//! A store in a scratch directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use lsm::{Db, ErrorKind, Options, RootKey};
use tempfile::TempDir;

pub fn key() -> RootKey {
    RootKey::from_bytes([7; 32])
}

/// Sizes at which a few hundred writes fill several levels.
pub fn tiny() -> Options {
    Options::default().memory_budget(8 << 20).memtable_size(2048).table_size(1024).block_size(128)
}

pub fn name(i: usize) -> String {
    format!("key{i:08}")
}

pub fn kind<T>(result: lsm::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub fn entries(db: &Db) -> u64 {
    db.stats().levels.iter().map(|level| level.entries).sum()
}

pub struct Dir(TempDir);

impl Dir {
    /// Makes a scratch directory, in memory where that is possible, since these tests sync a great
    /// deal.
    pub fn new() -> Self {
        Self(TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn create(&self, options: Options) -> Db {
        Db::create(self.path(), &key(), options).unwrap()
    }

    pub fn open(&self, options: Options) -> lsm::Result<Db> {
        Db::open(self.path(), &key(), options)
    }

    /// Reads every file but those of the reserve. An open store removes obsolete files in the
    /// background, so a file that is listed may be gone when it is read.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.path()).unwrap().map(|entry| entry.unwrap().path());
        let read = |path: PathBuf| match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Some((path, bytes.unwrap())),
        };
        paths.filter(|path| path.extension().is_some()).filter_map(read).collect()
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.files().into_keys().find(|path| path.extension().unwrap() == extension).unwrap()
    }

    /// Copies the store's files. For an open, idle store, the copy is what a killed process would
    /// leave.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        for (path, bytes) in self.files() {
            fs::write(copy.path().join(path.file_name().unwrap()), bytes).unwrap();
        }
        copy
    }
}

pub fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}
