//! The interface that a benchmark needs of a store, and its implementation for Sealstone.

use std::path::{Path, PathBuf};
use std::{fs, io};

use lsm::{Batch, Db, Durability};

use crate::Result;

/// A store under test. Reads lend their results, so no engine pays for a copy it does not need.
///
/// The engine's own errors are [`Error::Store`](crate::Error::Store) for Sealstone, and
/// [`Error::Peer`](crate::Error::Peer) for any other.
pub trait Engine: Sync {
    /// Writes a record and hands its log entry to the operating system.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if it refuses the write or cannot log it.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    /// Writes a record and waits until it is on the disk.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if it refuses the write, or cannot log or sync it.
    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()>;
    /// Shows the key's value to `visit`, if there is one.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if the read fails. A missing key is no error.
    fn get(&self, key: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<()>;
    /// Shows up to `limit` keys and values to `visit`, in order, starting at `from`.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if a read fails, by when `visit` may have seen some records.
    fn scan(&self, from: &[u8], limit: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()>;
    /// Writes the MemTable to a table.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if the table cannot be written.
    fn flush(&self) -> Result<()>;
    /// Waits until the engine has no background work left.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if its background work has failed.
    fn settle(&self) -> Result<()>;
    /// Compacts the whole store.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if a table cannot be read or written.
    fn compact(&self) -> Result<()>;
    /// The size of the store's files.
    ///
    /// # Errors
    ///
    /// Fails as [`directory_bytes`] does.
    fn file_bytes(&self) -> Result<u64>;
    /// Checks all stored data. By default a full scan, which checks each block's checksum.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if the data is damaged or cannot be read.
    fn verify(&self) -> Result<()> {
        self.scan(&[], usize::MAX, &mut |_, _| {})
    }
    /// Closes the store cleanly.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if its last writes or syncs fail.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Sealstone as an [`Engine`].
pub struct Sealstone {
    db: Db,
    dir: PathBuf,
    level: Durability,
}

impl Sealstone {
    /// Wraps the open store whose files are in `dir`.
    pub fn new(db: Db, dir: &Path) -> Self {
        Self { db, dir: dir.to_owned(), level: Durability::Synced }
    }

    /// Sets the durability of the writes that a workload syncs. The default is `Synced`.
    #[must_use]
    pub fn syncing_as(self, level: Durability) -> Self {
        Self { level, ..self }
    }
}

impl Engine for Sealstone {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.db.put(key, value)?;
        Ok(())
    }

    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = Batch::new();
        batch.put(key, value);
        self.db.write(batch, self.level)?;
        Ok(())
    }

    fn get(&self, key: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        if let Some(value) = self.db.get(key)? {
            visit(&value);
        }
        Ok(())
    }

    fn scan(&self, from: &[u8], limit: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        for entry in self.db.range(from..).take(limit) {
            let (key, value) = entry?;
            visit(&key, &value);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.wait_for_compaction()?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.db.compact()?)
    }

    fn file_bytes(&self) -> Result<u64> {
        directory_bytes(&self.dir)
    }

    fn verify(&self) -> Result<()> {
        self.db.verify()?;
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(self.db.close()?)
    }
}

/// The total length of the files directly in `dir`.
///
/// # Errors
///
/// Returns [`Error::Io`](crate::Error::Io) if the directory or a file's length cannot be read. A
/// file that is removed meanwhile is skipped.
pub fn directory_bytes(dir: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(dir)? {
        match entry?.metadata() {
            Ok(metadata) => bytes += metadata.len(),
            // An open store deletes obsolete files in the background.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(bytes)
}
