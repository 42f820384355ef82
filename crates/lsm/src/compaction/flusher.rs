//! Writing frozen MemTables to level 0.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::apart::Apart;
use super::collection;
use super::lower_runs::LowerRuns;
use super::new_files::NewFiles;
use super::output::Output;
use super::partitioner::Partitioner;
use super::planner::Planner;
use super::retention::Retention;
use crate::Result;
use crate::config::Config;
use crate::memtable::{Footprint, MemTable};
use crate::pointer::Value;
use crate::space::DiskSpace;
use crate::tree::{CompactionHints, Pace, Snapshots, Tree};
use crate::version::Change;

/// Flushes one MemTable at a time, on the thread that calls it.
pub(crate) struct Flusher {
    /// This lock is held for the length of a flush.
    flushing: Mutex<()>,
    bytes_written: AtomicU64,
    config: Arc<Config>,
    space: Arc<DiskSpace>,
    snapshots: Arc<Snapshots>,
    hints: Arc<CompactionHints>,
    tree: Arc<Tree>,
}

impl Flusher {
    pub(crate) fn new(
        config: Arc<Config>,
        space: Arc<DiskSpace>,
        snapshots: Arc<Snapshots>,
        hints: Arc<CompactionHints>,
        tree: Arc<Tree>,
    ) -> Self {
        let flushing = Mutex::new(());
        Self { flushing, bytes_written: 0.into(), config, space, snapshots, hints, tree }
    }

    /// Waits for the flush that is under way, and keeps others out until the guard is dropped.
    pub(crate) fn pause(&self) -> MutexGuard<'_, ()> {
        self.flushing.lock()
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    /// Writes the oldest frozen MemTable to level 0, and says whether there was one.
    pub(crate) fn flush_oldest(&self) -> Result<bool> {
        let _flushing = self.flushing.lock();
        let Some(memtable) = self.tree.view().frozen.last().cloned() else { return Ok(false) };
        let mut output = self.output_for(&memtable)?;
        let limits = self.space.limits(self.tree.view().version.bytes);
        let mut apart = Apart::new(&self.tree, &memtable, limits);
        let mut buffer = Vec::new();
        memtable.for_each(|key, stamp, place| {
            if !output.keeps(key, stamp)? {
                return Ok(());
            }
            let value = match apart.take(key, stamp, place) {
                Some(pointer) => Value::Apart(pointer),
                None => Value::Inline(memtable.load(stamp, place, &mut buffer)?),
            };
            output.add(key, stamp, value)
        })?;
        let mut created = NewFiles::new(&self.tree);
        let (values, value_bytes) = apart.finish(&mut created)?;
        let written = output.finish()?;
        let bytes = written.bytes() + value_bytes;
        created.keep();
        let mut changes = written.keep_at(0);
        let tables = changes.len();
        self.bytes_written.fetch_add(bytes, Relaxed);
        if let Some(values) = values {
            if collection::is_due(&self.tree.version(), limits) {
                self.hints.add_collection_debt(values.file.size());
            }
            changes.push(Change::PlaceValues(values));
        }
        changes.extend(memtable.last_sequence().map(Change::Flushed));
        self.hints.note_flush();
        let may_deepen = self.hints.pace() == Pace::UnreadBurst && self.config.allows_deep_loads();
        self.tree.install(changes, |view| view.finish_flush(may_deepen))?;
        tracing::debug!(tables, bytes, sequence = memtable.last_sequence(), "flushed a MemTable");
        Ok(true)
    }

    /// Flushes every MemTable, the active one too. The MANIFEST is detached, so no log is switched.
    pub(crate) fn flush_all(&self) -> Result<()> {
        while self.flush_oldest()? {}
        if self.tree.view().active.last_sequence().is_some() {
            self.freeze_without_log(Footprint::default())?;
            self.flush_oldest()?;
        }
        Ok(())
    }

    /// Starts a MemTable that the writes of `first` fit, while the MANIFEST is detached. Unless the
    /// store is read-only, one that is already frozen is flushed first, so that there are only two.
    pub(crate) fn freeze_without_log(&self, first: Footprint) -> Result<()> {
        if !self.config.read_only && !self.tree.view().frozen.is_empty() {
            self.space.with_room(|| self.flush_oldest())?;
        }
        let next = self.tree.new_memtable(first)?;
        self.tree.install(Vec::new(), |view| view.freeze(next))
    }

    fn output_for(&self, memtable: &MemTable) -> Result<Output<'_>> {
        let version = self.tree.version();
        let size = memtable.size() as u64;
        let mut limits = self.space.limits(version.bytes + size);
        // Several tables of level 0 must fit one merge.
        limits.table = limits.table.min(limits.merge.div_ceil(8).max(limits.table / 2));
        let preferred_cuts = Planner::new(&version, limits, &self.config).flush_cuts();
        let partitioner =
            Partitioner::new(limits, size, version.runs.clone(), Vec::new(), preferred_cuts);
        let below = LowerRuns::unread(version.runs.clone());
        let deletes = memtable.range_deletes();
        Output::new(&self.tree, Retention::new(self.snapshots.list(), below, deletes), partitioner)
    }
}
