//! The read path: point reads, scans, snapshots and verification. None of it waits for a writer.

mod get;
mod merge;
mod scan;
mod snapshots;
mod verify;

pub(crate) use self::merge::Merge;
pub(crate) use self::scan::Scan;
pub(crate) use self::snapshots::{Pin, Snapshots};
use crate::Result;
use crate::key::{Sequence, Stamp};

/// A point read of `key` as it was at sequence `at`.
pub(crate) struct Lookup<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) hash: u64,
    pub(crate) at: Sequence,
}

/// A version of a key. A tombstone's value is empty.
pub(crate) struct Found {
    pub(crate) stamp: Stamp,
    pub(crate) value: Vec<u8>,
}

/// A sorted source of versions, which is not used again after an error.
pub(crate) trait Cursor: Send + Sync {
    /// The current version, or `None` at the end.
    fn head(&self) -> Option<(&[u8], Stamp)>;

    /// The authenticated value of the head.
    fn value(&mut self) -> Result<&[u8]>;

    fn advance(&mut self) -> Result<()>;
}
