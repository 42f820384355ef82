//! One merge: reading its inputs, and writing what is kept as new tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lower_runs::LowerRuns;
use super::output::{Output, Written};
use super::partitioner::{Partitioner, preferred_cuts};
use super::plan::Rewrite;
use super::retention::Retention;
use super::split;
use crate::Result;
use crate::cursor::Cursor;
use crate::health::Health;
use crate::key::{Direction, KeyRange, Sequence};
use crate::merge::Merge;
use crate::pointer::Value;
use crate::progress::REPORT_BYTES;
use crate::range_delete::{RangeDelete, RangeDeletes};
use crate::space::Limits;
use crate::table::{Purpose, RunCursor, Table};
use crate::tree::Tree;
use crate::values::{Follower, Tally};
use crate::version::{Change, Version, bytes, hull};

/// Returns the changes that remove `tables` and count their pointers as gone. A table without
/// pointers is not read.
pub(super) fn drop_tables(tables: &[Arc<Table>], version: &Version) -> Result<Vec<Change>> {
    let mut gone = Tally::new(&version.values);
    for table in tables.iter().filter(|table| table.meta.pointers > 0) {
        let mut cursor = RunCursor::of_whole(table)?;
        while let Some((_, stamp)) = cursor.head() {
            cursor.pointer().map_or(Ok(()), |pointer| gone.add(stamp.sequence(), pointer))?;
            cursor.advance()?;
        }
    }
    let gone = gone.sums().map(|(first, weight)| Change::DropPointers(first, weight));
    Ok(tables.iter().map(|table| Change::RemoveTable(table.meta.name)).chain(gone).collect())
}

/// A planned merge, and what it needs to run. It takes no lock and installs nothing.
pub(super) struct MergeJob<'a> {
    pub(super) plan: &'a Rewrite,
    /// The store's files, which no other merge or collection changes meanwhile.
    pub(super) version: &'a Version,
    pub(super) snapshots: Vec<Sequence>,
    pub(super) limits: Limits,
    pub(super) tree: &'a Tree,
    pub(super) health: &'a Health,
}

impl<'a> MergeJob<'a> {
    /// Merges in up to `most_parts` parts, each on a thread of its own if the store `has_threads`.
    /// Returns the changes that add the new tables and count the pointers that are gone, and the
    /// size of those tables. `report` is told of the bytes that are read.
    pub(super) fn run(
        &self,
        most_parts: usize,
        has_threads: bool,
        report: &mut dyn FnMut(u64),
    ) -> Result<(Vec<Change>, u64)> {
        let ranges = split::ranges(self.plan, self.limits, most_parts)?;
        let count = ranges.len() as u64;
        let elsewhere = AtomicU64::new(0);
        let parts = split::side_by_side(
            &ranges,
            has_threads,
            |range| self.part(range, count, &mut |read| _ = elsewhere.fetch_add(read, Relaxed)),
            |range| self.part(range, count, &mut |read| report(read + elsewhere.swap(0, Relaxed))),
        );
        report(elsewhere.into_inner());

        // If one part has failed, the tables of the others are removed as they are dropped.
        let mut all_gone = Tally::new(&self.version.values);
        let mut outputs = Vec::new();
        for part in parts {
            let (written, gone) = part?;
            all_gone.add_all(gone)?;
            outputs.push(written);
        }
        let bytes = outputs.iter().map(Written::bytes).sum();
        let tables = outputs.into_iter().flat_map(|written| written.keep_at(self.plan.target));
        let gone = all_gone.sums().map(|(first, weight)| Change::DropPointers(first, weight));
        Ok((tables.chain(gone).collect(), bytes))
    }

    /// Merges the keys of `range`, which is one of `count` parts.
    fn part(
        &self,
        range: &KeyRange,
        count: u64,
        report: &mut dyn FnMut(u64),
    ) -> Result<(Written<'a>, Tally<'a>)> {
        let context = self.tree.table_context();
        let _charge =
            context.memory.charge(self.plan.inputs.len() * RunCursor::MEMORY + Follower::MEMORY);
        let mut merge = Merge::new(Direction::Forward);
        let range = &Arc::new(range.clone());
        for run in &self.plan.inputs {
            let (run, range) = (Arc::clone(run), Arc::clone(range));
            merge.add(RunCursor::new(run, range, Direction::Forward, Purpose::FullRead)?);
        }
        let mut output = Output::new(self.tree, self.retention(range)?, self.partitioner(count))?;
        // A table may point to far more than one merge should write. The rest waits for the next.
        let mut room_for_values = match self.limits.brings_values_back(context) {
            true => self.limits.merge.div_ceil(count),
            false => 0,
        };
        let values = &self.version.values;
        let mut follower = Follower::default();
        let mut gone = Tally::new(values);
        let mut key = Vec::new();
        let mut unreported = 0;
        while let Some((head, stamp)) = merge.head() {
            head.clone_into(&mut key);
            let value = merge.value()?;
            let len = if let Value::Inline(value) = value { value.len() } else { 0 };
            unreported += (key.len() + len) as u64;
            let is_kept = output.keeps(&key, stamp)?;
            match value {
                Value::Apart(pointer) if !is_kept => gone.add(stamp.sequence(), pointer)?,
                Value::Apart(pointer) if room_for_values > 0 => {
                    let value = follower.read(values, &mut merge, pointer)?;
                    output.add(&key, stamp, Value::Inline(&value))?;
                    gone.add(stamp.sequence(), pointer)?;
                    room_for_values = room_for_values.saturating_sub(pointer.weight());
                    unreported += value.len() as u64;
                }
                value if is_kept => output.add(&key, stamp, value)?,
                _ => {}
            }
            if unreported >= REPORT_BYTES {
                self.health.check_writable()?;
                report(std::mem::take(&mut unreported));
            }
            merge.advance()?;
        }
        report(unreported);
        Ok((output.finish()?, gone))
    }

    /// Makes the rule for what is kept of `range`, with the inputs' range deletes cut down to that.
    fn retention(&self, range: &KeyRange) -> Result<Retention> {
        let within = |delete: &Arc<RangeDelete>| {
            if range.covers(&delete.range) {
                return Arc::clone(delete);
            }
            let KeyRange { start, end } = &delete.range;
            let range = KeyRange::new(start.max(&range.start), end.min(&range.end));
            Arc::new(RangeDelete { range, sequence: delete.sequence })
        };
        let mut deletes = Vec::new();
        for table in self.plan.tables().filter(|table| table.meta.range.overlaps(range)) {
            table.with_range_deletes(|own| {
                deletes.extend(own.iter().filter(|it| it.range.overlaps(range)).map(within));
            })?;
        }
        let below = LowerRuns::new(self.plan.below.clone(), self.tree.directory().is_remote);
        Ok(Retention::new(self.snapshots.clone(), below, RangeDeletes::new(deletes.into_iter())))
    }

    /// Makes a partitioner for one of `count` parts. It cuts each new table so that it fits one
    /// merge with what it overlaps in the next level.
    fn partitioner(&self, count: u64) -> Partitioner {
        let Self { plan, mut limits, .. } = *self;
        let size = bytes(plan.tables()) / count;
        let range = hull(plan.tables());
        let lower = plan.below.iter().map(|run| run.tables_in(&range)).find(|it| !it.is_empty());
        let parts = lower.into_iter().flatten().map(|it| (&*it.meta.range.end, it.weight()));
        let preferred_cuts = preferred_cuts(parts, limits.merge.saturating_sub(limits.table));
        // Tables of equal size leave no tiny one at the end.
        let even = size / size.div_ceil(limits.table).max(1);
        limits.table = limits.table.min(even + even / 16 + 1);
        Partitioner::new(limits, size, plan.below.clone(), plan.forced_cuts.clone(), preferred_cuts)
    }
}
