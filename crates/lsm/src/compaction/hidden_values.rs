//! Merging early where newer entries hide values that are kept apart.
//!
//! Such a value is dead only once a merge has dropped its pointer. The tables are small beside
//! their values, so their own sizes would call for that merge far too late.

use std::sync::Arc;

use super::garbage::under_range_deletes;
use super::plan::Plan;
use super::planner::Planner;
use crate::Result;
use crate::cursor::Cursor;
use crate::key::Sequence;
use crate::lookup::Lookup;
use crate::pointer::Value;
use crate::table::{Run, RunCursor, Table};
use crate::version::bytes;

/// Tables are taken down once there is this many times as much live as hidden, or less.
const LIVE_PER_HIDDEN: u64 = 12;
/// What a table overwrites is estimated from about this many of its pointers, and as many of its
/// other entries.
const SAMPLES: u64 = 64;

impl Planner<'_> {
    /// Plans a step for the table that hides most for its cost, if all together hide too much.
    pub(super) fn for_hidden_values(&self, snapshots: &[Sequence]) -> Result<Option<Plan>> {
        let version = self.version;
        if version.values.is_empty() {
            return Ok(None);
        }
        let is_free =
            |table: &&Arc<Table>| snapshots.first().is_none_or(|&at| at >= table.meta.newest);
        let mut total = 0u64;
        let mut best = None;
        for (place, run) in version.runs.iter().enumerate() {
            let below = version.runs.get(place + 1..).unwrap_or_default();
            for table in run.tables.iter().filter(is_free) {
                let hidden = hidden_by(table, below)?;
                let lower = below.iter().flat_map(|run| run.tables_in(&table.meta.range));
                let reward = hidden as f64 / (table.weight() + bytes(lower)) as f64;
                total = total.saturating_add(hidden);
                if best.is_none_or(|(most, _, _)| reward > most) {
                    best = Some((reward, run.level, table));
                }
            }
        }
        let live = version.values.live_bytes + version.file_bytes;
        let best = best.filter(|_| total > live / LIVE_PER_HIDDEN + self.limits.tiny_table);
        best.map(|(_, level, table)| self.without_write_amp_limit().down(level, table)).transpose()
    }
}

/// Estimates the weight of the pointers that `table` hides, in itself and in the runs `below`.
fn hidden_by(table: &Arc<Table>, below: &[Arc<Run>]) -> Result<u64> {
    let meta = &table.meta;
    let shadowed = meta.pointed / meta.entries.max(1) * meta.shadowed.min(meta.entries);
    let deleted = under_range_deletes(table, below, |it| it.meta.pointed)?;
    Ok(shadowed + deleted + table.overwritten(|| sample_overwritten(table, below))?)
}

/// Looks up a sample of the table's keys in the runs `below`. The answer holds for as long as the
/// table lives, because an older version goes only in a merge with the next newer one.
fn sample_overwritten(table: &Arc<Table>, below: &[Arc<Run>]) -> Result<u64> {
    let meta = &table.meta;
    let mut lower = below.iter().flat_map(|run| run.tables_in(&meta.range));
    if lower.all(|table| table.meta.pointers == 0) {
        return Ok(0);
    }
    // A few pointers among many small values may hide most, so each kind has its own sample.
    let mut pointers = Sample::of(meta.pointers);
    let mut others = Sample::of(meta.entries.saturating_sub(meta.pointers));
    let mut hidden = 0;
    let mut cursor = RunCursor::of_whole(table)?;
    while let Some((key, stamp)) = cursor.head() {
        let sample = if cursor.pointer().is_some() { &mut pointers } else { &mut others };
        if sample.takes_next() {
            let lookup = Lookup { key, hash: table.hash(key), at: stamp.sequence() };
            let mut older = below.iter().filter_map(|run| run.table_for(key));
            let found = older.find_map(|table| table.get(&lookup).transpose()).transpose()?;
            if let Some(Value::Apart(pointer)) = found.map(|found| found.value) {
                hidden += pointer.weight(key) * sample.step;
            }
        }
        cursor.advance()?;
    }
    Ok(hidden)
}

/// Takes every `step`th entry.
struct Sample {
    step: u64,
    seen: u64,
}

impl Sample {
    fn of(count: u64) -> Self {
        Self { step: (count / SAMPLES).max(1), seen: 0 }
    }

    fn takes_next(&mut self) -> bool {
        self.seen += 1;
        self.seen.is_multiple_of(self.step)
    }
}
