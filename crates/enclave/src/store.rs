//! Turning a process's options into storage and an open store.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lsm::storage::{LocalStorage, Storage};
use lsm::{Db, ErrorKind, KeyFile, Options};

use crate::error::{Error, Result};
use crate::output;

const DEFAULT_HOST_MEMORY: usize = 1 << 30;
const DEFAULT_CACHE: usize = 1 << 30;

/// What the engine may use. Whoever starts the process chooses this, and no field affects safety.
#[derive(Default)]
pub struct Resources {
    /// The engine's trusted memory, in bytes.
    pub memory_budget: Option<usize>,
    /// A scratch file to map, for sealed data that need not be in trusted memory.
    pub host_memory: Option<PathBuf>,
    /// The size of that file, in bytes.
    pub host_memory_size: Option<usize>,
    /// How long to try to reach the witnesses.
    pub witness_timeout: Option<Duration>,
    /// Where to cache what is read from a bucket.
    pub cache_dir: Option<PathBuf>,
    /// The size of that cache, in bytes.
    pub cache_size: Option<usize>,
}

impl Resources {
    /// The engine's options for these resources.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] if host memory has a size but no file.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default().connector(witness::connect);
        if let Some(timeout) = self.witness_timeout {
            options = options.witness_timeout(timeout);
        }
        if let Some(bytes) = self.memory_budget {
            options = options.memory_budget(bytes);
        }
        match (&self.host_memory, self.host_memory_size) {
            (Some(file), size) => {
                Ok(options.host_memory(file, size.unwrap_or(DEFAULT_HOST_MEMORY)))
            }
            (None, Some(_)) => Err(Error::Usage("--host-memory-size needs --host-memory FILE")),
            (None, None) => Ok(options),
        }
    }

    /// The directory and the size in bytes of a bucket's cache.
    pub fn cache<'a>(&'a self, default_dir: &'a Path) -> (&'a Path, u64) {
        let dir = self.cache_dir.as_deref().unwrap_or(default_dir);
        (dir, self.cache_size.unwrap_or(DEFAULT_CACHE) as u64)
    }
}

/// The storage in a local directory. With `make`, a directory that is not there is made.
///
/// # Errors
///
/// The system's error, if the path cannot be resolved or the directory cannot be made.
pub fn directory(path: &Path, make: bool) -> io::Result<Arc<dyn Storage>> {
    let storage = LocalStorage::new(path)?;
    if make {
        storage.make_directory()?;
    }
    Ok(Arc::new(storage))
}

/// Whether a store is opened for reading or for writing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The open changes no file.
    Read,
    /// The open takes the store for this process alone.
    Write,
}

/// All that it takes to open or create a store. Its methods fail as [`Db::open_in`] and
/// [`Db::create_in`] do.
pub struct Location {
    /// Where the store's files are.
    pub storage: Arc<dyn Storage>,
    /// The store's key file.
    pub key: KeyFile,
    /// The engine's options.
    pub options: Options,
}

impl Location {
    /// Creates an empty store.
    ///
    /// # Errors
    ///
    /// Those of [`Db::create_in`].
    pub fn create(&self) -> lsm::Result<Db> {
        Db::create_in(self.storage.clone(), &self.key, self.options.clone())
    }

    /// Opens the store, and tells the user if recovery has dropped a torn write.
    ///
    /// # Errors
    ///
    /// Those of [`Db::open_in`].
    pub fn open(&self, access: Access) -> lsm::Result<Db> {
        let options = self.options.clone().read_only(access == Access::Read);
        let db = Db::open_in(self.storage.clone(), &self.key, options)?;
        match db.stats().torn_bytes_dropped {
            0 => {}
            torn => output::note(format_args!(
                "sealstone: left out the last {torn} bytes of the log, a write that a crash cut off"
            )),
        }
        Ok(db)
    }

    /// Opens the store for writing. If there is none, it creates one and tells the user.
    ///
    /// # Errors
    ///
    /// Those of [`Db::open_in`] and [`Db::create_in`].
    pub fn open_or_create(&self) -> lsm::Result<Db> {
        match self.open(Access::Write) {
            Err(error) if error.kind() == ErrorKind::NotAStore => {
                let db = self.create()?;
                output::note(format_args!("Created an empty store in {}", self.storage.label()));
                Ok(db)
            }
            opened => opened,
        }
    }
}
