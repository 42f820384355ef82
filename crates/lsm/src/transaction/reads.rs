//! What an optimistic transaction has read, and whether that still holds.
//!
//! Its snapshot keeps compaction from dropping any trace of a later change, so the tree itself
//! answers, and nothing is remembered on a transaction's behalf.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use crate::engine::Engine;
use crate::key::{Direction, KeyRange, MAX_SEQUENCE, Sequence};
use crate::memtable::{MemCursor, MemTable};
use crate::range_delete::RangeDeletes;
use crate::read::{Cursor, Lookup};
use crate::table::{Purpose, RunCursor, Table};
use crate::version::Run;
use crate::write::Operation;
use crate::{Batch, Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Reads {
    /// Nothing that was read had changed by this sequence number.
    pub(super) since: Sequence,
    pub(super) keys: BTreeSet<Arc<[u8]>>,
    /// The parts of scans that were consumed. Some may be empty.
    pub(super) ranges: Vec<KeyRange>,
}

impl Reads {
    /// Does the part of the check that may read files, so that the commit leader seldom has to.
    pub(super) fn check_early(&mut self, engine: &Engine) -> Result<()> {
        let now = engine.visible.load(Acquire);
        if engine.view.load().version.tables().any(|table| table.meta.newest > self.since) {
            self.check(engine, std::iter::empty())?;
            self.since = now;
        }
        Ok(())
    }

    /// Fails if a commit, or one of the `pending` batches, has changed anything that was read.
    pub(crate) fn check<'a>(
        &self,
        engine: &Engine,
        pending: impl Iterator<Item = &'a Batch>,
    ) -> Result<()> {
        if pending.flat_map(Batch::operations).any(|operation| self.is_changed_by(operation))
            || engine.read(|| self.has_changed(engine))?
        {
            let message = "another write has changed what the transaction read; run it again";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    fn is_changed_by(&self, operation: Operation<'_>) -> bool {
        match operation {
            Operation::Put { key, .. } | Operation::Delete { key } => {
                self.keys.contains(key) || self.scans().any(|range| range.contains(key))
            }
            Operation::DeleteRange { start, end } => self.meets(&KeyRange::new(start, end)),
        }
    }

    fn meets(&self, deleted: &KeyRange) -> bool {
        use std::ops::Bound::{Included, Unbounded};
        let first = self.keys.range::<[u8], _>((Included(&*deleted.start), Unbounded)).next();
        !deleted.is_empty()
            && (first.is_some_and(|key| deleted.contains(key))
                || self.scans().any(|range| range.overlaps(deleted)))
    }

    pub(super) fn scans(&self) -> impl Iterator<Item = &KeyRange> {
        self.ranges.iter().filter(|range| !range.is_empty())
    }

    fn has_changed(&self, engine: &Engine) -> Result<bool> {
        let view = engine.view.load();
        for memtable in view.memtables().filter(|it| it.last_sequence() > Some(self.since)) {
            if self.has_changed_in_memory(engine, memtable)? {
                return Ok(true);
            }
        }
        for table in view.version.tables().filter(|table| table.meta.newest > self.since) {
            if self.has_changed_in_table(engine, table)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_changed_in_memory(&self, engine: &Engine, memtable: &Arc<MemTable>) -> Result<bool> {
        let is_newer = |key| memtable.newest(&latest(engine, key)) > self.since;
        if self.keys.iter().any(|key| is_newer(key))
            || memtable.has_deleted(self.since, |range| self.meets(range))
        {
            return Ok(true);
        }
        self.has_changed_in_scans(|range| {
            Ok(MemCursor::new(memtable, range, Direction::Forward, MAX_SEQUENCE))
        })
    }

    fn has_changed_in_table(&self, engine: &Engine, table: &Arc<Table>) -> Result<bool> {
        for key in self.keys.iter().filter(|key| table.meta.range.contains(key)) {
            if table.get(&latest(engine, key))?.is_some_and(|it| it.stamp.sequence() > self.since) {
                return Ok(true);
            }
        }
        if table.with_range_deletes(|deletes| self.is_deleted(deletes))? {
            return Ok(true);
        }
        if !self.scans().any(|range| range.overlaps(&table.meta.range)) {
            return Ok(false);
        }
        self.has_changed_in_scans(|range| {
            let run = Run::new(0, vec![Arc::clone(table)])?;
            RunCursor::new(run, range, Direction::Forward, Purpose::Scan)
        })
    }

    fn is_deleted(&self, deletes: &RangeDeletes) -> bool {
        deletes.since(self.since).any(|delete| self.meets(&delete.range))
    }

    fn has_changed_in_scans<C: Cursor>(
        &self,
        open: impl Fn(Arc<KeyRange>) -> Result<C>,
    ) -> Result<bool> {
        for range in self.scans() {
            let mut cursor = open(Arc::new(range.clone()))?;
            while let Some((_, stamp)) = cursor.head() {
                if stamp.sequence() > self.since {
                    return Ok(true);
                }
                cursor.advance()?;
            }
        }
        Ok(false)
    }
}

fn latest<'a>(engine: &Engine, key: &'a [u8]) -> Lookup<'a> {
    Lookup { key, hash: engine.tables.hash(key), at: MAX_SEQUENCE }
}
