//! Sorted, immutable, sealed files.
//!
//! ```text
//! table:      header | partition ... | summary | footer
//! partition:  block ... | index and filter of those blocks
//! block:      value unit ... | key block
//! ```
//!
//! Each table has a key of its own, which only the MANIFEST holds, and each unit is sealed at its
//! offset. So a unit that opens is the one that was written there, and no Merkle tree is needed.
//! All versions of a key lie in one block, which lets indexes and bounds speak of keys alone.

mod block;
mod builder;
mod check;
mod cursor;
mod envelope;
mod fences;
mod filter;
mod index;
mod key_block;
mod meta;
mod survey;
mod unit;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use authcrypto::Suite;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::block::{Block, Site};
pub(crate) use self::builder::{Layout, TableBuilder};
pub(crate) use self::cursor::{Purpose, RunCursor};
pub(crate) use self::fences::Fences;
use self::index::{Partition, Summary};
pub(crate) use self::meta::TableMeta;
use crate::engine::Trash;
use crate::key::Sequence;
use crate::memory::{BlockCache, Charge, Pool, Slots};
use crate::range_delete::RangeDeletes;
use crate::read::{Found, Lookup};
use crate::storage::{Directory, File};
use crate::{Error, Result};

/// What all tables of a store share.
pub(crate) struct Tables {
    pub(crate) directory: Directory,
    pub(crate) suite: Suite,
    /// Secret, so that no one can choose keys that defeat the filters.
    pub(crate) filter_seed: u64,
    pub(crate) memory: Arc<Pool>,
    pub(crate) open_files: Arc<Pool>,
    pub(crate) cache: BlockCache,
    pub(crate) trash: Trash,
}

impl Tables {
    /// The one hash of a key that all filters use.
    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, self.filter_seed)
    }
}

/// A live table. All but its `meta` is loaded on demand, and may be evicted.
pub(crate) struct Table {
    pub(crate) meta: Arc<TableMeta>,
    shared: Arc<Tables>,
    file: Slots<(File, Charge)>,
    summary: Slots<Summary>,
    obsolete: AtomicBool,
}

impl Table {
    pub(crate) fn new(meta: Arc<TableMeta>, shared: &Arc<Tables>) -> Arc<Self> {
        let (file, summary, obsolete) = (Slots::new(1), Slots::new(1), AtomicBool::new(false));
        Arc::new(Self { meta, shared: Arc::clone(shared), file, summary, obsolete })
    }

    /// Has the file removed once its last reader is done.
    pub(crate) fn retire(&self) {
        self.obsolete.store(true, Relaxed);
    }

    /// The newest version of the key that the lookup may see.
    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup<'_>) -> Result<Option<Found>> {
        self.with_summary(|summary| {
            let number = summary.index.fences.find(lookup.key);
            if number == summary.index.fences.len() {
                return Ok(None);
            }
            let load = || Partition::load(self, summary, number);
            summary.partitions.with(number, &self.shared.memory, load, |partition| {
                if !partition.filter.may_hold(lookup.hash) {
                    return Ok(None);
                }
                let block = partition.index.fences.find(lookup.key);
                get_in_block(&Site { table: self, summary, partition, block }, lookup)
            })
        })
    }

    /// The newest range delete of `key` that a reader at `at` sees, or 0.
    #[inline]
    pub(crate) fn deleted_at(&self, key: &[u8], at: Sequence) -> Result<Sequence> {
        if self.meta.range_deletes == 0 {
            return Ok(0);
        }
        self.with_summary(|summary| Ok(summary.range_deletes.newest(key, at)))
    }

    pub(crate) fn with_range_deletes<R>(&self, read: impl FnOnce(&RangeDeletes) -> R) -> Result<R> {
        if self.meta.range_deletes == 0 {
            return Ok(read(&RangeDeletes::default()));
        }
        self.with_summary(|summary| Ok(read(&summary.range_deletes)))
    }

    #[inline]
    fn with_summary<R>(&self, read: impl FnOnce(&Arc<Summary>) -> Result<R>) -> Result<R> {
        self.summary.with(0, &self.shared.memory, || Summary::load(self), read)
    }

    fn with_file<R>(&self, read: impl FnOnce(&File) -> Result<R>) -> Result<R> {
        let open = || {
            let charge = self.shared.open_files.charge(1);
            Ok((self.shared.directory.open(self.meta.name)?, charge))
        };
        self.file.with(0, &self.shared.open_files, open, |file| read(&file.0))
    }

    /// Sealed bytes, as the host has them.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.with_file(|file| file.read_exact_at(offset, buffer))
    }

    fn tampered(&self, offset: u64, reason: &str) -> Error {
        Error::tampered(self.shared.directory.stored_name(self.meta.name), offset, reason)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if *self.obsolete.get_mut() {
            self.shared.trash.add(self.meta.name);
        }
    }
}

fn get_in_block(site: &Site<'_>, lookup: &Lookup<'_>) -> Result<Option<Found>> {
    thread_local!(static BLOCK: RefCell<Block> = RefCell::default());
    // The thread's buffers are gone if this runs in another thread-local's destructor.
    BLOCK
        .try_with(|block| block.borrow_mut().get(site, lookup))
        .unwrap_or_else(|_| Block::default().get(site, lookup))
}
