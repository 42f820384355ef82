//! Reading a store as it was at one moment.

use std::fmt;
use std::sync::Arc;

use super::Iter;
use crate::batch::check_key;
use crate::bounds::{KeyBounds, key_range, with_prefix};
use crate::keyspace::KeyspaceState;
use crate::read::Pin;
use crate::{Position, Result};

/// A keyspace as it was at one moment. While it lives, the store keeps the versions that it sees.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// db.put("k", "old")?;
/// let snapshot = db.snapshot();
/// db.put("k", "new")?;
///
/// assert_eq!(snapshot.get("k")?, Some(b"old".to_vec()));
/// assert_eq!(db.get("k")?, Some(b"new".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    pin: Arc<Pin>,
    keyspace: Arc<KeyspaceState>,
}

impl Snapshot {
    pub(super) fn new(pin: Pin, keyspace: &Arc<KeyspaceState>) -> Self {
        Self { pin: Arc::new(pin), keyspace: Arc::clone(keyspace) }
    }

    /// The same moment in another keyspace, which must be one of the same store.
    pub(super) fn of_keyspace(&self, keyspace: &Arc<KeyspaceState>) -> Result<Self> {
        let snapshot = Self { pin: Arc::clone(&self.pin), keyspace: Arc::clone(keyspace) };
        snapshot.check().map(|()| snapshot)
    }

    /// The value of `key`.
    ///
    /// # Errors
    ///
    /// One of the [read errors](crate#read-errors).
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.check().and_then(|()| check_key(key.as_ref()))?;
        self.pin.get(&self.keyspace.id().key(key.as_ref()))
    }

    /// The values of `keys`, in their order.
    ///
    /// # Errors
    ///
    /// The first of the [read errors](crate#read-errors) that any key meets.
    pub fn multi_get(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        keys.into_iter().map(|key| self.get(key)).collect()
    }

    /// The entries in `range`.
    pub fn range(&self, range: impl KeyBounds) -> Iter {
        Iter::new(
            self.check().map(|()| Arc::clone(&self.pin)),
            key_range(self.keyspace.id(), &range),
        )
    }

    /// The entries whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.range(with_prefix(prefix.as_ref()))
    }

    /// All entries.
    pub fn iter(&self) -> Iter {
        self.range(..)
    }

    /// The last write that this sees.
    pub fn position(&self) -> Position {
        Position(self.pin.at())
    }

    fn check(&self) -> Result<()> {
        self.keyspace.check(self.pin.reader().instance())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("position", &self.pin.at()).finish_non_exhaustive()
    }
}
