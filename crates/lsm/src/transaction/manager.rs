//! What the transactions of one store share, and the way in for writes that are no transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLockReadGuard;

use super::key_set::KeySet;
use super::lock_table::{LockTable, Mode, Span};
use super::locks::Locks;
use super::registry::Registry;
use crate::batch::{Operation, WriteBatch};
use crate::health::Health;
use crate::key::KeyRange;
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
        lock_timeout: Duration,
        writer: Arc<Writer>,
        reader: Arc<Reader>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            table: Arc::default(),
            prepared: Registry::default(),
            lock_timeout,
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
        let new = || Locks::for_writer(&self.table);
        let locks = self.lock_spans(&spans(batch), Mode::Blind, new)?;
        Ok(WriteGuard::Locked { _locks: locks })
    }

    /// Keeps every other writer, and every pessimistic reader, out of `range`.
    pub(crate) fn lock_range(&self, range: KeyRange) -> Result<Locks> {
        self.writer.prepare_to_write()?;
        self.load_prepared()?;
        let new = || Locks::for_transaction(&self.table);
        self.lock_spans(&[Span::Range(range.into())], Mode::Exclusive, new)
    }

    /// Makes an empty set of locks for a pessimistic transaction.
    pub(super) fn new_locks(&self) -> Result<Locks> {
        self.load_prepared().map(|()| Locks::for_transaction(&self.table))
    }

    fn lock_spans(&self, spans: &[Span], mode: Mode, new: impl Fn() -> Locks) -> Result<Locks> {
        let start = Instant::now();
        loop {
            let mut locks = new();
            let acquired = spans.iter().try_for_each(|span| {
                let left = self.lock_timeout.saturating_sub(start.elapsed());
                locks.acquire(span.clone(), mode, left).map(drop)
            });
            match acquired {
                // Nothing was read under these locks, so after a deadlock it is safe to start over.
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                result => return result.map(|()| locks),
            }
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
