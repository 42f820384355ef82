//! Whether the runs below a flush or a merge hold any key for a delete to hide. If they do not, the
//! delete can be dropped.
//!
//! The key ranges of their tables give a first answer. A merge also probes inside those tables.
//! That lets it drop the deletes of a busy queue that lies amid cold data, which would otherwise
//! cause the cold data to be rewritten.

use std::sync::Arc;

use crate::Result;
use crate::key::KeyRange;
use crate::table::Run;

/// Probes are rationed by credit. A probe that lets no delete be dropped costs this much, and a
/// question that goes without a probe earns 1.
const PROBE_COST: u64 = 64;
/// A merge starts with credit for this many probes.
const INITIAL_PROBES: u64 = 64;

pub(super) struct LowerRuns {
    runs: Vec<Arc<Run>>,
    /// The credit that is left for probes. It is absent if no table may be read.
    credit: Option<u64>,
    /// On remote storage every read is slow, so even a successful probe costs credit.
    is_remote: bool,
    /// The range in which the last probe found no key.
    empty: KeyRange,
}

impl LowerRuns {
    /// Makes one that answers from the tables' key ranges alone, and reads no table.
    pub(super) fn unread(runs: Vec<Arc<Run>>) -> Self {
        Self { runs, credit: None, is_remote: false, empty: KeyRange::default() }
    }

    pub(super) fn new(runs: Vec<Arc<Run>>, is_remote: bool) -> Self {
        Self { credit: Some(INITIAL_PROBES * PROBE_COST), is_remote, ..Self::unread(runs) }
    }

    /// Returns `false` only if these runs hold no version of any key in `range`.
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

    /// Returns a key such that these runs hold nothing from `start` up to it.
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
