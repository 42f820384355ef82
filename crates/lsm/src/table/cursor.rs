//! Scanning a sorted run of tables, in either direction.

use std::ops::Range;
use std::sync::Arc;

use super::block::{BlockLocation, BlockReader, MAX_WHOLE_READ};
use super::index::{Partition, Span, Summary};
use super::key_block::Place;
use super::{Run, Table};
use crate::Result;
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange, Sequence, Stamp};
use crate::memory::Charge;
use crate::pointer::{Pointer, Value};

/// Read-ahead up to this size is included in [`RunCursor::MEMORY`]. More is charged to the pool.
const FREE_READ_AHEAD: u64 = 20 << 10;
const MAX_READ_AHEAD: u64 = 128 << 10;
/// A cursor looks at most this many entries ahead.
const MAX_LOOK_AHEAD: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A scan may be short, so its read-ahead starts small and grows. It caches the index.
    Scan,
    /// A merge or a verification reads everything once, so it reads far ahead from the start, and
    /// caches no index partition.
    FullRead,
}

/// Yields every version of the keys in a range. The versions of one key come newest first.
pub(crate) struct RunCursor {
    run: Arc<Run>,
    range: Arc<KeyRange>,
    direction: Direction,
    purpose: Purpose,
    // For each depth, from tables down to entries, these hold what is open and which of its parts
    // are still to come.
    tables: Range<usize>,
    table: Option<(Arc<Table>, Arc<Summary>)>,
    partitions: Range<usize>,
    partition: Option<Arc<Partition>>,
    blocks: Range<usize>,
    block: BlockReader,
    entries: Range<usize>,
    /// The current entry, and those that are yielded after it in the block's own order.
    current: Range<usize>,
    /// Whether the open block's pointers have been [looked ahead](Cursor::look_ahead) to.
    has_looked_ahead: bool,
    read_ahead: u64,
    read_ahead_charge: Option<Charge>,
}

impl RunCursor {
    /// The memory that one cursor needs, beside what it charges for itself.
    pub(crate) const MEMORY: usize = FREE_READ_AHEAD as usize + (8 << 10);

    pub(crate) fn new(
        run: Arc<Run>,
        range: Arc<KeyRange>,
        direction: Direction,
        purpose: Purpose,
    ) -> Result<Self> {
        let mut cursor = Self {
            tables: run.overlapping(&range),
            run,
            range,
            direction,
            purpose,
            table: None,
            partitions: 0..0,
            partition: None,
            blocks: 0..0,
            block: BlockReader::default(),
            entries: 0..0,
            current: 0..0,
            has_looked_ahead: false,
            read_ahead: if purpose == Purpose::FullRead { MAX_READ_AHEAD } else { 0 },
            read_ahead_charge: None,
        };
        cursor.load_head()?;
        Ok(cursor)
    }

    /// Makes a cursor that reads all of `table` once, from the front.
    pub(crate) fn of_whole(table: &Arc<Table>) -> Result<Self> {
        let run = Run::new(0, vec![Arc::clone(table)])?;
        Self::new(run, Arc::new(KeyRange::all()), Direction::Forward, Purpose::FullRead)
    }

    /// The pointer of the head, if it has one. This opens no value.
    pub(crate) fn pointer(&self) -> Option<Pointer> {
        match self.block.keys.entry(self.current.clone().next()?)?.place {
            Place::Apart(pointer) => Some(pointer),
            _ => None,
        }
    }

    /// Moves on until there is a head, or nothing is left.
    fn load_head(&mut self) -> Result<()> {
        while self.current.is_empty() {
            if !self.entries.is_empty() {
                self.take_entries();
            } else if let Some(block) = self.direction.next(&mut self.blocks) {
                self.enter_block(block)?;
            } else if let Some(partition) = self.direction.next(&mut self.partitions) {
                self.enter_partition(partition)?;
            } else if let Some(table) = self.direction.next(&mut self.tables) {
                self.enter_table(table)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Moves the next entries into `current`. In reverse that is one key at a time, because keys
    /// descend but the versions of each still come newest first.
    fn take_entries(&mut self) {
        let start = match self.direction {
            Direction::Forward => self.entries.start,
            Direction::Reverse => self.block.keys.newest_version(self.entries.end - 1),
        };
        self.current = start..self.entries.end;
        self.entries.end = start;
    }

    fn enter_table(&mut self, number: usize) -> Result<()> {
        let Some(table) = self.run.tables.get(number) else { return Ok(()) };
        let summary = table.with_summary(|summary| Ok(Arc::clone(summary)))?;
        self.partitions = summary.index.fences.parts(&self.range);
        self.table = Some((Arc::clone(table), summary));
        self.block.read_buffer.clear();
        Ok(())
    }

    fn enter_partition(&mut self, number: usize) -> Result<()> {
        let Some((table, summary)) = &self.table else { return Ok(()) };
        let slots = &summary.partitions;
        let pool = &table.shared.memory;
        let load = || Partition::load(table, summary, number);
        let partition = match self.purpose {
            Purpose::Scan => slots.with(number, pool, load, |it| Ok(Arc::clone(it)))?,
            Purpose::FullRead => slots.peek(number).map_or_else(|| load().map(Arc::new), Ok)?,
        };
        self.blocks = partition.index.fences.parts(&self.range);
        self.partition = Some(partition);
        Ok(())
    }

    fn enter_block(&mut self, block: usize) -> Result<()> {
        let (Some((table, summary)), Some(partition)) = (&self.table, &self.partition) else {
            return Ok(());
        };
        let location = BlockLocation { table, summary, partition, block };
        if let Some(Span { start, end, .. }) = location.span()
            && end - start <= MAX_WHOLE_READ
            && self.block.read_buffer.get(start..end).is_none()
        {
            if self.read_ahead > FREE_READ_AHEAD && self.read_ahead_charge.is_none() {
                // More read-ahead is optional, so it is taken only while scans use little of the
                // pool. That leaves room for other iterators to start.
                self.read_ahead_charge =
                    table.shared.memory.try_charge(MAX_READ_AHEAD as usize, 25);
                if self.read_ahead_charge.is_none() {
                    self.read_ahead = FREE_READ_AHEAD;
                }
            }
            let len = self.read_ahead.max(end - start);
            self.read_ahead = MAX_READ_AHEAD.min(2 * len + 256);
            let window = match self.direction {
                Direction::Forward => start..table.meta.size.min(start + len),
                Direction::Reverse => end.saturating_sub(len)..end,
            };
            self.block.read_buffer.read(table, window)?;
        }
        self.block.open_keys(&location)?;
        self.has_looked_ahead = false;
        self.entries = self.block.keys.within(&self.range);
        Ok(())
    }
}

impl Cursor for RunCursor {
    #[inline]
    fn head(&self) -> Option<(&[u8], Stamp)> {
        let entry = self.block.keys.entry(self.current.clone().next()?)?;
        Some((self.block.keys.key(entry), entry.stamp))
    }

    fn value(&mut self) -> Result<Value<&[u8]>> {
        match &self.table {
            Some((table, summary)) => self.block.value(table, summary, self.current.start),
            None => Ok(Value::NONE),
        }
    }

    /// Looks as far as the end of the open block.
    fn look_ahead(&mut self, visit: &mut dyn FnMut(Sequence, Pointer) -> Result<()>) -> Result<()> {
        if std::mem::replace(&mut self.has_looked_ahead, true) {
            return Ok(());
        }
        let rest = self.current.clone().skip(1).chain(self.entries.clone().rev());
        rest.take(MAX_LOOK_AHEAD).filter_map(|i| self.block.keys.entry(i)).try_for_each(|entry| {
            match entry.place {
                Place::Apart(pointer) => visit(entry.stamp.sequence(), pointer),
                _ => Ok(()),
            }
        })
    }

    fn advance(&mut self) -> Result<()> {
        self.current.next();
        self.block.release();
        self.load_head()
    }
}
