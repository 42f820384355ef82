//! What an optimistic transaction has read, and whether that still holds.
//!
//! Its snapshot keeps compaction from dropping any trace of a later change, so the tree itself
//! answers, and nothing is remembered on a transaction's behalf.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Reader;
use crate::batch::{Operation, WriteBatch};
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange, MAX_SEQUENCE, Sequence};
use crate::lookup::Lookup;
use crate::memtable::{MemCursor, MemTable};
use crate::range_delete::RangeDeletes;
use crate::table::{Purpose, Run, RunCursor, Table};
use crate::{Error, ErrorKind, Result};

pub(crate) struct ReadSet {
    /// Nothing that was read had changed by this sequence number.
    since: Sequence,
    keys: BTreeSet<Arc<[u8]>>,
    /// The parts of scans that were consumed. Some may be empty.
    ranges: Vec<KeyRange>,
}

impl ReadSet {
    /// Makes an empty set for a transaction that reads the snapshot at `since`.
    pub(crate) fn new(since: Sequence) -> Self {
        Self { since, keys: BTreeSet::new(), ranges: Vec::new() }
    }

    /// Adds a key that was read, and says whether it is a new one.
    pub(crate) fn add_key(&mut self, key: &[u8]) -> bool {
        self.keys.insert(key.into())
    }

    /// Records that a scan has `read` this range so far. `slot` holds the index of the scan's
    /// earlier record, which is replaced and returned.
    pub(crate) fn note_scan(
        &mut self,
        slot: &mut Option<usize>,
        read: KeyRange,
    ) -> Option<KeyRange> {
        let slot = *slot.get_or_insert(self.ranges.len());
        if let Some(noted) = self.ranges.get_mut(slot) {
            return Some(std::mem::replace(noted, read));
        }
        self.ranges.push(read);
        None
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.keys.iter()
    }

    /// Does the part of the check that may read files, so that the commit leader seldom has to.
    pub(crate) fn check_early(&mut self, reader: &Reader) -> Result<()> {
        let now = reader.tree.visible();
        if reader.tree.view().version.tables().any(|table| table.meta.newest > self.since) {
            self.check(reader, std::iter::empty())?;
            self.since = now;
        }
        Ok(())
    }

    /// Fails if a commit, or one of the `pending` batches, has changed anything that was read.
    pub(crate) fn check<'a>(
        &self,
        reader: &Reader,
        pending: impl Iterator<Item = &'a WriteBatch>,
    ) -> Result<()> {
        if pending.flat_map(WriteBatch::operations).any(|operation| self.is_changed_by(operation))
            || reader.checked(|| self.has_changed(reader))?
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

    pub(crate) fn scans(&self) -> impl Iterator<Item = &KeyRange> {
        self.ranges.iter().filter(|range| !range.is_empty())
    }

    fn has_changed(&self, reader: &Reader) -> Result<bool> {
        let view = reader.tree.view();
        for memtable in view.memtables().filter(|it| it.last_sequence() > Some(self.since)) {
            if self.has_changed_in_memory(reader, memtable)? {
                return Ok(true);
            }
        }
        for table in view.version.tables().filter(|table| table.meta.newest > self.since) {
            if self.has_changed_in_table(reader, table)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_changed_in_memory(&self, reader: &Reader, memtable: &Arc<MemTable>) -> Result<bool> {
        let is_newer = |key| memtable.newest(&latest(reader, key)) > self.since;
        if self.keys.iter().any(|key| is_newer(key))
            || memtable.has_deleted(self.since, |range| self.meets(range))
        {
            return Ok(true);
        }
        self.has_changed_in_scans(|range| {
            Ok(MemCursor::new(memtable, range, Direction::Forward, MAX_SEQUENCE))
        })
    }

    fn has_changed_in_table(&self, reader: &Reader, table: &Arc<Table>) -> Result<bool> {
        for key in self.keys.iter().filter(|key| table.meta.range.contains(key)) {
            if table.get(&latest(reader, key))?.is_some_and(|it| it.stamp.sequence() > self.since) {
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

fn latest<'a>(reader: &Reader, key: &'a [u8]) -> Lookup<'a> {
    Lookup { key, hash: reader.tree.table_context().hash(key), at: MAX_SEQUENCE }
}
