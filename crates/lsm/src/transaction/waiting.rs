//! Taking a transaction's locks ahead of its steps, without a thread that waits for them.
//!
//! Each call says whether it has all its locks. If not, it keeps its place in the queue, and must be
//! made again once its waker has been woken. The caller decides when to give up.

use std::task::Waker;

use super::lock_table::{Mode, Span};
use super::locks::Locks;
use super::state::{Control, State};
use crate::Result;
use crate::key::KeyRange;

impl State {
    /// Takes the `wanted` locks. An optimistic transaction takes none.
    pub(crate) fn try_lock(&mut self, wanted: &[(Span, Mode)], waker: &Waker) -> Result<bool> {
        let Control::Pessimistic(locks) = &mut self.control else { return Ok(true) };
        let before = locks.held().len();
        let has_all = locks.try_acquire(wanted, waker)?;
        let new = locks.held().iter().skip(before);
        self.memory.take(new.map(|(span, _)| Locks::cost(span)).sum()).map(|()| has_all)
    }

    /// Does what [`lock_all`](Self::lock_all) does.
    pub(crate) fn try_lock_all(&mut self, waker: &Waker) -> Result<bool> {
        if matches!(self.control, Control::Pessimistic(_)) {
            return Ok(true);
        }
        let mut wanted = self.dependencies();
        // Those who lock in one order do not deadlock.
        wanted.sort_by(|(a, _), (b, _)| start_of(a).cmp(start_of(b)));
        let mut locks = match self.taken.take() {
            Some(locks) => locks,
            None => {
                self.memory.take(wanted.iter().map(|(span, _)| Locks::cost(span)).sum())?;
                self.manager.new_locks()?
            }
        };
        if !locks.try_acquire(&wanted, waker)? {
            self.taken = Some(locks);
            return Ok(false);
        }
        self.check_reads()?;
        self.control = Control::Pessimistic(locks);
        Ok(true)
    }

    /// Fails if something that an optimistic transaction has read has changed since.
    pub(crate) fn check_reads(&self) -> Result<()> {
        let Control::Optimistic { reads, .. } = &self.control else { return Ok(()) };
        reads.check(&self.manager.reader, std::iter::empty())
    }

    /// The locks that the transaction has, or that it would take before a commit.
    pub(crate) fn dependencies(&self) -> Vec<(Span, Mode)> {
        let reads = match &self.control {
            Control::Pessimistic(locks) => return locks.held().to_vec(),
            Control::Optimistic { reads, .. } => reads,
        };
        let range = |range: &KeyRange| Span::Range(range.clone().into());
        let keys = self.writes.entries.keys().map(|key| Span::Key(key.as_slice().into()));
        let written = keys.chain(self.writes.deleted.iter().map(range));
        let read = reads.keys().cloned().map(Span::Key).chain(reads.scans().map(range));
        let written = written.map(|span| (span, Mode::Exclusive));
        written.chain(read.map(|span| (span, Mode::Shared))).collect()
    }
}

fn start_of(span: &Span) -> &[u8] {
    match span {
        Span::Key(key) => key,
        Span::Range(range) => &range.start,
        Span::Set(set) => set.hull().0,
    }
}
