//! The question that a point read asks of a MemTable or a table, and its answer.

use crate::key::{Sequence, Stamp};
use crate::pointer::Value;

/// A point read of `key` as it was at sequence `at`.
pub(crate) struct Lookup<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) hash: u64,
    pub(crate) at: Sequence,
}

/// A version of a key. A tombstone's value is empty.
pub(crate) struct Found {
    pub(crate) stamp: Stamp,
    pub(crate) value: Value<Vec<u8>>,
}
