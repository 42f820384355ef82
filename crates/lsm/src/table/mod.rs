//! Sorted, immutable, sealed files.
//!
//! ```text
//! table:      header | partition ... | summary | footer
//! partition:  block ... | index and filter of those blocks
//! block:      value block ... | key block
//! ```
//!
//! Each table has a key of its own, which only the MANIFEST holds. Each key block, value block,
//! index and summary is sealed at its offset. So one that opens is the one that was written there,
//! and no Merkle tree is needed. All versions of a key lie in one block, so indexes and bounds need
//! no sequence numbers.

mod block;
mod builder;
mod check;
mod cursor;
mod estimate;
mod fences;
mod file;
mod filter;
mod header_footer;
mod index;
mod key_block;
mod meta;
mod read_ahead;
mod run;
mod sealed_block;

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

pub(crate) use self::block::MAX_WHOLE_READ;
use self::block::{BlockLocation, BlockReader};
pub(crate) use self::builder::{Layout, TableBuilder};
pub(crate) use self::cursor::{Purpose, RunCursor};
pub(crate) use self::fences::Fences;
pub(crate) use self::file::{SealedFile, TableContext, TableFile};
use self::index::{Partition, Summary};
pub(crate) use self::meta::{MAX_AMOUNT, TableMeta};
pub(crate) use self::read_ahead::ReadAhead;
pub(crate) use self::run::Run;
use crate::Result;
use crate::key::Sequence;
use crate::lookup::{Found, Lookup};
use crate::memory::Slots;
use crate::range_delete::RangeDeletes;

/// A live table: its file, to which it dereferences, and the index of that file.
///
/// All but its `meta` is loaded on demand, and may be evicted.
pub(crate) struct Table {
    file: TableFile,
    summary: Slots<Summary>,
    // Compaction finds these out by sampling, and only once.
    hidden_weight: OnceLock<u64>,
    has_new_keys: OnceLock<bool>,
}

impl Table {
    pub(crate) fn new(meta: Arc<TableMeta>, shared: &Arc<TableContext>) -> Arc<Self> {
        let file = TableFile::new(meta, shared);
        Arc::new(Self {
            file,
            summary: Slots::new(1),
            hidden_weight: OnceLock::new(),
            has_new_keys: OnceLock::new(),
        })
    }

    /// The size that compaction reckons with: how much a merge writes for this table.
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.meta.size + if self.shared.keeps_pointers { 0 } else { self.meta.pointed }
    }

    /// The newest version of the key that the lookup may see.
    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup<'_>) -> Result<Option<Found>> {
        self.with_block(lookup, |location| get_in_block(location, lookup))
    }

    /// Like [`get`](Self::get), for one of many lookups that may follow each other in the file.
    pub(crate) fn get_reading_ahead(
        &self,
        lookup: &Lookup<'_>,
        ahead: &mut ReadAhead,
    ) -> Result<Option<Found>> {
        self.with_block(lookup, |location| ahead.get(location, lookup))
    }

    /// Hints that the block which may hold the key will be read soon.
    pub(crate) fn prefetch_block(&self, lookup: &Lookup<'_>) -> Result<()> {
        let prefetch = |location: &BlockLocation<'_>| {
            location
                .span()
                .map_or(Ok(()), |span| self.prefetch(span.start..span.end))
                .map(|()| None)
        };
        self.with_block(lookup, prefetch).map(drop)
    }

    /// Has `search` look in the one block that may hold the key, unless the filter rules that out.
    #[inline]
    fn with_block(
        &self,
        lookup: &Lookup<'_>,
        search: impl FnOnce(&BlockLocation<'_>) -> Result<Option<Found>>,
    ) -> Result<Option<Found>> {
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
                search(&BlockLocation { table: self, summary, partition, block })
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
}

impl Deref for Table {
    type Target = TableFile;

    #[inline]
    fn deref(&self) -> &TableFile {
        &self.file
    }
}

fn get_in_block(location: &BlockLocation<'_>, lookup: &Lookup<'_>) -> Result<Option<Found>> {
    thread_local!(static BLOCK: RefCell<BlockReader> = RefCell::default());
    // The thread's buffers are gone if this runs in another thread-local's destructor.
    BLOCK
        .try_with(|block| block.borrow_mut().get(location, lookup))
        .unwrap_or_else(|_| BlockReader::default().get(location, lookup))
}
