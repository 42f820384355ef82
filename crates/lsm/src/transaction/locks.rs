//! The locks of one owner.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::deadlock::Owner;
use super::lock_table::{Hold, LockTable, Mode, SHARDS, Span, timed_out};
use crate::Result;
use crate::codec::{Decoder, Encode};
use crate::key::KeyRange;

/// The locks that one owner holds. They are all released when this is dropped.
pub(crate) struct Locks {
    table: Arc<LockTable>,
    owner: Owner,
    held: Vec<(Span, Mode)>,
    /// The lock that it is in the queue for, and may hold a part of.
    waiting: Option<(Span, Mode)>,
    closes_gate: bool,
}

impl Locks {
    /// Makes an empty set for a transaction. It closes the gate, and so waits for the writers that
    /// are committing without locks.
    pub(super) fn for_transaction(table: &Arc<LockTable>) -> Self {
        table.gate.close();
        Self::new(table, true)
    }

    /// Like [`for_transaction`](Self::for_transaction), and waits no longer than `timeout`.
    pub(super) fn for_transaction_within(
        table: &Arc<LockTable>,
        timeout: Duration,
    ) -> Result<Self> {
        let is_clear = table.gate.close_within(timeout);
        let locks = Self::new(table, true);
        if is_clear { Ok(locks) } else { Err(timed_out()) }
    }

    /// Makes an empty set for one plain write, which has read nothing.
    pub(super) fn for_writer(table: &Arc<LockTable>) -> Self {
        Self::new(table, false)
    }

    fn new(table: &Arc<LockTable>, closes_gate: bool) -> Self {
        let (table, owner) = (Arc::clone(table), table.new_owner());
        Self { table, owner, held: Vec::new(), waiting: None, closes_gate }
    }

    /// Takes a lock, and says whether it is a new one. After an error, the caller must drop the
    /// whole set.
    pub(super) fn acquire(&mut self, span: Span, mode: Mode, timeout: Duration) -> Result<bool> {
        let is_new = self.table.acquire(&span, Hold { owner: self.owner, mode }, timeout);
        if !matches!(is_new, Ok(false)) {
            self.held.push((span, mode));
        }
        is_new
    }

    /// Takes the `wanted` locks without waiting, and says whether it has them all. If not, the same
    /// must be asked for again once `waker` has been woken, or the whole set be dropped.
    pub(super) fn try_acquire(&mut self, wanted: &[(Span, Mode)], waker: &Waker) -> Result<bool> {
        for (span, mode) in wanted {
            let hold = Hold { owner: self.owner, mode: *mode };
            match self.table.try_acquire(span, hold, waker) {
                Ok(Some(false)) => {}
                Ok(Some(true)) => {
                    self.waiting = None;
                    self.held.push((span.clone(), *mode));
                }
                waits => {
                    self.waiting = Some((span.clone(), *mode));
                    return waits.map(|_| false);
                }
            }
        }
        Ok(true)
    }

    pub(super) fn held(&self) -> &[(Span, Mode)] {
        &self.held
    }

    /// Takes a lock at once, even if others hold a conflicting one, and says whether it is new.
    pub(super) fn impose(&mut self, span: Span, mode: Mode) -> bool {
        let is_new = self.table.impose(&span, Hold { owner: self.owner, mode });
        if is_new {
            self.held.push((span, mode));
        }
        is_new
    }

    /// The memory that a lock takes, here and in the table.
    pub(super) fn cost(span: &Span) -> usize {
        match span {
            Span::Key(key) => 160 + key.len(),
            Span::Range(range) => 160 + 64 * SHARDS + range.start.len() + range.end.len(),
            // It lasts only for one commit, and like its batch is not counted.
            Span::Set(_) => 0,
        }
    }

    /// The memory that all these locks take.
    pub(super) fn memory(&self) -> usize {
        self.held.iter().map(|(span, _)| Self::cost(span)).sum()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_len(self.held.len());
        for (span, mode) in &self.held {
            out.push(u8::from(*mode == Mode::Exclusive));
            out.push(u8::from(!matches!(span, Span::Key(_))));
            match span {
                Span::Key(key) => out.put_bytes(key),
                Span::Range(range) => range.encode(out),
                // No transaction locks a set. If one did, this would lock more, and never less.
                Span::Set(set) => KeyRange::new(set.hull().0, set.hull().1).encode(out),
            }
        }
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Vec<(Span, Mode)>> {
        let count = input.count()?;
        let lock = |_| {
            let mode = *[Mode::Shared, Mode::Exclusive].get(usize::from(input.byte()?))?;
            match input.byte()? {
                0 => Some((Span::Key(input.bytes()?.into()), mode)),
                1 => Some((Span::Range(KeyRange::decode(input)?.into()), mode)),
                _ => None,
            }
        };
        (0..count).map(lock).collect()
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.waiting.iter().for_each(|(span, _)| self.table.withdraw(span, self.owner));
        self.held.extend(self.waiting.take());
        self.held.iter().for_each(|(span, _)| self.table.release_key(span, self.owner));
        if self.held.iter().any(|(span, _)| !matches!(span, Span::Key(_))) {
            self.table.release_ranges(self.owner);
        }
        if self.closes_gate {
            self.table.gate.reopen();
        }
    }
}
