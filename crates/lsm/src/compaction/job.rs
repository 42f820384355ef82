//! One merge: reading its inputs, and writing what is kept as new tables.

use std::sync::Arc;

use super::lower_runs::LowerRuns;
use super::output::Output;
use super::partitioner::{Partitioner, preferred_cuts};
use super::plan::Rewrite;
use super::retention::Retention;
use crate::Result;
use crate::cursor::Cursor;
use crate::health::Health;
use crate::key::{Direction, KeyRange};
use crate::merge::Merge;
use crate::pointer::Value;
use crate::range_delete::RangeDeletes;
use crate::space::DiskSpace;
use crate::table::{Purpose, ReadAhead, RunCursor, Table};
use crate::tree::{Snapshots, Tree};
use crate::values::Tally;
use crate::version::{Change, Version, bytes, hull};

/// Each time it has read this many bytes, a merge reports its progress and checks that the store
/// can still write.
const REPORT_BYTES: u64 = 4 << 20;

/// Returns the changes that remove `tables` and count their pointers as gone. A table without
/// pointers is not read.
pub(super) fn drop_tables(tables: &[Arc<Table>], version: &Version) -> Result<Vec<Change>> {
    let mut gone = Tally::new(&version.values);
    for table in tables.iter().filter(|table| table.meta.pointers > 0) {
        let mut cursor = RunCursor::of_whole(table)?;
        while let Some((key, stamp)) = cursor.head() {
            cursor.pointer().map_or(Ok(()), |pointer| gone.add(key, stamp.sequence(), pointer))?;
            cursor.advance()?;
        }
    }
    let gone = gone.sums().map(|(first, weight)| Change::DropPointers(first, weight));
    Ok(tables.iter().map(|table| Change::RemoveTable(table.meta.name)).chain(gone).collect())
}

/// A planned merge, and what it needs to run. It takes no lock and installs nothing.
pub(super) struct MergeJob<'a> {
    pub(super) plan: &'a Rewrite,
    pub(super) space: &'a DiskSpace,
    pub(super) snapshots: &'a Snapshots,
    pub(super) tree: &'a Tree,
    pub(super) health: &'a Health,
}

impl MergeJob<'_> {
    /// Returns the changes that add the new tables and count the pointers that are gone, and the
    /// size of those tables. `report` is told of the bytes that are read.
    pub(super) fn run(&self, report: &mut dyn FnMut(u64)) -> Result<(Vec<Change>, u64)> {
        let _charge =
            self.tree.table_context().memory.charge(self.plan.inputs.len() * RunCursor::MEMORY);
        let mut merge = Merge::new(Direction::Forward);
        let all = Arc::new(KeyRange::all());
        for run in &self.plan.inputs {
            let run = Arc::clone(run);
            merge.add(RunCursor::new(
                run,
                Arc::clone(&all),
                Direction::Forward,
                Purpose::FullRead,
            )?);
        }
        let mut output = Output::new(self.tree, self.retention()?, self.partitioner())?;
        let context = self.tree.table_context();
        let version = self.tree.version();
        let limits = self.space.limits(version.bytes);
        // A table may point to far more than one merge should write. The rest waits for the next.
        let mut room_for_values = if limits.brings_values_back(context) { limits.merge } else { 0 };
        let mut ahead = ReadAhead::default();
        let mut gone = Tally::new(&version.values);
        let mut key = Vec::new();
        let mut unreported = 0;
        while let Some((head, stamp)) = merge.head() {
            head.clone_into(&mut key);
            let value = merge.value()?;
            let is_kept = output.keeps(&key, stamp)?;
            match value {
                Value::Apart(pointer) if !is_kept => gone.add(&key, stamp.sequence(), pointer)?,
                Value::Apart(pointer) if room_for_values > 0 => {
                    let value =
                        version.values.get(&key, stamp.sequence(), pointer, Some(&mut ahead))?;
                    output.add(&key, stamp, Value::Inline(&value))?;
                    gone.add(&key, stamp.sequence(), pointer)?;
                    room_for_values = room_for_values.saturating_sub(pointer.weight(&key));
                    unreported += value.len() as u64;
                }
                value if is_kept => output.add(&key, stamp, value)?,
                _ => {}
            }
            let len = if let Value::Inline(value) = value { value.len() } else { 0 };
            unreported += (key.len() + len) as u64;
            if unreported >= REPORT_BYTES {
                self.health.check_writable()?;
                report(std::mem::take(&mut unreported));
            }
            merge.advance()?;
        }
        report(unreported);
        let (mut changes, bytes) = output.finish(self.plan.target)?;
        changes.extend(gone.sums().map(|(first, weight)| Change::DropPointers(first, weight)));
        Ok((changes, bytes))
    }

    fn retention(&self) -> Result<Retention> {
        let mut deletes = Vec::new();
        for table in self.plan.tables() {
            table.with_range_deletes(|own| deletes.extend(own.iter().cloned()))?;
        }
        let below = LowerRuns::new(self.plan.below.clone(), self.tree.directory().is_remote);
        Ok(Retention::new(self.snapshots.list(), below, RangeDeletes::new(deletes.into_iter())))
    }

    /// Makes a partitioner that cuts each new table so that it fits one merge with what it overlaps
    /// in the next level.
    fn partitioner(&self) -> Partitioner {
        let plan = self.plan;
        let mut limits = self.space.limits(self.tree.view().version.bytes);
        let size = bytes(plan.tables());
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
