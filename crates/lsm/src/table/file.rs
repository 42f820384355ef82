//! A file of sealed bytes, and what the files of one store share.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use authcrypto::Suite;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::TableMeta;
use crate::memory::{BlockCache, Charge, Pool, Region, Slots};
use crate::storage::{Directory, File, FileName, Trash};
use crate::{Error, Result};

/// What all tables and value files of a store share.
pub(crate) struct TableContext {
    pub(crate) directory: Directory,
    pub(crate) suite: Suite,
    /// The seed of the key hash. It is secret, so that no one can choose keys that defeat the
    /// filters.
    pub(crate) filter_seed: u64,
    /// Whether merges leave pointers as they are. Otherwise they put the values in their place.
    pub(crate) keeps_pointers: bool,
    pub(crate) memory: Arc<Pool>,
    pub(crate) open_files: Arc<Pool>,
    pub(crate) cache: Arc<BlockCache>,
    /// It keeps the blocks of stores that share a cache apart, as their files have the same names.
    pub(crate) cache_salt: u64,
    pub(crate) trash: Trash,
}

impl TableContext {
    /// Makes the context of files that belong to no open store, such as those in a backup.
    pub(crate) fn alone(directory: Directory, suite: Suite, filter_seed: u64) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            directory,
            suite,
            filter_seed,
            keeps_pointers: true,
            memory: Pool::new(4 << 20),
            open_files: Pool::new(1),
            cache: Arc::new(BlockCache::new(Region::private(0)?, 0)),
            cache_salt: 0,
            trash: Trash::unused(),
        }))
    }

    /// The one hash of a key that all filters use.
    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, self.filter_seed)
    }
}

/// A finished file. It is opened on demand, and closed when too many others are open.
pub(crate) struct SealedFile {
    name: FileName,
    pub(crate) size: u64,
    pub(crate) shared: Arc<TableContext>,
    handle: Slots<(File, Charge)>,
    obsolete: AtomicBool,
}

impl SealedFile {
    pub(crate) fn new(name: FileName, size: u64, shared: &Arc<TableContext>) -> Self {
        let shared = Arc::clone(shared);
        Self { name, size, shared, handle: Slots::new(1), obsolete: AtomicBool::new(false) }
    }

    pub(crate) fn name(&self) -> FileName {
        self.name
    }

    /// Marks the file as obsolete, so that it is removed once its last reader is done.
    pub(crate) fn retire(&self) {
        self.obsolete.store(true, Relaxed);
    }

    /// Returns a second handle, which shows what is in the file now.
    pub(crate) fn reopened(&self) -> Self {
        self.shared.directory.uncache(self.name);
        Self::new(self.name, self.size, &self.shared)
    }

    /// The hash with which `key` is looked up in this file.
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.shared.hash(key)
    }

    /// The hash under which the cache keeps the bytes from `offset`.
    #[inline]
    pub(crate) fn cache_key(&self, offset: u64) -> u64 {
        let place = [self.name.epoch, self.name.number, offset, self.shared.cache_salt];
        self.hash(place.map(u64::to_le_bytes).as_flattened())
    }

    /// Reads sealed bytes, as the host has them.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.with_file(|file| file.read_exact_at(offset, buffer))
    }

    /// Hints that `range` will be read soon.
    pub(crate) fn prefetch(&self, range: Range<u64>) -> Result<()> {
        self.with_file(|file| {
            file.prefetch(range);
            Ok(())
        })
    }

    /// Fails if the file goes on past its size.
    pub(crate) fn check_end(&self) -> Result<()> {
        if self.with_file(|file| file.is_longer_than(self.size))? {
            return Err(self.tampered(self.size, "bytes follow the end of the file"));
        }
        Ok(())
    }

    pub(crate) fn tampered(&self, offset: u64, reason: &str) -> Error {
        Error::tampered(self.shared.directory.stored_name(self.name), offset, reason)
    }

    fn with_file<R>(&self, read: impl FnOnce(&File) -> Result<R>) -> Result<R> {
        let open = || {
            let charge = self.shared.open_files.charge(1);
            Ok((self.shared.directory.open(self.name)?, charge))
        };
        self.handle.with(0, &self.shared.open_files, open, |file| read(&file.0))
    }
}

impl Drop for SealedFile {
    fn drop(&mut self) {
        if *self.obsolete.get_mut() {
            self.shared.trash.add(self.name);
        }
    }
}

/// The file of one table, to which it dereferences, and what the MANIFEST knows of it.
pub(crate) struct TableFile {
    pub(crate) meta: Arc<TableMeta>,
    file: SealedFile,
}

impl TableFile {
    pub(super) fn new(meta: Arc<TableMeta>, shared: &Arc<TableContext>) -> Self {
        Self { file: SealedFile::new(meta.name, meta.size, shared), meta }
    }
}

impl Deref for TableFile {
    type Target = SealedFile;

    #[inline]
    fn deref(&self) -> &SealedFile {
        &self.file
    }
}
