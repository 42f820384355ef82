//! A table's file, as sealed bytes, and what the tables of one store share.

use std::sync::Arc;

use authcrypto::Suite;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::TableMeta;
use crate::memory::{BlockCache, Charge, Pool, Slots};
use crate::storage::{Directory, File, Trash};
use crate::{Error, Result};

/// What all tables of a store share.
pub(crate) struct TableContext {
    pub(crate) directory: Directory,
    pub(crate) suite: Suite,
    /// The seed of the key hash. It is secret, so that no one can choose keys that defeat the
    /// filters.
    pub(crate) filter_seed: u64,
    pub(crate) memory: Arc<Pool>,
    pub(crate) open_files: Arc<Pool>,
    pub(crate) cache: BlockCache,
    pub(crate) trash: Trash,
}

impl TableContext {
    /// The one hash of a key that all filters use.
    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, self.filter_seed)
    }
}

/// The file of one table. It is opened on demand, and closed when too many others are open.
pub(crate) struct TableFile {
    pub(crate) meta: Arc<TableMeta>,
    pub(super) shared: Arc<TableContext>,
    handle: Slots<(File, Charge)>,
}

impl TableFile {
    pub(super) fn new(meta: Arc<TableMeta>, shared: &Arc<TableContext>) -> Self {
        Self { meta, shared: Arc::clone(shared), handle: Slots::new(1) }
    }

    pub(super) fn with_file<R>(&self, read: impl FnOnce(&File) -> Result<R>) -> Result<R> {
        let open = || {
            let charge = self.shared.open_files.charge(1);
            Ok((self.shared.directory.open(self.meta.name)?, charge))
        };
        self.handle.with(0, &self.shared.open_files, open, |file| read(&file.0))
    }

    /// The hash with which `key` is looked up in this table.
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.shared.hash(key)
    }

    /// Reads sealed bytes, as the host has them.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.with_file(|file| file.read_exact_at(offset, buffer))
    }

    pub(super) fn tampered(&self, offset: u64, reason: &str) -> Error {
        Error::tampered(self.shared.directory.stored_name(self.meta.name), offset, reason)
    }
}
