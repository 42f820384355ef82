//! Scanning a MemTable.
//!
//! The cursor copies a few keys at a time and holds the MemTable only weakly, so that an idle
//! iterator never keeps a flushed one in memory.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Included};
use std::sync::{Arc, Weak};

use super::{MemKey, MemTable, Place};
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange, MAX_SEQUENCE, Sequence, Stamp};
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
        match self.direction {
            Direction::Forward => self.refill_forward(memtable, after),
            Direction::Reverse => self.refill_reverse(memtable, after),
        }
        self.batch_len = MAX_BATCH.min(2 * self.batch_len);
    }

    fn refill_forward(&mut self, memtable: &MemTable, after: Option<MemKey>) {
        let seek =
            |key: &[u8], stamp| memtable.entries.lower_bound(Included(&MemKey::new(key, stamp)));
        let newest = Stamp::newest_at(self.at);
        let past_oldest = Stamp(0);
        let mut next = match after {
            Some(key) => seek(key.bytes(), past_oldest),
            None => seek(&self.range.start, newest),
        };
        let mut steps = 0;
        while let Some(entry) = next.filter(|entry| entry.key().bytes() < &*self.range.end) {
            let key = entry.key();
            let taken = self.batch.back().is_some_and(|(last, _)| last.bytes() == key.bytes());
            if !taken && key.stamp <= newest {
                self.batch.push_back((key.clone(), *entry.value()));
                if self.batch_is_full() {
                    return;
                }
                steps = 0;
            }
            steps += 1;
            next = if steps <= MAX_STEPS {
                entry.next()
            } else {
                seek(key.bytes(), if taken { past_oldest } else { newest })
            };
        }
    }

    fn refill_reverse(&mut self, memtable: &MemTable, after: Option<MemKey>) {
        let before_all = |key: &[u8]| MemKey::new(key, Stamp::newest_at(MAX_SEQUENCE));
        let mut limit = before_all(after.as_ref().map_or(&self.range.end, MemKey::bytes));
        while !self.batch_is_full()
            && let Some(oldest) = memtable.entries.upper_bound(Excluded(&limit))
            && oldest.key().bytes() >= &*self.range.start
        {
            let key = oldest.key().bytes();
            let visible = MemKey::new(key, Stamp::newest_at(self.at));
            if let Some(entry) = memtable.entries.lower_bound(Included(&visible))
                && entry.key().bytes() == key
            {
                self.batch.push_back((entry.key().clone(), *entry.value()));
            }
            limit = before_all(key);
        }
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
