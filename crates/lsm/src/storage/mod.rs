//! Where a store's files live.
//!
//! Nothing that a [`Storage`] returns is trusted. Files are written once, front to back, and never
//! renamed. The engine never asks for a file's size.

mod directory;
mod local;
mod name;
mod reserve;
mod trash;

use std::io;

pub(crate) use directory::{Directory, File, Listing};
pub use hashchain::AppendFile;
pub use local::LocalStorage;
pub(crate) use local::OldFile;
pub(crate) use name::{FileKind, FileName, manifest_names};
pub(crate) use reserve::Reserve;
pub(crate) use trash::Trash;

/// A flat set of named files.
///
/// A call that finds no room fails with [`io::ErrorKind::StorageFull`]. A call that fails in an
/// outage of [remote](Self::is_remote) storage does so with [`io::ErrorKind::TimedOut`]. The store
/// recovers from both by itself.
pub trait Storage: Send + Sync {
    /// Keeps other processes out until the result is dropped; a `shared` lock admits other shared
    /// ones. Fails with [`io::ErrorKind::WouldBlock`] if the lock is taken. This is a courtesy:
    /// storage that cannot lock may always succeed.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if the lock is taken, and `NotFound` if the storage does not exist.
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>>;

    /// The names of all files.
    ///
    /// # Errors
    ///
    /// `NotFound` if the storage does not exist. A listing that cannot be completed is an error
    /// too.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Creates a file. Fails if the name is taken.
    ///
    /// # Errors
    ///
    /// `AlreadyExists` if the name is taken, and `StorageFull` if there is no room.
    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>>;

    /// Opens a file for reading.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such file. Storage that opens lazily may report that from the
    /// first read instead.
    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>>;

    /// Removes a file.
    ///
    /// # Errors
    ///
    /// Fails if the file may still be there. `NotFound` counts as success.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes all creations and removals so far durable.
    ///
    /// # Errors
    ///
    /// Fails if a creation or a removal may not be durable, with `StorageFull` if that is for lack
    /// of room.
    fn sync_names(&self) -> io::Result<()>;

    /// What errors call this storage.
    fn label(&self) -> String {
        "the storage".into()
    }

    /// Whether each sync makes an object, and moving bytes is expensive. The engine then keeps logs
    /// short, syncs them when it is idle, and compacts later.
    fn is_remote(&self) -> bool {
        false
    }

    /// Makes a file `len` bytes long and sets its room aside, without writing it. Returns `false`,
    /// and leaves the length as it is, if the storage cannot promise that room.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such file, and `StorageFull` if there is no room.
    fn allocate(&self, _name: &str, _len: u64) -> io::Result<bool> {
        Ok(false)
    }

    /// Drops any local copy of a file, so that the next reads show what is really stored.
    fn uncache(&self, _name: &str) {}
}

/// A file that is open for reading.
pub trait ReadFile: Send + Sync {
    /// Reads into `buffer` from `offset`, and returns how many bytes it read: 0 at the end.
    ///
    /// # Errors
    ///
    /// `NotFound` if the file has been removed, or the cause of a failed read. The end of the file
    /// is not an error.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Makes durable what an earlier process wrote.
    ///
    /// # Errors
    ///
    /// Fails if the file may not be durable. Read-only media may report `ReadOnlyFilesystem` or
    /// `InvalidInput`, which an open ignores.
    fn sync(&self) -> io::Result<()>;

    /// Hints that `len` bytes from `offset` will be read soon. It must not wait for them.
    fn prefetch(&self, _offset: u64, _len: u64) {}
}
