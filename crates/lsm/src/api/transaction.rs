//! A transaction, as a program holds it.

use std::fmt;
use std::ops::Deref;

use super::{Batch, Keyspace};
use crate::batch::{check_key, check_value};
use crate::bounds::{key_range, with_prefix};
use crate::transaction::{Mode, Shared, State};
use crate::{Committed, KeyBounds, Position, Result, TransactionIter, TransactionOptions};

/// Reads and writes that take effect as if nothing else ran between them.
///
/// It dereferences to its view of the default keyspace. Any error rolls it back, and every later
/// call repeats that error. Dropping it rolls it back too.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// let tx = db.begin(lsm::TransactionOptions::default())?;
/// assert_eq!(tx.get("seat")?, None);
/// tx.put("seat", "mine")?;
///
/// // Another write changes what the transaction has read, so the commit is refused.
/// db.put("seat", "theirs")?;
/// assert_eq!(tx.commit().unwrap_err().kind(), lsm::ErrorKind::Conflict);
/// assert_eq!(db.get("seat")?, Some(b"theirs".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Transaction(TransactionKeyspace);

/// One keyspace as a [`Transaction`] sees it, its own writes included.
#[derive(Clone)]
pub struct TransactionKeyspace {
    pub(super) shared: Shared,
    keyspace: Keyspace,
}

impl Transaction {
    pub(super) fn begin(keyspace: &Keyspace, options: TransactionOptions) -> Result<Self> {
        let shared = Shared::begin(keyspace.engine().transactions(), options)?;
        Ok(Self(TransactionKeyspace { shared, keyspace: keyspace.clone() }))
    }

    /// Another keyspace of the same store, within this transaction.
    pub fn keyspace(&self, keyspace: &Keyspace) -> TransactionKeyspace {
        TransactionKeyspace { shared: self.shared.clone(), keyspace: keyspace.clone() }
    }

    /// Adds the writes of `batch`.
    ///
    /// # Errors
    ///
    /// An error for which [`Db::write`](crate::Db::write) would refuse `batch`, or one of the
    /// [transaction errors](crate#transaction-errors).
    pub fn write(&self, batch: &Batch) -> Result<()> {
        self.shared.with(|state| state.apply(&batch.0))
    }

    /// The bytes that the transaction holds. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        self.shared.memory()
    }

    /// Like [`Batch::use_reserve`]. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn use_reserve(&self) {
        self.shared.use_reserve();
    }

    /// Lets a buffered commit stay in this process until the next sync, which saves it a system
    /// call. A store with witnesses ignores this. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn defer(&self) {
        self.shared.defer();
    }

    /// Applies all writes or none. An optimistic transaction fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) if it writes, and what it read has changed.
    ///
    /// # Errors
    ///
    /// `Conflict` in that case, or one of the [transaction errors](crate#transaction-errors) or
    /// [write errors](crate#write-errors).
    pub fn commit(self) -> Result<Position> {
        self.shared.end(State::commit)
    }

    /// Like [`commit`](Self::commit), unless a commit with this `id` has been applied within the
    /// store's last 16 million changes. Ids survive a restart as their commits do.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `id` is empty, is longer than 512 bytes, or has been
    /// [resolved](crate::Db::resolve_request) as not applied. Otherwise, the errors of
    /// [`commit`](Self::commit).
    pub fn commit_once(self, id: impl AsRef<[u8]>) -> Result<Committed> {
        self.shared.end(|state| state.commit_once(id.as_ref()))
    }

    /// Promises that the transaction can commit, whatever happens, and keeps its locks until
    /// [`commit_prepared`](crate::Db::commit_prepared) or
    /// [`rollback_prepared`](crate::Db::rollback_prepared), across restarts too. The promise is at
    /// least [`Synced`](crate::Durability::Synced).
    ///
    /// # Errors
    ///
    /// - `AlreadyExists` if a transaction of this name is prepared.
    /// - `InvalidInput` if `name` is empty or has control characters.
    /// - `LimitExceeded` if `name` is longer than 255 bytes, or the writes and locks take more than
    ///   [`MAX_VALUE_LEN`](crate::MAX_VALUE_LEN).
    /// - `Conflict` if what an optimistic transaction read has changed.
    /// - One of the [transaction errors](crate#transaction-errors) or
    ///   [write errors](crate#write-errors).
    pub fn prepare(self, name: &str) -> Result<Position> {
        self.shared.end(|state| state.prepare(name))
    }

    /// Discards the writes, and releases the locks.
    pub fn rollback(self) {}
}

impl Drop for Transaction {
    /// Rolls back, so that keyspace views and iterators that live on do not keep the locks.
    fn drop(&mut self) {
        self.shared.roll_back();
    }
}

impl Deref for Transaction {
    type Target = TransactionKeyspace;

    fn deref(&self) -> &TransactionKeyspace {
        &self.0
    }
}

impl TransactionKeyspace {
    /// The value of `key`. A pessimistic transaction takes a shared lock.
    ///
    /// # Errors
    ///
    /// One of the [transaction errors](crate#transaction-errors).
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.on_key(key.as_ref(), |state, key| state.get(key, Mode::Shared))
    }

    /// Like [`get`](Self::get), with an exclusive lock. Use it for a key that will be written.
    ///
    /// # Errors
    ///
    /// One of the [transaction errors](crate#transaction-errors).
    pub fn get_for_update(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.on_key(key.as_ref(), |state, key| state.get(key, Mode::Exclusive))
    }

    /// The entries in `range`. A pessimistic transaction takes a shared lock on all of it; an
    /// optimistic one depends only on the part that it consumes.
    pub fn range(&self, range: impl KeyBounds) -> TransactionIter {
        self.scan(&range, Mode::Shared)
    }

    /// Like [`range`](Self::range), with an exclusive lock.
    pub fn range_for_update(&self, range: impl KeyBounds) -> TransactionIter {
        self.scan(&range, Mode::Exclusive)
    }

    /// The entries whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> TransactionIter {
        self.range(with_prefix(prefix.as_ref()))
    }

    /// Sets `key` to `value`.
    ///
    /// # Errors
    ///
    /// `LimitExceeded` if `key` or `value` is too long, or one of the
    /// [transaction errors](crate#transaction-errors).
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let value = value.as_ref();
        self.on_key(key.as_ref(), |state, key| {
            check_value(value).and_then(|()| state.set(key, Some(value)))
        })
    }

    /// Deletes `key`, if it is there.
    ///
    /// # Errors
    ///
    /// One of the [transaction errors](crate#transaction-errors).
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.on_key(key.as_ref(), |state, key| state.set(key, None))
    }

    /// Deletes the keys in `range`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `range` starts after its end, or an error of [`Transaction::write`].
    pub fn delete_range(&self, range: impl KeyBounds) -> Result<()> {
        self.shared
            .with(|state| state.apply(&Batch::new().delete_range_in(&self.keyspace, range).0))
    }

    fn on_key<T>(
        &self,
        key: &[u8],
        step: impl FnOnce(&mut State, &[u8]) -> Result<T>,
    ) -> Result<T> {
        self.shared.with(|state| {
            state.enter(self.keyspace.state()).and_then(|()| check_key(key))?;
            step(state, &self.keyspace.state().id().key(key))
        })
    }

    fn scan(&self, bounds: &impl KeyBounds, mode: Mode) -> TransactionIter {
        let range = key_range(self.keyspace.state().id(), bounds);
        let pin = self.shared.with(|state| {
            state.enter(self.keyspace.state())?;
            (!range.is_empty()).then(|| state.begin_scan(&range, mode)).transpose()
        });
        TransactionIter::new(self.shared.clone(), pin, range)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

impl fmt::Debug for TransactionKeyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionKeyspace").finish_non_exhaustive()
    }
}
