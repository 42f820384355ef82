//! The memory and the background threads of a store, which several stores may share.
//!
//! Stores that share them have one cache, one pool and one limit on open files between them, and
//! each has an equal part of the room for MemTables.

mod crew;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

pub(crate) use self::crew::{Crew, Duty, Hired, Turn};
use crate::memory::{BlockCache, HostMemory, Pool};
use crate::signal::Signal;

/// However many stores there are, a MemTable may be this large.
const MIN_MEMTABLE: usize = 64 << 10;

pub(crate) struct Commons {
    pub(crate) pool: Arc<Pool>,
    pub(crate) open_files: Arc<Pool>,
    pub(crate) cache: Arc<BlockCache>,
    pub(crate) host_memory: Option<Arc<HostMemory>>,
    pub(crate) signal: Arc<Signal>,
    /// A store that shares nothing has threads of its own, and leaves these unstarted.
    pub(crate) crew: Crew,
    /// The size of a MemTable, for a store that is alone.
    pub(crate) memtable_size: usize,
    /// How many stores are open.
    pub(crate) stores: AtomicUsize,
    /// How many have ever been opened.
    pub(crate) opens: AtomicU64,
}

impl Commons {
    /// A number that no other store which has used these has had.
    pub(crate) fn next_salt(&self) -> u64 {
        self.opens.fetch_add(1, Relaxed)
    }

    /// The size that each store's MemTables should have now.
    #[inline]
    pub(crate) fn memtable_share(&self) -> usize {
        let share = self.memtable_size / self.stores.load(Relaxed).max(1);
        share.max(MIN_MEMTABLE).min(self.memtable_size)
    }

    /// Whether a MemTable that holds `bytes` was begun while fewer stores were open.
    #[inline]
    pub(crate) fn is_over_share(&self, bytes: usize) -> bool {
        self.stores.load(Relaxed) > 1 && bytes > self.memtable_share()
    }
}

impl fmt::Debug for Commons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commons").finish_non_exhaustive()
    }
}

/// Counts one store as open, until this is dropped.
pub(crate) struct Tenancy(Arc<Commons>);

impl Tenancy {
    pub(crate) fn begin(commons: &Arc<Commons>) -> Self {
        commons.stores.fetch_add(1, Relaxed);
        Self(Arc::clone(commons))
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.stores.fetch_sub(1, Relaxed);
    }
}
