//! The two stages of a commit, which overlap: one group is appended to the log and synced while the
//! group before it is added to the MemTable.
//!
//! Each stage has a lock, and a group takes the second before it lets go of the first. So groups
//! pass both in the same order, and at most one is logged but not yet visible.

use parking_lot::MutexGuard;

use super::{CommitLog, LogGuard, Reach, Wal};
use crate::batch::Commit;
use crate::key::Sequence;
use crate::memtable::Footprint;
use crate::pointer::Pointer;
use crate::{Error, Result};

/// The first stage. Its holder may append, and must [`drain`](Self::drain) to do anything else.
pub(crate) struct Appending<'a> {
    log: &'a CommitLog,
    wal: LogGuard<'a>,
}

/// The second stage. Its holder may add the group that it has appended to the active MemTable, and
/// make it visible.
pub(crate) struct Applying<'a>(MutexGuard<'a, Vec<Pointer>>);

impl<'a> Appending<'a> {
    #[inline]
    pub(crate) fn begin(log: &'a CommitLog) -> Self {
        Self { log, wal: log.wal.lock() }
    }

    /// The footprint of the group that was appended last, unless that is visible by now.
    #[inline]
    pub(crate) fn unapplied(&self) -> Option<Footprint> {
        let wal = self.wal.as_ref()?;
        (wal.last_offered > self.log.tree.visible()).then_some(wal.last_footprint)
    }

    /// The last sequence number that has been given out.
    #[inline]
    pub(crate) fn last_sequence(&self) -> Sequence {
        self.log.tree.visible().max(self.wal.as_ref().map_or(0, Wal::last_offered))
    }

    /// Waits for the group before, and then allows all that [`CommitLog::lock`] does.
    #[inline]
    pub(crate) fn drain(&mut self) -> &mut Option<Wal> {
        self.log.drained(&mut self.wal)
    }

    /// Appends `commits`, which have this `footprint` and end at `last`, as one record.
    #[inline]
    pub(crate) fn append<'c>(
        &mut self,
        commits: impl Iterator<Item = Commit<'c>>,
        (footprint, last): (Footprint, Sequence),
        reach: Reach,
    ) -> Result<()> {
        let wal = self.wal.as_mut().ok_or_else(Error::closed)?;
        (wal.last_footprint, wal.last_offered) = (footprint, last);
        self.log.append(wal, commits, reach)
    }

    /// Waits for the group before, and leaves the log to the next.
    #[inline]
    pub(crate) fn finish(mut self) -> Applying<'a> {
        let mut pointers = self.log.applying.lock();
        match self.wal.as_mut().and_then(|wal| wal.attaching.as_mut()) {
            Some(attaching) => std::mem::swap(&mut *pointers, &mut attaching.pointers),
            None => pointers.clear(),
        }
        Applying(pointers)
    }
}

impl Applying<'_> {
    /// The pointers to the values that were attached to the group's record, in order.
    #[inline]
    pub(crate) fn attached(&self) -> impl Iterator<Item = Pointer> {
        self.0.iter().copied()
    }
}
