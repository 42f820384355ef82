//! A scan in one direction: of each key the newest version at a snapshot, unless it is deleted.
//!
//! Between steps a scan holds no MemTable. When the view has changed, it seeks again in the new
//! one, where its pinned snapshot has kept every version that it needs.

use std::sync::Arc;

use super::Reader;
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange, Sequence, successor};
use crate::memory::Charge;
use crate::memtable::MemCursor;
use crate::merge::Merge;
use crate::pointer::Value;
use crate::table::{Purpose, RunCursor};
use crate::tree::{DeadRange, View};
use crate::values::Follower;
use crate::{Error, ErrorKind, Result};

/// A step that passes over this many dead entries asks for them to be cleared away.
const WASTEFUL_STEP: u64 = 512;
/// The part of the pool, in percent, that scans may take from the indexes.
const MEMORY_SHARE: usize = 75;
/// A seek reads a block of every run, and so counts as this many point reads.
const SEEK_WEIGHT: u64 = 8;

pub(crate) struct Scan {
    direction: Direction,
    /// The last key that was returned or found deleted. It is empty before the first.
    pub(crate) last_key: Vec<u8>,
    open: Option<Open>,
}

struct Open {
    generation: u64,
    merge: Merge,
    /// Whether the current entry has been dealt with. Advancing past it is left to the next step,
    /// which may never come.
    spent: bool,
    /// This is made when the first pointer is followed.
    follower: Option<Box<Follower>>,
    _charge: Charge,
}

impl Scan {
    pub(crate) fn new(direction: Direction) -> Self {
        Self { direction, last_key: Vec::new(), open: None }
    }

    /// Gives back the cursors and their memory. The next step seeks again.
    pub(crate) fn park(&mut self) {
        self.open = None;
    }

    /// Moves `last_key` to the next live key in `range`, and returns its value.
    pub(crate) fn next(
        &mut self,
        reader: &Reader,
        range: &KeyRange,
        at: Sequence,
    ) -> Result<Option<Vec<u8>>> {
        let view = reader.tree.view();
        let Some((_, open)) = self.step(reader, &view, range, at)? else { return Ok(None) };
        let value = match open.merge.value()? {
            Value::Inline(value) => value.to_vec(),
            Value::Apart(pointer) => {
                let follower = open.follower.get_or_insert_default();
                follower.read(&view.version.values, &mut open.merge, pointer)?
            }
        };
        if value.len() > RunCursor::MEMORY {
            // The scan may hold a copy of this large value, which the memory budget does not count,
            // so the cursors are dropped. Seeking again costs less than reading the value did.
            self.park();
        }
        Ok(Some(value))
    }

    /// Like [`next`](Self::next), and opens no value. Says whether there was a key.
    pub(crate) fn next_key(
        &mut self,
        reader: &Reader,
        range: &KeyRange,
        at: Sequence,
    ) -> Result<bool> {
        self.step(reader, &reader.tree.view(), range, at).map(|found| found.is_some())
    }

    /// Like [`next`](Self::next), and follows no pointer. The caller keeps the view from changing.
    pub(crate) fn next_entry(
        &mut self,
        reader: &Reader,
        range: &KeyRange,
        at: Sequence,
    ) -> Result<Option<(Sequence, Value<Vec<u8>>)>> {
        let found = self.step(reader, &reader.tree.view(), range, at)?;
        found.map(|(sequence, open)| Ok((sequence, open.merge.value()?.to_owned()))).transpose()
    }

    /// Moves to the next live key. Returns its sequence number, and the cursors that stand on it.
    #[inline]
    fn step(
        &mut self,
        reader: &Reader,
        view: &View,
        range: &KeyRange,
        at: Sequence,
    ) -> Result<Option<(Sequence, &mut Open)>> {
        self.open.take_if(|open| open.generation != view.generation);
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let rest = rest_of(range, &self.last_key, self.direction);
                closed.insert(Open::new(reader, view, rest, self.direction, at)?)
            }
        };
        let mut passed = 0;
        let mut waste_start = None;
        let found = loop {
            if std::mem::replace(&mut open.spent, true) {
                open.merge.advance()?;
            }
            let Some((key, stamp)) = open.merge.head() else { break None };
            if stamp.sequence() > at || key == self.last_key {
                continue;
            }
            key.clone_into(&mut self.last_key);
            if stamp.is_value() && !view.hides(key, stamp.sequence(), at)? {
                break Some(stamp.sequence());
            }
            passed += 1;
            waste_start.get_or_insert_with(|| key.to_vec());
        };
        if let Some(first) = waste_start.filter(|_| passed >= WASTEFUL_STEP) {
            let low = (&first).min(&self.last_key);
            let high = (&first).max(&self.last_key);
            let range = KeyRange::new(low, &successor(high));
            reader.hints.note_dead_range(DeadRange { range, up_to: at, dead_entries: passed });
        }
        Ok(found.map(|sequence| (sequence, open)))
    }
}

fn rest_of(range: &KeyRange, last_key: &[u8], direction: Direction) -> KeyRange {
    match direction {
        _ if last_key.is_empty() => range.clone(),
        Direction::Forward => KeyRange::new(&successor(last_key), &range.end),
        Direction::Reverse => KeyRange::new(&range.start, last_key),
    }
}

impl Open {
    fn new(
        reader: &Reader,
        view: &View,
        range: KeyRange,
        direction: Direction,
        at: Sequence,
    ) -> Result<Self> {
        let range = Arc::new(range);
        let runs = &view.version.runs;
        let ahead = if view.version.values.is_empty() { 0 } else { Follower::MEMORY };
        let memory = (runs.len() + 1) * RunCursor::MEMORY + ahead;
        let charge = reader.tree.table_context().memory.try_charge(memory, MEMORY_SHARE);
        let charge = charge.ok_or_else(|| {
            let message = "the memory budget has no room for this scan; end other scans, wait for \
                           compaction, or raise the budget";
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        reader.hints.note_reads(&view.version, SEEK_WEIGHT);
        let mut merge = Merge::new(direction);
        for memtable in view.memtables() {
            merge.add(MemCursor::new(memtable, Arc::clone(&range), direction, at));
        }
        for run in runs {
            merge.add(RunCursor::new(
                Arc::clone(run),
                Arc::clone(&range),
                direction,
                Purpose::Scan,
            )?);
        }
        Ok(Self {
            generation: view.generation,
            merge,
            spent: false,
            follower: None,
            _charge: charge,
        })
    }
}
