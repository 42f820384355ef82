//! Writes that take effect together.

use std::fmt;

use super::Keyspace;
use crate::KeyBounds;
use crate::batch::WriteBatch;
use crate::key::KeyspaceId;

/// Writes that [`Db::write`](crate::Db::write) applies in order, all or none.
///
/// If one of them is over a limit, `write` says so and applies none.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// db.put("inbox/1", "hello")?;
///
/// let mut batch = lsm::Batch::new();
/// batch.delete("inbox/1").put("archive/1", "hello");
/// db.write(batch, lsm::Durability::Synced)?;
///
/// assert_eq!(db.get("inbox/1")?, None);
/// assert_eq!(db.get("archive/1")?, Some(b"hello".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Batch(pub(super) WriteBatch);

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value` in the default keyspace.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.0.add(KeyspaceId::DEFAULT, key.as_ref(), Some(value.as_ref()));
        self
    }

    /// Deletes `key` from the default keyspace.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.0.add(KeyspaceId::DEFAULT, key.as_ref(), None);
        self
    }

    /// Deletes the keys in `range` from the default keyspace.
    pub fn delete_range(&mut self, range: impl KeyBounds) -> &mut Self {
        self.0.add_bounds(KeyspaceId::DEFAULT, &range);
        self
    }

    /// Sets `key` to `value` in `keyspace`.
    pub fn put_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        let id = self.0.require(keyspace.state());
        self.0.add(id, key.as_ref(), Some(value.as_ref()));
        self
    }

    /// Deletes `key` from `keyspace`.
    pub fn delete_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> &mut Self {
        let id = self.0.require(keyspace.state());
        self.0.add(id, key.as_ref(), None);
        self
    }

    /// Deletes the keys in `range` from `keyspace`.
    pub fn delete_range_in(&mut self, keyspace: &Keyspace, range: impl KeyBounds) -> &mut Self {
        let id = self.0.require(keyspace.state());
        self.0.add_bounds(id, &range);
        self
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no operations.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes of keys and values, which [`MAX_BATCH_SIZE`](crate::MAX_BATCH_SIZE) limits.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Lets this batch use the reserve of a store that is out of space, as deletes do, even if it
    /// holds puts. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn use_reserve(&mut self) -> &mut Self {
        self.0.use_reserve();
        self
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
