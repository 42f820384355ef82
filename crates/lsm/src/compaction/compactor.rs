//! Choosing the next step of compaction, running it, and installing its result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::collection::{self, Collection};
use super::garbage;
use super::hidden_values::survey;
use super::job::{MergeJob, drop_tables};
use super::plan::Plan;
use super::planner::Planner;
use super::sweep::{Scope, Sweep};
use crate::Result;
use crate::config::Config;
use crate::health::Health;
use crate::key::{KeyRange, Sequence};
use crate::space::{DiskSpace, Limits};
use crate::storage::{FileKind, FileName};
use crate::table::Table;
use crate::tree::{
    BYTES_PER_DEAD_ENTRY, CompactionHints, DeadRange, Pace, READS_PER_CHECK, Snapshots, Tree,
};
use crate::version::{Change, Version, bytes};
use crate::wal::CommitLog;

/// No range is swept before scans have passed over this many dead entries in it.
const MIN_DEAD_ENTRIES: u64 = 10_000;

/// Runs one step of compaction at a time, on the thread that calls it.
pub(crate) struct Compactor {
    /// This lock is held for the length of a step.
    state: Mutex<CompactionState>,
    bytes_written: AtomicU64,
    config: Arc<Config>,
    log: Arc<CommitLog>,
    space: Arc<DiskSpace>,
    snapshots: Arc<Snapshots>,
    hints: Arc<CompactionHints>,
    tree: Arc<Tree>,
    health: Arc<Health>,
}

/// What compaction remembers between steps. A function that takes it runs under the compaction
/// lock.
#[derive(Default)]
pub(crate) struct CompactionState {
    /// The sweep that the engine has begun by itself.
    sweep: Option<Sweep>,
    /// When it was last found that range deletes hide no table wholly.
    none_hidden: Option<Moment>,
    /// When it was last found that no garbage is worth clearing.
    no_garbage: Option<Moment>,
}

/// A search that found nothing need not be repeated until the view changes or a snapshot ends.
#[derive(Clone, Copy, PartialEq)]
struct Moment {
    generation: u64,
    snapshot_releases: u64,
}

impl Compactor {
    pub(crate) fn new(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        space: Arc<DiskSpace>,
        snapshots: Arc<Snapshots>,
        hints: Arc<CompactionHints>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        let state = Mutex::default();
        Self { state, bytes_written: 0.into(), config, log, space, snapshots, hints, tree, health }
    }

    /// Waits for the step that is under way, and keeps others out until the guard is dropped.
    pub(crate) fn lock(&self) -> MutexGuard<'_, CompactionState> {
        self.state.lock()
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    /// Whether `version` has far more garbage in its value files than it should.
    pub(crate) fn is_far_behind(&self, version: &Version) -> bool {
        collection::is_overdue(version, self.space.limits(version.bytes))
    }

    /// Runs the most urgent step of compaction, and says whether there was one.
    pub(crate) fn compact_what_is_due(&self, state: &mut CompactionState) -> Result<bool> {
        match self.plan_what_is_due(state)? {
            Some(plan) => self.run(plan, &mut |_| {}).map(|()| true),
            None => Ok(self.continue_own_sweep(state)?
                || (self.health.is_out_of_space() && self.merge_for_space(state)?)),
        }
    }

    /// Runs a step that may free some space, and says whether there was one.
    pub(crate) fn merge_for_space(&self, _state: &mut CompactionState) -> Result<bool> {
        let plan = {
            let version = self.tree.version();
            let planner = self.planner(&version);
            // Merges free little where values are apart, but may have a whole value file go unread.
            let merge = planner.for_space(&self.watch_snapshots(&version))?;
            merge
                .or_else(|| Collection::most_rewarding(&version, planner.limits).map(Plan::Collect))
        };
        plan.map_or(Ok(false), |plan| self.run(plan, &mut |_| {}).map(|()| true))
    }

    /// Begins a sweep of all that has been written so far. Unless it `rewrites_all`, it leaves
    /// alone the tables of the bottom level that hold no garbage.
    pub(crate) fn begin_full_sweep(&self, rewrites_all: bool) -> Sweep {
        Sweep {
            range: KeyRange::all(),
            up_to: self.tree.visible(),
            first_new: self.tree.new_name(FileKind::Table),
            scope: if rewrites_all { Scope::All } else { Scope::UpperLevels },
        }
    }

    /// Runs one step of `sweep`, and says whether anything was left to do. `report` is told of the
    /// bytes that are read.
    pub(crate) fn sweep_step(
        &self,
        state: &mut CompactionState,
        sweep: &Sweep,
        report: &mut dyn FnMut(u64),
    ) -> Result<bool> {
        let plan = match self.search(&mut state.none_hidden, garbage::drop_hidden)? {
            None => {
                let version = self.tree.version();
                match self.collection_for_merges(&version) {
                    None => sweep.next_step(self.planner(&version))?,
                    plan => plan,
                }
            }
            plan => plan,
        };
        plan.map_or(Ok(false), |plan| self.run(plan, report).map(|()| true))
    }

    /// Marks the moment at which a sweep is done with tables, for [`Self::sweep_values_step`].
    pub(crate) fn mark(&self) -> FileName {
        self.tree.new_name(FileKind::Table)
    }

    /// Collects one of the value files in which `sweep` has left garbage by `mark`, and says
    /// whether there was one. `report` is told of the bytes that are read.
    pub(crate) fn sweep_values_step(
        &self,
        _state: &mut CompactionState,
        (sweep, mark): (&Sweep, FileName),
        report: &mut dyn FnMut(u64),
    ) -> Result<bool> {
        let collection = {
            let version = self.tree.version();
            let next = sweep.next_values(&version.values, mark);
            next.map(|index| Collection::around(&version, index, self.planner(&version).limits))
        };
        collection.map_or(Ok(false), |it| self.run(Plan::Collect(it), report).map(|()| true))
    }

    /// Plans a collection if merges have brought many values back. Those take their room twice
    /// until then, so this comes before any further merge that writers are not waiting for.
    fn collection_for_merges(&self, version: &Arc<Version>) -> Option<Plan> {
        let limits = self.space.limits(version.bytes);
        let is_due = !self.tree.table_context().keeps_pointers
            && collection::is_due(version, limits)
            && !self.slows_writers();
        is_due.then(|| Collection::most_rewarding(version, limits))?.map(Plan::Collect)
    }

    fn plan_what_is_due(&self, state: &mut CompactionState) -> Result<Option<Plan>> {
        if let Some(plan) = self.search(&mut state.none_hidden, garbage::drop_hidden)? {
            return Ok(Some(plan));
        }
        let version = self.tree.version();
        if let Some(plan) = self.collection_for_merges(&version) {
            return Ok(Some(plan));
        }
        let pace = self.hints.pace();
        if let Some(plan) = self.planner(&version).due(pace)? {
            return Ok(Some(plan));
        }
        let reads = self.hints.multi_run_reads();
        if reads >= READS_PER_CHECK
            && pace == Pace::Quiet
            && !self.config.is_remote
            && let Some(plan) = self.planner(&version).for_readers(reads)?
        {
            return Ok(Some(plan));
        }
        // Merges come before a collection, which would otherwise move values that are hidden.
        let merge = self.search(&mut state.no_garbage, |version, snapshots| {
            let planner = self.planner(version);
            let plan = planner.for_garbage(snapshots)?;
            plan.map_or_else(|| planner.for_hidden_values(snapshots), |plan| Ok(Some(plan)))
        })?;
        let limits = self.planner(&version).limits;
        if !collection::is_due(&version, limits) {
            self.hints.pay_collection_debt(u64::MAX);
        }
        Ok(merge.or_else(|| Collection::due(&version, limits).map(Plan::Collect)))
    }

    /// Takes one step of the engine's own sweep, and says whether there was one. What is to be
    /// swept, and what a flush was requested for, must first be in tables.
    fn continue_own_sweep(&self, state: &mut CompactionState) -> Result<bool> {
        state.sweep = state.sweep.take().or_else(|| self.begin_own_sweep());
        let requested = self.hints.requested_flush();
        let up_to = state.sweep.as_ref().map_or(requested, |sweep| sweep.up_to.max(requested));
        if self.tree.with_manifest(|manifest| manifest.state.flushed) < up_to {
            let is_frozen =
                self.tree.view().frozen.iter().any(|it| it.last_sequence() >= Some(up_to));
            return if is_frozen { Ok(false) } else { self.log.try_switch_memtable() };
        }
        let Some(sweep) = state.sweep.clone() else { return Ok(false) };
        if !self.sweep_step(state, &sweep, &mut |_| {})? {
            state.sweep = None;
        }
        Ok(true)
    }

    /// Picks a range whose dead entries have cost scans as much as a sweep would, and which no
    /// snapshot still sees alive.
    fn begin_own_sweep(&self) -> Option<Sweep> {
        let version = self.tree.version();
        let is_due = |dead: &DeadRange| {
            let cost = bytes(version.runs.iter().flat_map(|run| run.tables_in(&dead.range)));
            if dead.dead_entries < MIN_DEAD_ENTRIES.max(cost / BYTES_PER_DEAD_ENTRY) {
                return false;
            }
            self.snapshots.watch_before(dead.up_to);
            !self.snapshots.any_before(dead.up_to)
        };
        let DeadRange { range, up_to, .. } = self.hints.take_dead_range(is_due)?;
        let first_new = self.tree.new_name(FileKind::Table);
        Some(Sweep { range, up_to, first_new, scope: Scope::Garbage })
    }

    /// Runs `find`, unless it found nothing at `last_miss` and nothing has changed since.
    fn search(
        &self,
        last_miss: &mut Option<Moment>,
        find: impl FnOnce(&Version, &[Sequence]) -> Result<Option<Plan>>,
    ) -> Result<Option<Plan>> {
        let generation = self.tree.view().generation;
        let now = Some(Moment { generation, snapshot_releases: self.snapshots.releases() });
        if *last_miss == now {
            return Ok(None);
        }
        let version = self.tree.version();
        let plan = find(&version, &self.watch_snapshots(&version))?;
        *last_miss = now.filter(|_| plan.is_none());
        Ok(plan)
    }

    /// Lists the snapshots, and has compaction woken when one ends that may hold garbage of
    /// `version`.
    fn watch_snapshots(&self, version: &Version) -> Vec<Sequence> {
        let garbage =
            version.tables().filter(|table| table.meta.has_garbage() || !version.values.is_empty());
        self.snapshots.watch_before(garbage.map(|it| it.meta.newest).max().unwrap_or(0));
        self.snapshots.list()
    }

    fn planner<'a>(&self, version: &'a Version) -> Planner<'a> {
        Planner::new(version, self.space.limits(version.bytes), &self.config)
    }

    fn slows_writers(&self) -> bool {
        self.tree.view().excess_backlog() > 0
    }

    /// How many threads a merge may use. While writers are busy and need not be slowed, one core is
    /// left to them.
    fn merge_threads(&self, limits: Limits) -> usize {
        if limits.is_out_of_space {
            return 1;
        }
        let spares_a_core = self.hints.in_write_burst() && !self.slows_writers();
        self.config.cores.saturating_sub(spares_a_core.into()).clamp(1, self.config.merge_threads)
    }

    /// Carries out `plan`, and installs its result. The caller holds the compaction lock.
    fn run(&self, plan: Plan, report: &mut dyn FnMut(u64)) -> Result<()> {
        // A compaction that waited for the lock may find the store closed.
        self.health.check_writable()?;
        let remove = |table: &Arc<Table>| Change::RemoveTable(table.meta.name);
        // The plan is dropped before the install, so that it keeps no obsolete table on the disk.
        let changes = match plan {
            Plan::Survey(table) => return survey(&table, &self.tree.version()),
            Plan::Drop(tables) => {
                let bytes = bytes(&tables);
                tracing::debug!(tables = tables.len(), bytes, "dropping tables that deletes hide");
                drop_tables(&tables, &self.tree.version())?
            }
            Plan::Move(tables, level) => {
                let bytes = bytes(&tables);
                tracing::debug!(tables = tables.len(), bytes, level, "moving tables down");
                tables.iter().map(|it| Change::PlaceTable(level, Arc::clone(&it.meta))).collect()
            }
            Plan::Merge(plan) => {
                let version = self.tree.version();
                let job = MergeJob {
                    plan: &plan,
                    snapshots: self.snapshots.list(),
                    limits: self.space.limits(version.bytes),
                    version: &version,
                    tree: &self.tree,
                    health: &self.health,
                };
                let parts = self.merge_threads(job.limits);
                let (mut changes, bytes_written) = job.run(parts, !self.config.manual, report)?;
                self.bytes_written.fetch_add(bytes_written, Relaxed);
                tracing::debug!(
                    level = plan.target,
                    tables_read = plan.tables().count(),
                    bytes_read = bytes(plan.tables()),
                    tables_written = changes.iter().filter_map(Change::placed_file).count(),
                    bytes_written,
                    "merged tables"
                );
                changes.extend(plan.tables().map(remove));
                changes
            }
            Plan::Collect(collection) => {
                let (changes, bytes_written) = collection.run(&self.tree, &self.health, report)?;
                self.bytes_written.fetch_add(bytes_written, Relaxed);
                changes
            }
        };
        let value_bytes = || self.tree.view().version.values.bytes();
        let before = value_bytes();
        self.tree.install(changes, |_| {})?;
        self.hints.pay_collection_debt(before.saturating_sub(value_bytes()));
        Ok(())
    }
}
