//! The MemTables and tables at one moment, and the search for a key in them.

use std::sync::Arc;

use crate::Result;
use crate::key::Sequence;
use crate::lookup::{Found, Lookup};
use crate::memtable::MemTable;
use crate::pointer::Value;
use crate::version::Version;

/// Above this many sub-levels in level 0, writers are slowed, more with each further one.
const SLOW_AT: usize = 22;
/// At this many, a full MemTable waits for compaction.
const STOP_AT: usize = 36;
/// Those limits are there for readers. So while there are none, they rise by a step with each flush,
/// up to this much. They fall in the same steps, as writers would otherwise stop at the first read.
const MAX_ALLOWANCE: usize = 18;
const ALLOWANCE_STEP: usize = 2;

/// All that a reader needs, swapped as one, like RocksDB's `SuperVersion`. Each field holds newer
/// writes than those after it.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) active: Arc<MemTable>,
    /// Full MemTables that wait to be flushed, newest first.
    pub(crate) frozen: Vec<Arc<MemTable>>,
    pub(crate) version: Arc<Version>,
    /// This number tells one view from the next.
    pub(crate) generation: u64,
    /// This many sub-levels do not count against writers.
    pub(super) allowance: usize,
}

impl View {
    #[inline]
    pub(crate) fn memtables(&self) -> impl Iterator<Item = &Arc<MemTable>> {
        std::iter::once(&self.active).chain(&self.frozen)
    }

    /// Makes `next` the active MemTable. The last one waits to be flushed, unless it is empty.
    pub(crate) fn freeze(&mut self, next: Arc<MemTable>) {
        let full = std::mem::replace(&mut self.active, next);
        if full.last_sequence().is_some() {
            self.frozen.insert(0, full);
        }
    }

    /// Whether the MemTable can be frozen with no wait for background work.
    pub(crate) fn can_freeze(&self) -> bool {
        self.frozen.is_empty() && self.has_room_in_level_zero()
    }

    pub(crate) fn has_room_in_level_zero(&self) -> bool {
        self.version.level_zero_backlog() < STOP_AT + self.allowance
    }

    /// Whether the next open, which begins with no allowance, would find room in level 0.
    pub(crate) fn can_close(&self) -> bool {
        self.version.level_zero_backlog() < STOP_AT
    }

    /// By how many sub-levels the backlog is over the point at which writers are slowed.
    #[inline]
    pub(crate) fn excess_backlog(&self) -> usize {
        self.version.level_zero_backlog().saturating_sub(SLOW_AT + self.allowance)
    }

    /// Drops the MemTable that has been flushed, and notes whether level 0 `may_deepen`.
    pub(crate) fn finish_flush(&mut self, may_deepen: bool) {
        self.frozen.pop();
        self.allowance = match may_deepen {
            true => (self.allowance + ALLOWANCE_STEP).min(MAX_ALLOWANCE),
            false => self.allowance.saturating_sub(ALLOWANCE_STEP),
        };
    }

    /// Asks each source from the newest to the oldest, until one knows of the key.
    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup<'_>) -> Result<Option<Vec<u8>>> {
        let Lookup { key, at, .. } = *lookup;
        for memtable in self.memtables() {
            if let Some(answer) = decide(memtable.get(lookup)?, memtable.deleted_at(key, at)) {
                return self.value_of(key, answer);
            }
        }
        for table in self.version.runs.iter().filter_map(|run| run.table_for(key)) {
            if let Some(answer) = decide(table.get(lookup)?, table.deleted_at(key, at)?) {
                return self.value_of(key, answer);
            }
        }
        Ok(None)
    }

    /// The value of the version that was `found`, wherever that is kept.
    #[inline]
    fn value_of(&self, key: &[u8], found: Option<Found>) -> Result<Option<Vec<u8>>> {
        match found {
            None => Ok(None),
            Some(Found { value: Value::Inline(value), .. }) => Ok(Some(value)),
            Some(Found { value: Value::Apart(pointer), stamp }) => {
                self.version.values.get(key, stamp.sequence(), pointer, None).map(Some)
            }
        }
    }

    /// Whether a range delete hides the version of `key` with this `sequence` from a reader at
    /// `at`.
    #[inline]
    pub(crate) fn hides(&self, key: &[u8], sequence: Sequence, at: Sequence) -> Result<bool> {
        if self.memtables().any(|memtable| memtable.deleted_at(key, at) > sequence) {
            return Ok(true);
        }
        if self.version.has_range_deletes {
            for table in self.version.runs.iter().filter_map(|run| run.table_for(key)) {
                if table.deleted_at(key, at)? > sequence {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// One source's answer, or `None` if an older source must be asked.
#[inline]
fn decide(found: Option<Found>, deleted_at: Sequence) -> Option<Option<Found>> {
    match found {
        Some(found @ Found { stamp, .. }) => {
            Some((stamp.is_value() && stamp.sequence() > deleted_at).then_some(found))
        }
        None => (deleted_at > 0).then_some(None),
    }
}
