//! Whether the runs under a flush or merge hold anything for a delete to hide.
//!
//! The ranges of their tables give a first answer. A merge also looks inside, so that the deletes
//! of a queue in the midst of cold data end here, and never cause that data to be rewritten.

use std::sync::Arc;

use crate::Result;
use crate::key::KeyRange;
use crate::table::Run;

/// Each question earns one credit, and a look that was of no use costs this many.
const PROBE_COST: u64 = 64;
const INITIAL_PROBES: u64 = 64;

pub(super) struct LowerRuns {
    runs: Vec<Arc<Run>>,
    /// Absent if no table is to be read.
    credit: Option<u64>,
    /// Whether even a look that was of use costs credit.
    is_remote: bool,
    /// Known to hold no key.
    empty: KeyRange,
}

impl LowerRuns {
    /// Reads no table.
    pub(super) fn unread(runs: Vec<Arc<Run>>) -> Self {
        Self { runs, credit: None, is_remote: false, empty: KeyRange::default() }
    }

    pub(super) fn new(runs: Vec<Arc<Run>>, is_remote: bool) -> Self {
        Self { credit: Some(INITIAL_PROBES * PROBE_COST), is_remote, ..Self::unread(runs) }
    }

    /// `false` only if no key in `range` has a version there.
    pub(super) fn may_hold(&mut self, range: &KeyRange) -> Result<bool> {
        if self.empty.covers(range) || self.runs.iter().all(|run| run.tables_in(range).is_empty()) {
            return Ok(false);
        }
        let Some(credit) = self.credit.filter(|&credit| credit >= PROBE_COST) else {
            self.credit = self.credit.map(|credit| credit + 1);
            return Ok(true);
        };
        self.empty = KeyRange { start: range.start.clone(), end: self.next_key(&range.start)? };
        let holds = !self.empty.covers(range);
        self.credit = Some(if holds || self.is_remote { credit - PROBE_COST } else { credit + 1 });
        Ok(holds)
    }

    /// No key lies from `start` up to this one.
    fn next_key(&self, start: &[u8]) -> Result<Vec<u8>> {
        let mut next = KeyRange::all().end;
        for run in &self.runs {
            let Some(table) = run.tables.get(run.tables_before(start)) else { continue };
            let range = &table.meta.range;
            next = next.min(if range.contains(start) {
                table.first_key_from(start)?.unwrap_or_else(|| range.end.clone())
            } else {
                range.start.clone()
            });
        }
        Ok(next)
    }
}
