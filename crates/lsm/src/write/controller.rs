//! Making room for a write: back-pressure, and the change to a new MemTable.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Result;
use crate::background::Scheduler;
use crate::config::Config;
use crate::durability::LogSyncer;
use crate::memtable::Footprint;
use crate::tree::{CompactionHints, Tree};
use crate::wal::Wal;

/// Garbage slows writers at most as much as this many excess sub-levels do.
const MAX_EXCESS: usize = 14;
/// On remote storage each sync is an object, which recovery must fetch. So a log ends after this
/// many.
const MAX_REMOTE_SYNCS: u64 = 1024;

/// Slows or stalls writers while flushes, compaction or garbage collection are behind.
pub(crate) struct WriteController {
    stall_micros: AtomicU64,
    config: Arc<Config>,
    scheduler: Arc<Scheduler>,
    syncer: Arc<LogSyncer>,
    hints: Arc<CompactionHints>,
    tree: Arc<Tree>,
}

impl WriteController {
    pub(crate) fn new(
        config: Arc<Config>,
        scheduler: Arc<Scheduler>,
        syncer: Arc<LogSyncer>,
        hints: Arc<CompactionHints>,
        tree: Arc<Tree>,
    ) -> Self {
        Self { stall_micros: 0.into(), config, scheduler, syncer, hints, tree }
    }

    pub(super) fn stall_micros(&self) -> u64 {
        self.stall_micros.load(Relaxed)
    }

    /// Whether [`make_room`](Self::make_room) would have nothing to do.
    pub(super) fn has_room(&self, footprint: Footprint) -> bool {
        self.pressure(footprint) == (0, false)
    }

    /// Returns once the active MemTable has room for `footprint`.
    pub(super) fn make_room(&self, wal: &mut Wal, footprint: Footprint) -> Result<()> {
        let (excess, is_full) = self.pressure(footprint);
        if excess > 0 && !self.config.manual {
            self.slow_down(wal, footprint, excess);
        }
        if is_full { self.switch_memtable(wal, footprint) } else { Ok(()) }
    }

    /// How far background work is behind, and whether `footprint` needs a new MemTable and log.
    #[inline]
    fn pressure(&self, footprint: Footprint) -> (usize, bool) {
        let view = self.tree.view();
        let excess = view.excess_backlog().max(self.collection_excess());
        let is_log_long = self.config.is_remote && self.syncer.sync_count() >= MAX_REMOTE_SYNCS;
        let is_full = !view.active.has_room(footprint) || self.tree.is_over_share(&view.active);
        (excess, is_log_long || is_full)
    }

    /// How far writers have outrun garbage collection, as a number like that of excess sub-levels.
    #[inline]
    fn collection_excess(&self) -> usize {
        let memtable = self.config.memtable_size;
        match (self.hints.collection_debt() as usize).saturating_sub(memtable) {
            0 => 0,
            debt => (debt.saturating_mul(4) / memtable).min(MAX_EXCESS),
        }
    }

    /// Delays the writer in proportion to its bytes. As the backlog grows, the rate falls smoothly
    /// from 1 GB/s to about 5 MB/s.
    fn slow_down(&self, wal: &mut Wal, footprint: Footprint, excess: usize) {
        let delay = Duration::from_nanos((footprint.size() * excess * excess) as u64);
        if let Some(slept) = wal.delay().serve(delay) {
            let micros = self.count_stall(slept);
            tracing::trace!(micros, excess, "slowed writers down");
        }
    }

    #[cold]
    fn switch_memtable(&self, wal: &mut Wal, first: Footprint) -> Result<()> {
        let start = Instant::now();
        let view = self.tree.view();
        let sub_levels = view.version.level_zero_backlog();
        let waits_for_flush = !view.frozen.is_empty();
        if !view.has_room_in_level_zero() {
            tracing::info!(sub_levels, "writes are stalled until compaction has caught up");
        }
        drop(view);
        let switched = self.scheduler.switch_memtable(wal, first);
        let micros = self.count_stall(start.elapsed());
        tracing::debug!(micros, sub_levels, waits_for_flush, "writers waited for a new MemTable");
        switched
    }

    fn count_stall(&self, time: Duration) -> u64 {
        let micros = time.as_micros() as u64;
        self.stall_micros.fetch_add(micros, Relaxed);
        micros
    }
}
