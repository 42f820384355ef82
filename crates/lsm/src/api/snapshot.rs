//! Reading a store as it was at one moment.

use std::fmt;
use std::sync::Arc;

use super::bounds::with_prefix;
use super::{Iter, KeyBounds, Keyspace, Space, key_range};
use crate::read::Pin;
use crate::write::check_key;
use crate::{Position, Result};

/// A keyspace as it was at one moment. While it lives, the store keeps the versions that it sees.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) pin: Arc<Pin>,
    pub(super) space: Arc<Space>,
}

impl Snapshot {
    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.check().and_then(|()| check_key(key.as_ref()))?;
        self.pin.engine.get(&self.space.id.key(key.as_ref()), Some(self.pin.at))
    }

    /// The values of `keys`, in their order.
    pub fn multi_get(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        keys.into_iter().map(|key| self.get(key)).collect()
    }

    /// The entries in `range`.
    pub fn range(&self, range: impl KeyBounds) -> Iter {
        Iter::new(self.check().map(|()| Arc::clone(&self.pin)), key_range(self.space.id, &range))
    }

    /// The entries whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.range(with_prefix(prefix.as_ref()))
    }

    /// All entries.
    pub fn iter(&self) -> Iter {
        self.range(..)
    }

    /// Another keyspace of the same store, at the same moment.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Result<Self> {
        let snapshot = Self { pin: Arc::clone(&self.pin), space: Arc::clone(keyspace.space()) };
        snapshot.check().map(|()| snapshot)
    }

    /// The last write that this sees.
    pub fn position(&self) -> Position {
        Position(self.pin.at)
    }

    fn check(&self) -> Result<()> {
        self.space.check(self.pin.engine.instance)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("position", &self.pin.at).finish_non_exhaustive()
    }
}
