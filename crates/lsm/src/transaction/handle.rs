//! A transaction, as a program holds it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lock_table::Mode;
use super::state::State;
use super::{TransactionIter, TransactionOptions};
use crate::api::{Space, key_range, with_prefix};
use crate::write::{check_key, check_value};
use crate::{Batch, Db, Error, KeyBounds, Keyspace, Position, Result};

/// Reads and writes that take effect as if nothing else ran between them.
///
/// It dereferences to its view of the default keyspace. Any error rolls it back, and every later
/// call repeats that error. Dropping it rolls it back too.
pub struct Transaction(pub(super) TransactionKeyspace);

/// One keyspace as a [`Transaction`] sees it, its own writes included.
#[derive(Clone)]
pub struct TransactionKeyspace {
    pub(super) shared: Shared,
    keyspace: Keyspace,
}

/// The open transaction, or why it has ended.
#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Result<State, Option<Error>>>>);

impl Shared {
    /// Runs a step, whose failure ends the transaction.
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        let open = state.as_mut().map_err(|why| ended(why))?;
        let output = step(open).and_then(|output| open.memory.settle().map(|()| output));
        output.inspect_err(|error| *state = Err(Some(error.clone())))
    }

    /// Runs the last step.
    pub(super) fn end<T>(&self, step: impl FnOnce(State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        let output = std::mem::replace(&mut *state, Err(None)).map_err(|why| ended(&why));
        output.and_then(step).inspect_err(|error| *state = Err(Some(error.clone())))
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.0.lock().as_ref().err()?.clone()
    }
}

fn ended(why: &Option<Error>) -> Error {
    why.clone().unwrap_or_else(|| Error::invalid("the transaction has ended"))
}

impl Db {
    /// Begins a transaction. [`transact`](Self::transact) also runs it again after a conflict.
    pub fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        Transaction::begin(self, options)
    }
}

impl Transaction {
    pub(super) fn begin(keyspace: &Keyspace, options: TransactionOptions) -> Result<Self> {
        let shared = Shared(Arc::new(Mutex::new(Ok(State::begin(&keyspace.engine, options)?))));
        Ok(Self(TransactionKeyspace { shared, keyspace: keyspace.clone() }))
    }

    /// Another keyspace of the same store, within this transaction.
    pub fn keyspace(&self, keyspace: &Keyspace) -> TransactionKeyspace {
        TransactionKeyspace { shared: self.shared.clone(), keyspace: keyspace.clone() }
    }

    /// Adds the writes of `batch`.
    pub fn write(&self, batch: &Batch) -> Result<()> {
        self.shared.with(|state| state.apply(batch))
    }

    /// The bytes that the transaction holds. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        self.shared.0.lock().as_ref().map_or(0, |state| state.memory.used())
    }

    /// Like [`Batch::use_reserve`]. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn use_reserve(&self) {
        self.shared.0.lock().iter_mut().for_each(|state| state.uses_reserve = true);
    }

    /// Applies all writes or none. An optimistic transaction fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) if it writes, and what it read has changed.
    pub fn commit(self) -> Result<Position> {
        self.shared.end(State::commit)
    }

    /// Discards the writes, and releases the locks.
    pub fn rollback(self) {}
}

impl Drop for Transaction {
    /// Views and iterators may live on, and must not keep the locks.
    fn drop(&mut self) {
        let mut state = self.shared.0.lock();
        if state.is_ok() {
            *state = Err(None);
        }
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
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.on_key(key.as_ref(), |state, key| state.get(key, Mode::Shared))
    }

    /// Like [`get`](Self::get), with an exclusive lock. Use it for a key that will be written.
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
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let value = value.as_ref();
        self.on_key(key.as_ref(), |state, key| {
            check_value(value).and_then(|()| state.set(key, Some(value)))
        })
    }

    /// Deletes `key`, if it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.on_key(key.as_ref(), |state, key| state.set(key, None))
    }

    /// Deletes the keys in `range`.
    pub fn delete_range(&self, range: impl KeyBounds) -> Result<()> {
        self.shared.with(|state| state.apply(Batch::new().delete_range_in(&self.keyspace, range)))
    }

    fn on_key<T>(
        &self,
        key: &[u8],
        step: impl FnOnce(&mut State, &[u8]) -> Result<T>,
    ) -> Result<T> {
        self.shared.with(|state| {
            state.enter(self.space()).and_then(|()| check_key(key))?;
            step(state, &self.space().id.key(key))
        })
    }

    fn scan(&self, bounds: &impl KeyBounds, mode: Mode) -> TransactionIter {
        let range = key_range(self.space().id, bounds);
        let pin = self.shared.with(|state| {
            state.enter(self.space())?;
            (!range.is_empty()).then(|| state.begin_scan(&range, mode)).transpose()
        });
        TransactionIter::new(self.shared.clone(), pin, range)
    }

    fn space(&self) -> &Arc<Space> {
        self.keyspace.space()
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
