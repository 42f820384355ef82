//! Turning MemTables into tables, and merging tables down the levels.
//!
//! New tables are synced before the MANIFEST names them, and old ones are removed only after it
//! has dropped them. Everything that is read is verified, even what is then thrown away, so that
//! damage is never laundered.

mod output;
mod plan;
mod retention;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::output::Output;
use self::plan::Plan;
use self::retention::Retention;
pub(crate) use self::sweep::Sweeper;
use crate::Result;
use crate::engine::Engine;
use crate::key::{Direction, KeyRange};
use crate::read::{Cursor, Merge};
use crate::table::{Purpose, RunCursor};
use crate::version::{Change, Version, bytes};

/// A compaction reports, and looks whether the store is closing, each time it has read this much.
const REPORT_BYTES: u64 = 4 << 20;
/// Each read that searches level 0 earns it this many bytes of an early merge.
const BYTES_PER_READ: u64 = 1024;
const READS_PER_LOOK: u64 = 1 << 15;

impl Engine {
    /// Writes the oldest frozen MemTable to level 0, and says whether there was one.
    pub(crate) fn flush_oldest(&self) -> Result<bool> {
        let _turn = self.flushing.lock();
        let view = self.view.load_full();
        let (memtable, below) = (view.frozen.last().cloned(), view.version.runs.clone());
        drop(view);
        let Some(memtable) = memtable else { return Ok(false) };

        let deletes = memtable.range_deletes();
        self.note_range_deletes(&deletes, &below);
        let retention = Retention::new(self.snapshots.list(), below, deletes);
        let mut output = Output::new(self, retention, u64::MAX, None);
        memtable.for_each(|key, stamp, value| output.add(key, stamp, value))?;
        let mut changes = output.finish(0, &self.counters.flush_bytes)?;
        changes.extend(memtable.last_sequence().map(Change::Flushed));
        self.flood.store(true, Relaxed);
        self.level_zero_reads.reset();
        self.install(changes, |view| drop(view.frozen.pop()))?;
        Ok(true)
    }

    /// Runs the most urgent compaction, and says whether there was one. The caller holds `compacting`.
    pub(crate) fn compact_what_is_due(&self) -> Result<bool> {
        let flood = self.flood.load(Relaxed);
        let plan = Plan::due(&self.version(), &self.config, flood);
        let Some(plan) =
            plan.or_else(|| self.plan_for_readers().filter(|_| !flood && !self.config.is_remote))
        else {
            return self.sweep();
        };
        self.run(plan?, &mut |_| {})?;
        Ok(true)
    }

    /// Counts reads that level 0 slows down, and now and then has compaction look at the count.
    #[inline]
    pub(crate) fn note_reads(&self, version: &Version, count: u64) {
        if version.runs.len() > 1 && version.runs.first().is_some_and(|run| run.level == 0) {
            let before = self.level_zero_reads.add(count);
            if before / READS_PER_LOOK != (before + count) / READS_PER_LOOK {
                self.signal.notify();
            }
        }
    }

    /// Merges level 0 before it is full, if enough reads have had to search it.
    fn plan_for_readers(&self) -> Option<Result<Plan>> {
        let reads = Some(self.level_zero_reads.get()).filter(|&reads| reads >= READS_PER_LOOK)?;
        let is_paid_for = |plan: &Plan| reads >= bytes(plan.tables()) / BYTES_PER_READ;
        let plan = Plan::for_level_zero(&self.version(), &self.config);
        plan.filter(|plan| plan.as_ref().map_or(true, is_paid_for))
    }

    fn version(&self) -> Arc<Version> {
        Arc::clone(&self.view.load().version)
    }

    /// The caller holds `compacting`. `report` is told of the bytes that are read.
    fn run(&self, plan: Plan, report: &mut dyn FnMut(u64)) -> Result<()> {
        // A compaction that waited for its turn may find the store closed.
        self.check_writable()?;
        let changes = if plan.is_move(&self.config) {
            plan.tables()
                .map(|table| Change::PlaceTable(plan.target, Arc::clone(&table.meta)))
                .collect()
        } else {
            self.merge(&plan, report)?
        };
        self.install(changes, |_| {})
    }

    fn merge(&self, plan: &Plan, report: &mut dyn FnMut(u64)) -> Result<Vec<Change>> {
        let _charge = self.tables.memory.charge(plan.inputs.len() * RunCursor::MEMORY);
        let (mut merge, all) = (Merge::new(Direction::Forward), Arc::new(KeyRange::all()));
        for run in &plan.inputs {
            merge.add(RunCursor::new(
                Arc::clone(run),
                Arc::clone(&all),
                Direction::Forward,
                Purpose::Pass,
            )?);
        }
        let retention =
            Retention::new(self.snapshots.list(), plan.below.clone(), plan.range_deletes()?);
        let mut output =
            Output::new(self, retention, self.config.table_size, plan.below.first().cloned());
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
        let mut changes = output.finish(plan.target, &self.counters.compaction_bytes)?;
        changes.extend(plan.tables().map(|table| Change::RemoveTable(table.meta.name)));
        Ok(changes)
    }
}
