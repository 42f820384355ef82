//! What the transactions of one store share, and the way in for writes that are no transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLockReadGuard;

use super::key_set::KeySet;
use super::lock_table::{LockTable, Mode, Span};
use super::locks::Locks;
use super::registry::Registry;
use crate::batch::{Operation, WriteBatch};
use crate::config::Config;
use crate::health::Health;
use crate::key::KeyRange;
use crate::keyspace::KeyspaceState;
use crate::read::Reader;
use crate::tree::Tree;
use crate::write::Writer;
use crate::{Durability, ErrorKind, Position, Result};

/// A batch with more operations takes one lock on the set of them.
const MAX_LOCKS: usize = 1024;

/// Owns the lock table and the prepared transactions. Every write passes through it, so that none
/// changes a key that a transaction has locked.
///
/// Every transaction counts a reference to it. The alignment keeps that count off the cache line
/// that writes use.
#[repr(align(64))]
pub(crate) struct TransactionManager {
    pub(super) table: Arc<LockTable>,
    pub(super) prepared: Registry,
    pub(super) lock_timeout: Duration,
    pub(super) writer: Arc<Writer>,
    pub(super) reader: Arc<Reader>,
    pub(super) tree: Arc<Tree>,
    pub(super) health: Arc<Health>,
}

/// Keeps transactions off the keys of one batch, until its commit is visible.
pub(super) enum WriteGuard<'a> {
    /// No transaction holds locks, and none can take any meanwhile.
    Unlocked {
        _gate: RwLockReadGuard<'a, ()>,
    },
    Locked {
        _locks: Locks,
    },
    /// The batch is in a replicated log. Whoever put it there has taken its locks before.
    Replicated,
}

impl TransactionManager {
    pub(crate) fn new(
        config: &Config,
        writer: Arc<Writer>,
        reader: Arc<Reader>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            table: Arc::new(LockTable::new(config.manual)),
            prepared: Registry::default(),
            lock_timeout: config.lock_timeout,
            writer,
            reader,
            tree,
            health,
        }
    }

    /// Commits `batch` once no transaction has a lock on anything that it writes.
    pub(crate) fn write(&self, batch: WriteBatch, durability: Durability) -> Result<Position> {
        let guard = self.lock_for_write(&batch)?;
        self.writer.write_locked(guard, batch, durability, None)
    }

    /// Waits until no transaction has a lock on anything that `batch` writes.
    pub(super) fn lock_for_write(&self, batch: &WriteBatch) -> Result<WriteGuard<'_>> {
        self.writer.check_batch(batch)?;
        self.load_prepared()?;
        if batch.is_replicated() {
            return Ok(WriteGuard::Replicated);
        }
        if let Some(gate) = self.table.gate.try_enter() {
            return Ok(WriteGuard::Unlocked { _gate: gate });
        }
        Ok(WriteGuard::Locked { _locks: self.lock_blind(batch, self.lock_timeout)? })
    }

    /// Keeps every other writer, and every pessimistic reader, out of `range`.
    pub(crate) fn lock_range(&self, range: KeyRange) -> Result<Locks> {
        self.writer.prepare_to_write()?;
        self.load_prepared()?;
        let new = |_| Ok(Locks::for_transaction(&self.table));
        lock_spans(&[Span::Range(range.into())], Mode::Exclusive, self.lock_timeout, new)
    }

    /// Locks what `batch` writes, for a command that is yet to be put in order. It never goes
    /// through the gate, since the locks outlast the call. It does not wait for the log either.
    pub(crate) fn lock_proposed_write(
        &self,
        batch: &WriteBatch,
        timeout: Option<Duration>,
    ) -> Result<Locks> {
        self.health.check_readable()?;
        batch.check(self.tree.instance())?;
        self.load_prepared()?;
        let locks = self.lock_blind(batch, timeout.unwrap_or(self.lock_timeout))?;
        // A drop may have held the lock that this has waited for.
        batch.check(self.tree.instance()).map(|()| locks)
    }

    /// Like [`lock_proposed_write`](Self::lock_proposed_write), for the drop of `keyspace`.
    pub(crate) fn lock_proposed_drop(
        &self,
        keyspace: &KeyspaceState,
        timeout: Option<Duration>,
    ) -> Result<Locks> {
        self.health.check_readable()?;
        self.load_prepared()?;
        let all = [Span::Range(keyspace.id().range().into())];
        let new = |left| Locks::for_transaction_within(&self.table, left);
        let locks = lock_spans(&all, Mode::Exclusive, timeout.unwrap_or(self.lock_timeout), new)?;
        keyspace.check(self.tree.instance()).map(|()| locks)
    }

    /// Takes `locks` at once, whoever else holds them. A replicated log has recorded them.
    pub(crate) fn impose(&self, locks: Vec<(Span, Mode)>) -> Result<Locks> {
        let mut held = self.new_locks()?;
        locks.into_iter().for_each(|(span, mode)| _ = held.impose(span, mode));
        Ok(held)
    }

    /// Makes an empty set of locks for a pessimistic transaction.
    pub(super) fn new_locks(&self) -> Result<Locks> {
        self.load_prepared().map(|()| Locks::for_transaction(&self.table))
    }

    fn lock_blind(&self, batch: &WriteBatch, timeout: Duration) -> Result<Locks> {
        lock_spans(&spans(batch), Mode::Blind, timeout, |_| Ok(Locks::for_writer(&self.table)))
    }
}

/// Locks `spans` in a set that `new` makes, which is told how much of `timeout` is left.
fn lock_spans(
    spans: &[Span],
    mode: Mode,
    timeout: Duration,
    new: impl Fn(Duration) -> Result<Locks>,
) -> Result<Locks> {
    let start = Instant::now();
    let left = || timeout.saturating_sub(start.elapsed());
    loop {
        let mut locks = new(left())?;
        match spans.iter().try_for_each(|span| locks.acquire(span.clone(), mode, left()).map(drop))
        {
            // Nothing was read under these locks, so after a deadlock it is safe to start over.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            result => return result.map(|()| locks),
        }
    }
}

fn spans(batch: &WriteBatch) -> Vec<Span> {
    if batch.len() > MAX_LOCKS {
        return vec![Span::Set(KeySet::written_by(batch).into())];
    }
    let span = |operation| match operation {
        Operation::Put { key, .. } | Operation::Delete { key } => Some(Span::Key(key.into())),
        Operation::DeleteRange { start, end } => {
            (start < end).then(|| Span::Range(KeyRange::new(start, end).into()))
        }
    };
    batch.operations().filter_map(span).collect()
}
