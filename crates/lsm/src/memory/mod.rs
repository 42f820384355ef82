//! The budget of trusted memory, and the host's memory beside it.
//!
//! | Share | Holds |
//! |---|---|
//! | 1/2 | two MemTables |
//! | 1/8 | the block cache |
//! | 3/8 | the [`Pool`]: indexes and filters, which give way to scans, transactions and compaction |
//!
//! With host memory, MemTable values and the block cache live there, sealed, and the pool takes
//! over most of the cache's share.

mod block_cache;
mod counter;
mod host;
mod pool;
mod region;

pub(crate) use block_cache::BlockCache;
pub(crate) use counter::Counter;
pub(crate) use host::{HostMemory, Lease};
pub(crate) use pool::{Charge, Pool, Slots};
pub(crate) use region::Region;

/// Frees a reusable buffer if one large item has made it grow.
#[inline]
pub(crate) fn release_if_large(buffer: &mut Vec<u8>) {
    if buffer.capacity() > 256 << 10 {
        *buffer = Vec::new();
    }
}
