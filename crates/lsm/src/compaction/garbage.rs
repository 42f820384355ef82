//! Freeing the space of what has been deleted.
//!
//! All of this is decided from the tables alone, so it goes on after the store is reopened.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::Plan;
use super::planner::Planner;
use super::retention::first_reader;
use crate::Result;
use crate::key::{KeyRange, Sequence};
use crate::range_delete::RangeDelete;
use crate::table::{Run, Table, TableMeta};
use crate::version::{BOTTOM, Version, bytes};

/// What a table's range deletes hide is estimated from this many of them.
const SAMPLES: usize = 64;
/// The fewest bytes that a delete takes in a table.
const DELETE_BYTES: u64 = 8;

/// What taking a table to the bottom would free, and what it would read. Both are estimates.
struct Garbage<'a> {
    level: usize,
    table: &'a Arc<Table>,
    freed: u64,
    read: u64,
}

impl Garbage<'_> {
    /// The part that is freed, in percent.
    fn share(&self) -> u64 {
        100 * self.freed / self.read.max(1)
    }
}

/// Plans to drop the tables that range deletes hide wholly, from every reader who could see any of
/// their entries.
///
/// An optimistic transaction that began before such a table was written still detects its conflict,
/// because the range delete stays.
pub(super) fn drop_hidden(version: &Version, snapshots: &[Sequence]) -> Result<Option<Plan>> {
    let mut hidden = BTreeMap::new();
    for (place, run) in version.runs.iter().enumerate() {
        for upper in run.tables.iter().filter(|table| table.meta.range_deletes > 0) {
            let lower = version.runs.iter().skip(place + 1);
            for table in lower.flat_map(|run| run.tables_in(&upper.meta.range)) {
                if upper.meta.range.contains(&table.meta.range.start)
                    && hides(run, &table.meta, first_reader(snapshots, table.meta.oldest))?
                {
                    hidden.insert(table.meta.name, Arc::clone(table));
                }
            }
        }
    }
    Ok((!hidden.is_empty()).then(|| Plan::Drop(hidden.into_values().collect())))
}

/// Whether the range deletes of `run` hide all of `table` from a reader at `at`.
fn hides(run: &Run, table: &TableMeta, at: Sequence) -> Result<bool> {
    let mut reached = &table.range.start;
    for upper in run.tables_in(&table.range) {
        let end = (&upper.meta.range.end).min(&table.range.end);
        let part = KeyRange::new(reached, end);
        if !upper.with_range_deletes(|deletes| deletes.hide(&part, table.newest, at))? {
            return Ok(false);
        }
        reached = end;
    }
    Ok(*reached == table.range.end)
}

impl<'a> Planner<'a> {
    /// Plans a step for the table whose garbage is most worth clearing away, if any is.
    ///
    /// A little garbage is tolerated. For example, the oldest table of a time series is partly
    /// deleted, but will soon be dropped whole without being read.
    pub(super) fn for_garbage(&self, snapshots: &[Sequence]) -> Result<Option<Plan>> {
        let all = self.garbage(snapshots)?;
        let allowance = (2 * self.limits.table).min(self.version.bytes / 8);
        let is_much = all.iter().map(|garbage| garbage.freed).sum::<u64>() >= allowance;
        let best = all.into_iter().max_by_key(Garbage::share);
        let best = best.filter(|best| best.share() >= if is_much { 25 } else { 90 });
        best.map(|best| self.clear(best.level, best.table)).transpose()
    }

    /// Plans any step that may free space, whatever it costs. Tables with deletes come first, and
    /// then tables that may overwrite older data.
    pub(super) fn for_space(&self, snapshots: &[Sequence]) -> Result<Option<Plan>> {
        let eager = self.without_write_amp_limit();
        if let Some(best) = self.garbage(snapshots)?.into_iter().max_by_key(Garbage::share) {
            return eager.down(best.level, best.table).map(Some);
        }
        let mut costs = Vec::new();
        for (place, run) in self.version.runs.iter().enumerate().filter(|it| it.1.level < BOTTOM) {
            // A table with range deletes is skipped, as a snapshot still holds those back. Once it
            // ends, the tables that they cover can be dropped without a merge.
            for table in run.tables.iter().filter(|table| table.meta.range_deletes == 0) {
                let lower = self.version.runs.iter().skip(place + 1);
                let overlap: u64 = lower.map(|run| run.bytes_in(&table.meta.range)).sum();
                if overlap > 0 {
                    costs.push((overlap * 1024 / table.weight().max(1), run.level, table));
                }
            }
        }
        let best = costs.into_iter().min_by_key(|(cost, ..)| *cost);
        best.map(|(_, level, table)| eager.down(level, table)).transpose()
    }

    /// Plans one step towards clearing the garbage of `table`. From level 0 that is an ordinary
    /// merge, which shows whether its deletes hide anything. From deeper levels, write
    /// amplification is not limited.
    pub(super) fn clear(&self, level: usize, table: &Arc<Table>) -> Result<Plan> {
        if level == 0 { *self } else { self.without_write_amp_limit() }.down(level, table)
    }

    /// Estimates the garbage of each table that has some, unless a snapshot may still need it.
    fn garbage(&self, snapshots: &[Sequence]) -> Result<Vec<Garbage<'a>>> {
        let is_free = |table: &&Arc<Table>| {
            table.meta.has_garbage() && snapshots.first().is_none_or(|&at| at >= table.meta.newest)
        };
        let mut all = Vec::new();
        for (place, run) in self.version.runs.iter().enumerate() {
            let below = self.version.runs.get(place + 1..).unwrap_or_default();
            for table in run.tables.iter().filter(is_free) {
                let lower = below.iter().flat_map(|run| run.tables_in(&table.meta.range));
                let entries: u64 = lower.clone().map(|table| table.meta.entries).sum();
                let lower_bytes = bytes(lower);
                let meta = &table.meta;
                let by_tombstones = lower_bytes / entries.max(1) * meta.tombstones.min(entries);
                let freed = own_garbage(table)
                    + by_tombstones
                    + under_range_deletes(table, below, |older, delete| {
                        older.bytes_in(&delete.range)
                    })?;
                let read = table.weight() + lower_bytes;
                all.push(Garbage { level: run.level, table, freed: freed.min(read), read });
            }
        }
        Ok(all)
    }
}

/// Estimates the bytes that the table's own deletes and shadowed versions take.
fn own_garbage(table: &Table) -> u64 {
    let (size, table) = (table.weight(), &table.meta);
    if table.tombstones >= table.entries {
        return size;
    }
    size / table.entries * table.shadowed.min(table.entries)
        + DELETE_BYTES * (table.tombstones + table.range_deletes)
}

/// Estimates the bytes that the table's range deletes hide, in itself and in the runs `below`.
/// `hidden_in` says how many of one table's bytes one delete hides.
pub(super) fn under_range_deletes(
    table: &Arc<Table>,
    below: &[Arc<Run>],
    hidden_in: impl Fn(&Arc<Table>, &RangeDelete) -> Result<u64>,
) -> Result<u64> {
    let step = (table.meta.range_deletes as usize).div_ceil(SAMPLES).max(1);
    let samples =
        table.with_range_deletes(|all| Vec::from_iter(all.iter().step_by(step).cloned()))?;
    let mut hidden = 0u64;
    for delete in samples {
        let lower = below.iter().flat_map(|run| run.tables_in(&delete.range));
        for older in lower.chain([table]).filter(|table| table.meta.oldest < delete.sequence) {
            hidden += hidden_in(older, &delete)?;
        }
    }
    Ok(hidden.saturating_mul(step as u64).min(u64::MAX / 4))
}
