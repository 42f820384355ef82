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
use crate::key::{Direction, Sequence};
use crate::lookup::Lookup;
use crate::pointer::{Pointer, Value};
use crate::range_delete::RangeDelete;
use crate::table::{Purpose, Run, RunCursor, Table};
use crate::version::{Version, bytes};

/// Tables are taken down once there is this many times as much live as hidden, or less.
const LIVE_PER_HIDDEN: u64 = 12;
/// What a table overwrites is estimated from about this many of its pointers, and as many of its
/// other entries.
const SAMPLES: u64 = 64;

impl Planner<'_> {
    /// Plans a step for the table that hides most for its cost, if all together hide too much. Each
    /// table is first surveyed, in a step of its own.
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
                let lower = below.iter().flat_map(|run| run.tables_in(&table.meta.range));
                if !table.meta.has_garbage() && lower.clone().all(|it| it.meta.pointers == 0) {
                    continue;
                }
                let Some(&hidden) = table.hidden_weight().get() else {
                    return Ok(Some(Plan::Survey(Arc::clone(table))));
                };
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

/// Estimates the weight of the pointers that `table` hides, in itself and in the runs below. That
/// holds for as long as the table lives, because an older version goes only in a merge with the
/// next newer one.
pub(super) fn survey(table: &Arc<Table>, version: &Version) -> Result<()> {
    let meta = &table.meta;
    let holds = |run: &Arc<Run>| run.tables_in(&meta.range).iter().any(|it| Arc::ptr_eq(it, table));
    let place = version.runs.iter().position(holds).unwrap_or(version.runs.len());
    let below = version.runs.get(place + 1..).unwrap_or_default();
    let shadowed = meta.pointed / meta.entries.max(1) * meta.shadowed.min(meta.entries);
    let deleted = under_range_deletes(table, below, pointed_under)?;
    let hidden = (shadowed + deleted).saturating_add(overwritten(table, below)?);
    table.hidden_weight().get_or_init(|| hidden);
    Ok(())
}

/// The weight of the pointers of `table` that `delete` hides. Pointers take little of a file, so
/// they are counted, and not estimated from offsets.
fn pointed_under(table: &Arc<Table>, delete: &RangeDelete) -> Result<u64> {
    let meta = &table.meta;
    if meta.pointers == 0 || (delete.range.covers(&meta.range) && meta.newest < delete.sequence) {
        return Ok(meta.pointed);
    }
    let (run, range) = (Run::new(0, vec![Arc::clone(table)])?, Arc::new(delete.range.clone()));
    let mut cursor = RunCursor::new(run, range, Direction::Forward, Purpose::Scan)?;
    let mut hidden = 0;
    while let Some((_, stamp)) = cursor.head() {
        let pointer = cursor.pointer().filter(|_| stamp.sequence() < delete.sequence);
        hidden += pointer.map_or(0, Pointer::weight);
        cursor.advance()?;
    }
    Ok(hidden)
}

/// Looks up a sample of the table's keys in the runs `below`.
fn overwritten(table: &Arc<Table>, below: &[Arc<Run>]) -> Result<u64> {
    let meta = &table.meta;
    let mut lower = below.iter().flat_map(|run| run.tables_in(&meta.range));
    if lower.all(|table| table.meta.pointers == 0) {
        return Ok(0);
    }
    // A large value tends to overwrite a large one. So pointers have a sample of their own, in
    // which each counts by its weight.
    let mut pointers = Sample::of(meta.pointed);
    let mut others = Sample::of(meta.entries.saturating_sub(meta.pointers));
    let mut hidden = 0.0;
    let mut cursor = RunCursor::of_whole(table)?;
    while let Some((key, stamp)) = cursor.head() {
        let taken =
            cursor.pointer().map_or_else(|| others.take(1), |it| pointers.take(it.weight()));
        if let Some(stands_for) = taken {
            let lookup = Lookup { key, hash: table.hash(key), at: stamp.sequence() };
            let mut older = below.iter().filter_map(|run| run.table_for(key));
            let found = older.find_map(|table| table.get(&lookup).transpose()).transpose()?;
            if let Some(Value::Apart(pointer)) = found.map(|found| found.value) {
                hidden += pointer.weight() as f64 * stands_for;
            }
        }
        cursor.advance()?;
    }
    Ok(hidden as u64)
}

/// Takes an entry each time that the entries' weights have added up to another `step`.
struct Sample {
    step: u64,
    passed: u64,
}

impl Sample {
    fn of(total_weight: u64) -> Self {
        Self { step: (total_weight / SAMPLES).max(1), passed: 0 }
    }

    /// If the next entry is taken, returns for how many of its kind it stands.
    fn take(&mut self, weight: u64) -> Option<f64> {
        let steps = (self.passed + weight) / self.step;
        self.passed = (self.passed + weight) % self.step;
        (steps > 0).then(|| (steps * self.step) as f64 / weight as f64)
    }
}
