//! Reading and writing one keyspace.

use std::fmt;
use std::sync::Arc;

use super::{Iter, KeyBounds, Snapshot, Space, key_range};
use crate::engine::Engine;
use crate::key::KeyspaceId;
use crate::read::Pin;
use crate::write::check_key;
use crate::{Batch, Durability, Position, Result};

/// A sorted map within a store. A [`Db`](crate::Db) dereferences to its default one.
///
/// Writes made here are [`Buffered`](Durability::Buffered); [`Db::write`](crate::Db::write) offers
/// the other levels. A handle does not keep the store open.
#[derive(Clone)]
pub struct Keyspace {
    pub(crate) engine: Arc<Engine>,
    pub(super) space: Arc<Space>,
}

impl Keyspace {
    /// The keyspace's name.
    pub fn name(&self) -> &str {
        &self.space.name
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.space.check(self.engine.instance).and_then(|()| check_key(key.as_ref()))?;
        self.engine.get(&self.space.id.key(key.as_ref()), None)
    }

    /// The values of `keys` at one moment, in their order.
    pub fn multi_get(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        self.snapshot().multi_get(keys)
    }

    /// The entries in `range`.
    pub fn range(&self, range: impl KeyBounds) -> Iter {
        self.snapshot().range(range)
    }

    /// The entries whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.snapshot().prefix(prefix)
    }

    /// All entries.
    pub fn iter(&self) -> Iter {
        self.range(..)
    }

    /// The keyspace as it is now, unchanged by later writes.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { pin: Arc::new(Pin::new(&self.engine)), space: Arc::clone(&self.space) }
    }

    /// A snapshot that is known to be current: the witnesses have confirmed that no other instance
    /// has taken the store over, and that nothing which it shows can be lost undetected.
    pub fn fresh(&self) -> Result<Snapshot> {
        let snapshot = self.snapshot();
        self.engine.confirm().wait().map(|()| snapshot)
    }

    /// Sets `key` to `value`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Position> {
        self.write(|batch| match self.space.id {
            KeyspaceId::DEFAULT => batch.put(key, value),
            _ => batch.put_in(self, key, value),
        })
    }

    /// Deletes `key`, if it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<Position> {
        self.write(|batch| batch.delete_in(self, key))
    }

    /// Deletes the keys in `range`, in one quick step however many they are.
    pub fn delete_range(&self, range: impl KeyBounds) -> Result<Position> {
        self.write(|batch| batch.delete_range_in(self, range))
    }

    /// Hints that about `bytes` in `range` have been deleted. A few deletes of large values free
    /// their space only when compaction next comes by; with this, it comes once that is worth it.
    pub fn reclaim(&self, range: impl KeyBounds, bytes: u64) {
        self.engine.note_dead_bytes(key_range(self.space.id, &range), bytes);
    }

    pub(crate) fn space(&self) -> &Arc<Space> {
        &self.space
    }

    fn write(&self, fill: impl FnOnce(&mut Batch) -> &mut Batch) -> Result<Position> {
        let mut batch = Batch::new();
        fill(&mut batch);
        self.engine.write(batch, Durability::Buffered)
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").finish_non_exhaustive()
    }
}
