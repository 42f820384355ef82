//! Turning MemTables into tables, and merging tables down the levels.
//!
//! - New tables are synced before the MANIFEST names them, and old ones are removed only after it
//!   has dropped them. A step that fails removes what it wrote, and can be tried again.
//! - Everything that is read is verified, even what is then thrown away, so that damage is never
//!   laundered.
//! - Every merge is bounded, and what it may rewrite follows what it brings down or frees.

mod below;
mod cutter;
mod due;
mod garbage;
mod limits;
mod merge;
mod output;
mod plan;
mod planner;
mod retention;
mod shape;
mod stacks;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use self::below::Below;
use self::cutter::Cutter;
use self::limits::Limits;
use self::output::Output;
use self::plan::Plan;
use self::planner::Planner;
use self::retention::Retention;
use self::shape::Shape;
use self::sweep::Looked;
pub(crate) use self::sweep::Sweeper;
use crate::Result;
use crate::engine::Engine;
use crate::key::Sequence;
use crate::memtable::MemTable;
use crate::version::{Change, Version};

const READS_PER_LOOK: u64 = 1 << 15;

impl Engine {
    /// Writes the oldest frozen MemTable to level 0, and says whether there was one.
    pub(crate) fn flush_oldest(&self) -> Result<bool> {
        let _turn = self.flushing.lock();
        let Some(memtable) = self.view.load().frozen.last().cloned() else { return Ok(false) };
        let mut output = self.output_for(&memtable)?;
        memtable.for_each(|key, stamp, value| output.add(key, stamp, value))?;
        let mut changes = output.finish(0, &self.counters.flush_bytes)?;
        changes.extend(memtable.last_sequence().map(Change::Flushed));
        self.flood.store(true, Relaxed);
        self.level_zero_reads.reset();
        self.install(changes, |view| drop(view.frozen.pop()))?;
        Ok(true)
    }

    fn output_for(&self, memtable: &MemTable) -> Result<Output<'_>> {
        let (version, size) = (self.version(), memtable.size() as u64);
        let mut limits = Limits::new(&self.config, version.bytes + size, self.is_short_of_space());
        // Several tables of level 0 must fit one merge.
        limits.table = limits.table.min(limits.merge.div_ceil(8).max(limits.table / 2));
        let fences = Planner { limits, ..self.planner(&version) }.flush_fences();
        let cutter = Cutter::new(limits, size, version.runs.clone(), Vec::new(), fences);
        let (below, deletes) = (Below::unread(version.runs.clone()), memtable.range_deletes());
        Output::new(self, Retention::new(self.snapshots.list(), below, deletes), cutter)
    }

    /// Runs the most urgent step of compaction, and says whether there was one. The caller holds
    /// `compacting`.
    pub(crate) fn compact_what_is_due(&self) -> Result<bool> {
        match self.plan_what_is_due()? {
            Some(plan) => self.run(plan, &mut |_| {}).map(|()| true),
            None => Ok(self.sweep()? || (self.is_out_of_space() && self.merge_for_space()?)),
        }
    }

    /// Like [`compact_what_is_due`](Self::compact_what_is_due), for whatever may free any space.
    pub(crate) fn merge_for_space(&self) -> Result<bool> {
        let plan = {
            let version = self.version();
            self.planner(&version).for_space(&self.snapshots_over(&version))?
        };
        plan.map_or(Ok(false), |plan| self.run(plan, &mut |_| {}).map(|()| true))
    }

    fn plan_what_is_due(&self) -> Result<Option<Plan>> {
        if let Some(plan) = self.plan_drop()? {
            return Ok(Some(plan));
        }
        let (version, flood) = (self.version(), self.flood.load(Relaxed));
        if let Some(plan) = self.planner(&version).due(flood)? {
            return Ok(Some(plan));
        }
        let reads = self.level_zero_reads.get();
        if reads >= READS_PER_LOOK
            && !(flood || self.config.is_remote)
            && let Some(plan) = self.planner(&version).for_readers(reads)?
        {
            return Ok(Some(plan));
        }
        self.look(&self.sweeper.no_garbage, |version, snapshots| {
            self.planner(version).for_garbage(snapshots)
        })
    }

    fn plan_drop(&self) -> Result<Option<Plan>> {
        self.look(&self.sweeper.none_hidden, garbage::drop_hidden)
    }

    /// Runs `search`, unless it found nothing last time and no table or snapshot has gone since.
    fn look(
        &self,
        looked: &Looked,
        search: impl FnOnce(&Version, &[Sequence]) -> Result<Option<Plan>>,
    ) -> Result<Option<Plan>> {
        let now = Some((self.view.load().generation, self.sweeper.releases.load(SeqCst)));
        if *looked.lock() == now {
            return Ok(None);
        }
        let version = self.version();
        let plan = search(&version, &self.snapshots_over(&version))?;
        *looked.lock() = now.filter(|_| plan.is_none());
        Ok(plan)
    }

    /// The snapshots. Compaction is woken when one ends that may hold garbage of `version`.
    fn snapshots_over(&self, version: &Version) -> Vec<Sequence> {
        let garbage = version.tables().filter(|table| table.meta.has_garbage());
        self.sweeper.await_snapshots_before(garbage.map(|it| it.meta.newest).max().unwrap_or(0));
        self.snapshots.list()
    }

    /// Counts reads that have several runs to search, and now and then has compaction look at that.
    #[inline]
    pub(crate) fn note_reads(&self, version: &Version, count: u64) {
        if version.runs.len() > 1 {
            let before = self.level_zero_reads.add(count);
            if before / READS_PER_LOOK != (before + count) / READS_PER_LOOK {
                self.signal.notify();
            }
        }
    }

    fn version(&self) -> Arc<Version> {
        Arc::clone(&self.view.load().version)
    }

    fn limits(&self, version: &Version) -> Limits {
        Limits::new(&self.config, version.bytes, self.is_short_of_space())
    }

    fn planner<'a>(&self, version: &'a Version) -> Planner<'a> {
        let (limits, shape) = (self.limits(version), Shape::of(version, &self.config));
        Planner { version, limits, shape, price: Some(due::PRICE) }
    }
}
