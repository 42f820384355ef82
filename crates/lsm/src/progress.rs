//! What long work reports while it runs.

/// How far long work has got.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Bytes read so far.
    pub done: u64,
    /// An estimate of the bytes to be read in all.
    pub total: u64,
}

/// Each time it has read this many bytes, a merge or a collection reports its progress and checks
/// that the store can still write.
pub(crate) const REPORT_BYTES: u64 = 4 << 20;
