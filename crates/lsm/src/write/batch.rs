//! Writes that take effect together, and the limits on them.

use std::fmt;
use std::sync::Arc;

use super::record::{Commit, Operation};
use crate::api::{Space, key_range};
use crate::key::{KeyRange, KeyspaceId, Sequence};
use crate::memtable::NODE_SIZE;
use crate::transaction::is_request;
use crate::{Error, ErrorKind, KeyBounds, Keyspace, Result};

/// The longest key, in bytes.
pub const MAX_KEY_LEN: usize = 65_535;
/// The longest value, in bytes.
pub const MAX_VALUE_LEN: usize = 16 << 20;
/// The most bytes of keys and values in one [`Batch`].
pub const MAX_BATCH_SIZE: usize = 64 << 20;
const MAX_BATCH_LEN: usize = 1 << 22;

/// Writes that [`Db::write`](crate::Db::write) applies in order, all or none.
///
/// If one of them is over a limit, `write` says so and applies none.
#[derive(Clone, Default)]
pub struct Batch {
    encoded: Vec<u8>,
    len: usize,
    size: usize,
    /// Keyspaces that must still exist at the commit.
    pub(crate) spaces: Vec<Arc<Space>>,
    error: Option<Error>,
    uses_reserve: bool,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value` in the default keyspace.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.add(KeyspaceId::DEFAULT, key.as_ref(), Some(value.as_ref()))
    }

    /// Deletes `key` from the default keyspace.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(KeyspaceId::DEFAULT, key.as_ref(), None)
    }

    /// Deletes the keys in `range` from the default keyspace.
    pub fn delete_range(&mut self, range: impl KeyBounds) -> &mut Self {
        self.add_bounds(KeyspaceId::DEFAULT, &range)
    }

    /// Sets `key` to `value` in `keyspace`.
    pub fn put_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        let id = self.touch(keyspace);
        self.add(id, key.as_ref(), Some(value.as_ref()))
    }

    /// Deletes `key` from `keyspace`.
    pub fn delete_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> &mut Self {
        let id = self.touch(keyspace);
        self.add(id, key.as_ref(), None)
    }

    /// Deletes the keys in `range` from `keyspace`.
    pub fn delete_range_in(&mut self, keyspace: &Keyspace, range: impl KeyBounds) -> &mut Self {
        let id = self.touch(keyspace);
        self.add_bounds(id, &range)
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no operations.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes of keys and values, which [`MAX_BATCH_SIZE`] limits.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Has a store that is out of space take this as it takes deletes, whatever it puts. For the
    /// server; no part of the stable API.
    #[doc(hidden)]
    pub fn use_reserve(&mut self) -> &mut Self {
        self.uses_reserve = true;
        self
    }

    /// Whether a store that is out of space refuses this.
    pub(super) fn adds_data(&self) -> bool {
        let is_data =
            |it: Operation<'_>| matches!(it, Operation::Put { key, .. } if !is_request(key));
        !self.uses_reserve && self.operations().any(is_data)
    }

    /// A put, or with no value a delete.
    pub(crate) fn add(&mut self, id: KeyspaceId, key: &[u8], value: Option<&[u8]>) -> &mut Self {
        let value_len = value.map_or(0, <[u8]>::len);
        let valid = check_key(key).and_then(|()| value.map_or(Ok(()), check_value));
        if self.admit(valid, key.len() + value_len) {
            Operation::set(&id.key(key), value).encode(&mut self.encoded);
        }
        self
    }

    /// An operation whose keys are the tree's, and were checked before.
    pub(crate) fn push(&mut self, operation: Operation<'_>) {
        if self.admit(Ok(()), operation.size()) {
            operation.encode(&mut self.encoded);
        }
    }

    fn add_bounds(&mut self, id: KeyspaceId, bounds: &impl KeyBounds) -> &mut Self {
        use std::ops::Bound::{Excluded, Included, Unbounded};
        let (start, end) = bounds.bounds();
        let keys = [start, end].map(|bound| match bound {
            Included(key) | Excluded(key) => Some(key),
            Unbounded => None,
        });
        let valid = match keys {
            [Some(start), Some(end)] if start > end => {
                Err(Error::invalid("the range to delete starts after its end"))
            }
            _ => keys.into_iter().flatten().try_for_each(check_key),
        };
        self.add_range(valid.map(|()| key_range(id, bounds)))
    }

    pub(crate) fn add_range(&mut self, range: Result<KeyRange>) -> &mut Self {
        match range {
            Ok(KeyRange { start, end }) => {
                self.push(Operation::DeleteRange { start: &start, end: &end })
            }
            Err(error) => drop(self.admit(Err(error), 0)),
        }
        self
    }

    /// Counts an operation, and says whether the batch is still worth building.
    fn admit(&mut self, valid: Result<()>, size: usize) -> bool {
        self.len += 1;
        self.size = self.size.saturating_add(size);
        if self.error.is_none() {
            self.error =
                valid.and_then(|()| check_limit("a batch", self.size, MAX_BATCH_SIZE)).err();
        }
        if self.error.is_none() && self.len > MAX_BATCH_LEN {
            let message = format!("a batch may hold at most {MAX_BATCH_LEN} operations");
            self.error = Some(Error::new(ErrorKind::LimitExceeded, message));
        }
        if self.error.is_none() {
            self.encoded.reserve(size + 16);
        }
        self.error.is_none()
    }

    fn touch(&mut self, keyspace: &Keyspace) -> KeyspaceId {
        let space = keyspace.space();
        if !self.spaces.iter().any(|known| Arc::ptr_eq(known, space)) {
            self.spaces.push(Arc::clone(space));
        }
        space.id
    }

    /// Whether this may be committed to the open store `instance` now.
    pub(super) fn check(&self, instance: u64) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)?;
        self.spaces.iter().try_for_each(|space| space.check(instance))
    }

    /// Each operation takes room beyond its bytes, so very many tiny ones could dwarf the budget.
    pub(super) fn check_fits(&self, memory_budget: usize) -> Result<()> {
        let most = (memory_budget / 2).max(MAX_BATCH_SIZE) / NODE_SIZE;
        if self.len <= most {
            return Ok(());
        }
        let message =
            format!("a batch may hold at most {most} operations within this memory budget");
        Err(Error::new(ErrorKind::LimitExceeded, message))
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        Operation::decode_all(&self.encoded)
    }

    pub(crate) fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub(super) fn numbered_from(&self, first: Sequence) -> Commit<'_> {
        Commit { first, count: self.len as u64, encoded: &self.encoded }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len).finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    check_limit("a key", key.len(), MAX_KEY_LEN)
}

#[inline]
pub(crate) fn check_value(value: &[u8]) -> Result<()> {
    check_limit("a value", value.len(), MAX_VALUE_LEN)
}

#[inline]
fn check_limit(what: &str, len: usize, limit: usize) -> Result<()> {
    if len <= limit {
        return Ok(());
    }
    let message = format!("{what} of {len} bytes is over the limit of {limit}");
    Err(Error::new(ErrorKind::LimitExceeded, message))
}
