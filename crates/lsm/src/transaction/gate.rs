//! Writers that hold no locks of their own. They take none as long as no one else does.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{RwLock, RwLockReadGuard};

use super::key_set::KeySet;
use super::lock_table::{Mode, Span};
use super::locks::Locks;
use crate::engine::Engine;
use crate::key::KeyRange;
use crate::write::Operation;
use crate::{Batch, ErrorKind, Result};

/// A batch with more operations takes one lock on the set of them.
const MAX_LOCKS: usize = 1024;

#[derive(Default)]
pub(super) struct Gate {
    /// Transactions that hold locks, or may take some.
    lockers: AtomicUsize,
    passing: RwLock<()>,
}

impl Gate {
    fn try_pass(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let is_open = || self.lockers.load(SeqCst) == 0;
        is_open().then(|| self.passing.read()).filter(|_| is_open())
    }

    /// Returns once all who found the gate open have committed.
    pub(super) fn close(&self) {
        self.lockers.fetch_add(1, SeqCst);
        drop(self.passing.write());
    }

    pub(super) fn reopen(&self) {
        self.lockers.fetch_sub(1, SeqCst);
    }
}

/// Leave to commit a batch. It is kept until the commit is visible.
pub(crate) enum Pass<'a> {
    Free { _guard: RwLockReadGuard<'a, ()> },
    Locked { _locks: Locks },
}

impl Engine {
    /// Waits until no transaction has a lock on anything that `batch` writes.
    pub(crate) fn pass(&self, batch: &Batch) -> Result<Pass<'_>> {
        self.check_batch(batch)?;
        self.load_prepared()?;
        let table = &self.transactions.table;
        if let Some(guard) = table.gate.try_pass() {
            return Ok(Pass::Free { _guard: guard });
        }
        let locks = self.lock_spans(&spans(batch), Mode::Blind, || Locks::for_writer(table))?;
        Ok(Pass::Locked { _locks: locks })
    }

    /// Keeps every other writer, and every pessimistic reader, out of `range`.
    pub(crate) fn lock_out(&self, range: KeyRange) -> Result<Locks> {
        self.prepare_to_write().and_then(|()| self.load_prepared())?;
        let new = || Locks::for_transaction(&self.transactions.table);
        self.lock_spans(&[Span::Range(range.into())], Mode::Exclusive, new)
    }

    fn lock_spans(&self, spans: &[Span], mode: Mode, new: impl Fn() -> Locks) -> Result<Locks> {
        let start = Instant::now();
        loop {
            let mut locks = new();
            let acquired = spans.iter().try_for_each(|span| {
                let left = self.config.lock_timeout.saturating_sub(start.elapsed());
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

fn spans(batch: &Batch) -> Vec<Span> {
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
