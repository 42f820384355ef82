//! Reading and writing one keyspace.

use std::fmt;
use std::sync::Arc;

use super::{Iter, Snapshot};
use crate::batch::{WriteBatch, check_key};
use crate::bounds::{KeyBounds, key_range};
use crate::engine::Engine;
use crate::key::KeyspaceId;
use crate::keyspace::KeyspaceState;
use crate::read::Pin;
use crate::{Durability, Position, Result};

/// A sorted map within a store. A [`Db`](crate::Db) dereferences to its default one.
///
/// Writes made here are [`Buffered`](Durability::Buffered); [`Db::write`](crate::Db::write) offers
/// the other levels. A handle does not keep the store open.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// let users = db.create_keyspace("users")?;
/// users.put("ada", "admin")?;
///
/// assert_eq!(users.get("ada")?, Some(b"admin".to_vec()));
/// assert_eq!(db.get("ada")?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Keyspace {
    engine: Arc<Engine>,
    state: Arc<KeyspaceState>,
}

impl Keyspace {
    /// Makes the first handle to the keyspace `id`, which has `name` now.
    pub(super) fn new(engine: &Arc<Engine>, id: KeyspaceId, name: &str) -> Self {
        let is_permanent = [KeyspaceId::SYSTEM, KeyspaceId::DEFAULT].contains(&id);
        let named_since = if is_permanent { 0 } else { engine.tree().visible() };
        let state = KeyspaceState::new(id, name, engine.tree().instance(), named_since);
        Self { engine: Arc::clone(engine), state: Arc::new(state) }
    }

    /// The keyspace's name.
    pub fn name(&self) -> &str {
        self.state.name()
    }

    /// The value of `key`.
    ///
    /// # Errors
    ///
    /// One of the [read errors](crate#read-errors).
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let reader = self.engine.reader();
        self.state.check(reader.instance())?;
        check_key(key.as_ref())?;
        reader.get(&self.state.id().key(key.as_ref()), None)
    }

    /// The values of `keys` at one moment, in their order.
    ///
    /// # Errors
    ///
    /// The first of the [read errors](crate#read-errors) that any key meets.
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
        Snapshot::new(Pin::new(self.engine.reader()), &self.state)
    }

    /// A snapshot that is known to be current: the witnesses have confirmed that no other instance
    /// has taken the store over, and that nothing which it shows can be lost undetected.
    ///
    /// # Errors
    ///
    /// `Tampered` if the store has found tampering, or an error of
    /// [`Confirmation::wait`](crate::witness::Confirmation::wait).
    pub fn fresh(&self) -> Result<Snapshot> {
        let snapshot = self.snapshot();
        self.engine.publisher().confirm().wait().map(|()| snapshot)
    }

    /// Sets `key` to `value`.
    ///
    /// # Errors
    ///
    /// One of the [write errors](crate#write-errors).
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = WriteBatch::default();
        // The default keyspace cannot be dropped, so the batch need not hold on to it.
        let id = match self.state.id() {
            KeyspaceId::DEFAULT => KeyspaceId::DEFAULT,
            _ => batch.require(&self.state),
        };
        batch.add(id, key.as_ref(), Some(value.as_ref()));
        self.write(batch)
    }

    /// Deletes `key`, if it is there.
    ///
    /// # Errors
    ///
    /// One of the [write errors](crate#write-errors).
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = WriteBatch::default();
        let id = batch.require(&self.state);
        batch.add(id, key.as_ref(), None);
        self.write(batch)
    }

    /// Deletes the keys in `range`, in one quick step however many they are.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `range` starts after its end, or one of the
    /// [write errors](crate#write-errors).
    pub fn delete_range(&self, range: impl KeyBounds) -> Result<Position> {
        let mut batch = WriteBatch::default();
        let id = batch.require(&self.state);
        batch.add_bounds(id, &range);
        self.write(batch)
    }

    /// Hints that about `bytes` in `range` have been deleted. A few deletes of large values
    /// otherwise free their space only when compaction happens to reach them. With the hint, the
    /// range is compacted as soon as that is worth the work.
    pub fn reclaim(&self, range: impl KeyBounds, bytes: u64) {
        let range = key_range(self.state.id(), &range);
        self.engine.hints().note_dead_bytes(range, self.engine.tree().visible(), bytes);
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    #[inline]
    pub(super) fn state(&self) -> &Arc<KeyspaceState> {
        &self.state
    }

    fn write(&self, batch: WriteBatch) -> Result<Position> {
        self.engine.transactions().write(batch, Durability::Buffered)
    }
}

impl Snapshot {
    /// Another keyspace of the same store, at the same moment.
    ///
    /// # Errors
    ///
    /// `NoSuchKeyspace` if `keyspace` has been dropped, and `InvalidInput` if it is from another
    /// store or from an earlier open.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Result<Self> {
        self.of_keyspace(&keyspace.state)
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").finish_non_exhaustive()
    }
}
