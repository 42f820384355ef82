//! Scanning a MemTable.
//!
//! The cursor copies a few keys at a time and holds the MemTable only weakly, so that an idle
//! iterator never keeps a flushed one in memory.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::{Entries, MemKey, MemTable, Place};
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange, MAX_SEQUENCE, Sequence, Stamp, compare};
use crate::memory::release_if_large;
use crate::pointer::Value;
use crate::{Error, Result};

const MAX_BATCH: usize = 64;
/// After this many versions of one key, seeking past the rest is quicker than stepping.
const MAX_STEPS: usize = 8;

/// Yields, of each key, only the newest version that a reader at `at` sees.
pub(crate) struct MemCursor {
    memtable: Weak<MemTable>,
    range: Arc<KeyRange>,
    direction: Direction,
    at: Sequence,
    batch: VecDeque<(MemKey, Place)>,
    batch_len: usize,
    value: Vec<u8>,
}

impl MemCursor {
    pub(crate) fn new(
        memtable: &Arc<MemTable>,
        range: Arc<KeyRange>,
        direction: Direction,
        at: Sequence,
    ) -> Self {
        let batch = VecDeque::new();
        let value = Vec::new();
        let weak = Arc::downgrade(memtable);
        let mut cursor = Self { memtable: weak, range, direction, at, batch, batch_len: 4, value };
        cursor.refill(memtable, None);
        cursor
    }

    fn refill(&mut self, memtable: &MemTable, after: Option<MemKey>) {
        let mut from = after.map_or_else(|| self.start(), |last| self.past(last.bytes()));
        // A long search lets the writer in between its parts.
        while let Some(next) = self.search(&memtable.entries.read(), &from) {
            from = next;
        }
        self.batch_len = MAX_BATCH.min(2 * self.batch_len);
    }

    /// Where the search for the first key begins.
    fn start(&self) -> MemKey {
        match self.direction {
            Direction::Forward => MemKey::new(&self.range.start, Stamp::newest_at(self.at)),
            Direction::Reverse => self.past(&self.range.end),
        }
    }

    /// Where a search begins that is to miss all versions of `key`.
    fn past(&self, key: &[u8]) -> MemKey {
        match self.direction {
            Direction::Forward => MemKey::new(key, Stamp(0)),
            Direction::Reverse => MemKey::new(key, Stamp::newest_at(MAX_SEQUENCE)),
        }
    }

    /// Adds to the batch, starting at `from`. Returns where to go on, unless the batch is full or
    /// the range has ended.
    fn search(&mut self, entries: &Entries, from: &MemKey) -> Option<MemKey> {
        match self.direction {
            Direction::Forward => self.search_forward(entries, from),
            Direction::Reverse => self.search_reverse(entries, from),
        }
    }

    fn search_forward(&mut self, entries: &Entries, from: &MemKey) -> Option<MemKey> {
        let newest = Stamp::newest_at(self.at);
        let mut steps = 0;
        for (key, place) in entries.range(from..) {
            if compare(key.bytes(), &self.range.end).is_ge() {
                break;
            }
            let taken = self.batch.back().is_some_and(|(last, _)| last.bytes() == key.bytes());
            if !taken && key.stamp <= newest {
                self.batch.push_back((key.clone(), *place));
                if self.batch_is_full() {
                    break;
                }
                steps = 0;
            } else if steps == MAX_STEPS {
                return Some(MemKey::new(key.bytes(), if taken { Stamp(0) } else { newest }));
            } else {
                steps += 1;
            }
        }
        None
    }

    /// Looks at the one key before `from`.
    fn search_reverse(&mut self, entries: &Entries, from: &MemKey) -> Option<MemKey> {
        let key = entries.range(..from).next_back()?.0.bytes();
        if key < &*self.range.start {
            return None;
        }
        let visible = entries.range(MemKey::new(key, Stamp::newest_at(self.at))..).next();
        let visible = visible.filter(|(found, _)| found.bytes() == key);
        self.batch.extend(visible.map(|(key, place)| (key.clone(), *place)));
        (!self.batch_is_full()).then(|| self.past(key))
    }

    /// A long key ends a batch, which bounds the batch's memory.
    fn batch_is_full(&self) -> bool {
        self.batch.len() >= self.batch_len
            || self.batch.back().is_some_and(|(key, _)| key.bytes().len() > 256)
    }

    /// Returns the MemTable, which is still alive: a scan holds the current view while it moves,
    /// and makes new cursors when the view changes.
    fn memtable(&self) -> Result<Arc<MemTable>> {
        self.memtable.upgrade().ok_or_else(Error::closed)
    }
}

impl Cursor for MemCursor {
    fn head(&self) -> Option<(&[u8], Stamp)> {
        self.batch.front().map(|(key, _)| (key.bytes(), key.stamp))
    }

    fn value(&mut self) -> Result<Value<&[u8]>> {
        match self.batch.front() {
            Some((key, place)) if key.stamp.is_value() => {
                self.memtable()?.arena.load(*place, &mut self.value)?;
                Ok(Value::Inline(&self.value))
            }
            _ => Ok(Value::NONE),
        }
    }

    fn advance(&mut self) -> Result<()> {
        release_if_large(&mut self.value);
        if let Some((last, _)) = self.batch.pop_front()
            && self.batch.is_empty()
        {
            self.refill(&*self.memtable()?, Some(last));
        }
        Ok(())
    }
}
