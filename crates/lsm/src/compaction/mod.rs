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
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use self::output::Output;
use self::plan::Plan;
use self::retention::Retention;
pub(crate) use self::sweep::Sweeper;
use crate::Result;
use crate::engine::Engine;
use crate::key::{Direction, KeyRange};
use crate::memtable::Footprint;
use crate::read::{Cursor, Merge};
use crate::table::{Purpose, RunCursor};
use crate::version::{Change, Version};

/// A compaction reports, and looks whether the store is closing, each time it has read this much.
const REPORT_BYTES: u64 = 4 << 20;

impl Engine {
    /// Returns once tables hold every commit that was made before the call.
    pub(crate) fn flush(&self) -> Result<()> {
        self.check_writable()?;
        let last = self.visible.load(Acquire);
        if let Some(wal) = &mut *self.wal.lock()
            && self.view.load().active.last_sequence().is_some()
        {
            self.rotate(wal, Footprint::default())?;
        }
        self.wait_until(|view| view.frozen.iter().all(|full| full.last_sequence() > Some(last)))
    }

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
        self.install(changes, |view| drop(view.frozen.pop()))?;
        Ok(true)
    }

    /// Runs the most urgent compaction, and says whether there was one.
    pub(crate) fn compact_what_is_due(&self) -> Result<bool> {
        let _turn = self.compacting.lock();
        let flood = self.flood.load(Relaxed);
        let Some(plan) = Plan::due(&self.version(), &self.config, flood) else {
            return self.sweep();
        };
        self.run(plan?, &mut |_| {})?;
        Ok(true)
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
