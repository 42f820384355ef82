//! Carrying out a plan.

use std::sync::Arc;

use super::below::Below;
use super::cutter::{Cutter, fences};
use super::output::Output;
use super::plan::{Plan, Rewrite};
use super::retention::Retention;
use crate::Result;
use crate::engine::Engine;
use crate::key::{Direction, KeyRange};
use crate::range_delete::RangeDeletes;
use crate::read::{Cursor, Merge};
use crate::table::{Purpose, RunCursor, Table};
use crate::version::{Change, bytes, hull};

/// A merge reports, and looks whether the store is closing, each time it has read this much.
const REPORT_BYTES: u64 = 4 << 20;

impl Engine {
    /// The caller holds `compacting`. `report` is told of the bytes that are read.
    pub(super) fn run(&self, plan: Plan, report: &mut dyn FnMut(u64)) -> Result<()> {
        // A compaction that waited for its turn may find the store closed.
        self.check_writable()?;
        let remove = |table: &Arc<Table>| Change::RemoveTable(table.meta.name);
        let changes = match plan {
            Plan::Drop(tables) => tables.iter().map(remove).collect(),
            Plan::Move(tables, level) => {
                tables.iter().map(|it| Change::PlaceTable(level, Arc::clone(&it.meta))).collect()
            }
            Plan::Merge(plan) => {
                let mut changes = self.merge(&plan, report)?;
                changes.extend(plan.tables().map(remove));
                changes
            }
        };
        self.install(changes, |_| {})
    }

    fn merge(&self, plan: &Rewrite, report: &mut dyn FnMut(u64)) -> Result<Vec<Change>> {
        let _charge = self.tables.memory.charge(plan.inputs.len() * RunCursor::MEMORY);
        let (mut merge, all) = (Merge::new(Direction::Forward), Arc::new(KeyRange::all()));
        for run in &plan.inputs {
            let (run, all) = (Arc::clone(run), Arc::clone(&all));
            merge.add(RunCursor::new(run, all, Direction::Forward, Purpose::Pass)?);
        }
        let mut output = Output::new(self, self.retention(plan)?, self.cutter(plan))?;
        let (mut key, mut unreported) = (Vec::new(), 0);
        while let Some((head, stamp)) = merge.head() {
            head.clone_into(&mut key);
            let value = merge.value()?;
            output.add(&key, stamp, value)?;
            unreported += (key.len() + value.len()) as u64;
            if unreported >= REPORT_BYTES {
                self.check_writable()?;
                report(std::mem::take(&mut unreported));
            }
            merge.advance()?;
        }
        report(unreported);
        output.finish(plan.target, &self.counters.compaction_bytes)
    }

    fn retention(&self, plan: &Rewrite) -> Result<Retention> {
        let mut deletes = Vec::new();
        for table in plan.tables() {
            table.with_range_deletes(|own| deletes.extend(own.iter().cloned()))?;
        }
        let below = Below::new(plan.below.clone(), self.config.is_remote);
        Ok(Retention::new(self.snapshots.list(), below, RangeDeletes::new(deletes.into_iter())))
    }

    /// Each output is to fit one merge with what it overlaps in the next level.
    fn cutter(&self, plan: &Rewrite) -> Cutter {
        let (mut limits, size) = (self.limits(&self.version()), bytes(plan.tables()));
        let range = hull(plan.tables());
        let lower = plan.below.iter().map(|run| run.tables_in(&range)).find(|it| !it.is_empty());
        let parts = lower.into_iter().flatten().map(|it| (&*it.meta.range.end, it.meta.size));
        let fences = fences(parts, limits.merge.saturating_sub(limits.table));
        // Tables of equal size leave no crumb at the end.
        let even = size / size.div_ceil(limits.table).max(1);
        limits.table = limits.table.min(even + even / 16 + 1);
        Cutter::new(limits, size, plan.below.clone(), plan.walls.clone(), fences)
    }
}
