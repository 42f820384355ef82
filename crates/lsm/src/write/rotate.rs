//! Making room for a write: back-pressure, and the change to a new MemTable and log.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use authcrypto::Secret;

use crate::engine::Engine;
use crate::key::Sequence;
use crate::memtable::{Footprint, MemTable};
use crate::storage::FileKind;
use crate::version::{Change, Log, View};
use crate::{Error, Result};

/// From this many sub-levels in level 0, writers are slowed, more with each further one.
const SLOW_AT: usize = 20;
/// At this many they wait for compaction.
const STOP_AT: usize = 36;
/// Shorter sleeps overshoot by more than they last, so delays are saved up to this.
const MIN_SLEEP: Duration = Duration::from_micros(100);
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// On remote storage each sync is an object, which recovery must fetch.
const MAX_REMOTE_SYNCS: u64 = 1024;

/// The open write-ahead log.
pub(crate) struct Wal {
    pub(crate) log: Log,
    pub(crate) writer: hashchain::Writer,
    /// The last sequence number that was offered to it, whether that commit succeeded or not.
    pub(crate) last_offered: Sequence,
    pub(super) record: Vec<u8>,
    /// Delay that back-pressure has imposed, and no writer has yet served.
    owed: Duration,
    /// By how much the last sleep overshot, which counts toward the next.
    overslept: Duration,
}

impl Engine {
    /// Creates and syncs an empty log, which the MANIFEST must name before it is used.
    pub(crate) fn create_wal(&self) -> Result<Wal> {
        let log = Log { name: self.new_name(FileKind::Wal), key: Secret::random()?, end: None };
        let writer = self.tables.directory.create_log(log.name, &log.key)?;
        let synced = writer.sync().map_err(|cause| Error::in_log(log.name, cause));
        synced.map_err(|cause| self.tables.directory.abandon(log.name, cause))?;
        let (owed, overslept) = (Duration::ZERO, Duration::ZERO);
        Ok(Wal { log, writer, last_offered: 0, record: Vec::new(), owed, overslept })
    }

    pub(super) fn make_room(&self, wal: &mut Wal, footprint: Footprint) -> Result<()> {
        let (backlog, has_room) = {
            let view = self.view.load();
            (view.version.level_zero_len().saturating_sub(SLOW_AT), view.active.has_room(footprint))
        };
        if backlog > 0 && !self.config.manual {
            // From 1 GB/s down to about 5 MB/s, with no step at which writers suddenly stop.
            wal.owed += Duration::from_nanos((footprint.size() * backlog * backlog) as u64);
            if wal.owed >= MIN_SLEEP + wal.overslept {
                let delay = (std::mem::take(&mut wal.owed) - wal.overslept).min(MAX_SLEEP);
                let start = Instant::now();
                self.stalled(|| std::thread::sleep(delay));
                wal.overslept = start.elapsed().saturating_sub(delay).min(MAX_SLEEP);
            }
        }
        let is_long =
            self.config.is_remote && self.counters.log_syncs.load(Relaxed) >= MAX_REMOTE_SYNCS;
        if has_room && !is_long { Ok(()) } else { self.stalled(|| self.rotate(wal, footprint)) }
    }

    /// Freezes the MemTable, once the one before it is flushed, and starts one that `first` fits.
    pub(crate) fn rotate(&self, wal: &mut Wal, first: Footprint) -> Result<()> {
        self.wait_until(View::can_rotate)?;
        let memtable = self.new_memtable(first)?;
        self.counters.log_syncs.store(0, Relaxed);
        self.switch(wal, memtable)
    }

    /// Returns once tables hold every commit that was made before the call.
    pub(crate) fn flush(&self) -> Result<()> {
        self.prepare_to_write()?;
        let last = self.visible.load(Acquire);
        let frozen = self.wal.lock().as_mut().map_or(Ok(()), |wal| self.freeze(wal));
        let is_flushed = |view: &View| view.frozen.iter().all(|it| it.last_sequence() > Some(last));
        match frozen.and_then(|()| self.wait_until(is_flushed)) {
            // Moving onto new files flushes too.
            Err(_) if self.is_interrupted() => self.prepare_to_write(),
            result => result,
        }
    }

    /// Like [`flush`](Self::flush), for the holder of the log.
    pub(crate) fn flush_under(&self, wal: &mut Wal) -> Result<()> {
        self.freeze(wal)?;
        self.wait_until(|view| view.frozen.is_empty())
    }

    fn freeze(&self, wal: &mut Wal) -> Result<()> {
        if self.view.load().active.last_sequence().is_none() {
            return Ok(());
        }
        self.rotate(wal, Footprint::default())
    }

    /// Waits until level 0 can take another table, as a close will add one. Without this, processes
    /// that end sooner than a compaction does would grow level 0 for ever.
    pub(crate) fn wait_for_level_zero(&self) -> Result<()> {
        self.wait_until(|view| view.version.level_zero_len() < STOP_AT)
    }

    /// Freezes the MemTable unless that must wait for background work, and says whether it did.
    pub(crate) fn try_rotate(&self) -> Result<bool> {
        // The lock's holder may itself be waiting for the caller.
        match self.wal.try_lock_for(Duration::from_millis(100)).as_deref_mut() {
            Some(Some(wal)) if self.view.load().can_rotate() => {
                self.rotate(wal, Footprint::default()).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Syncs the log and records its exact end, so that no part of it can be hidden, and none that
    /// was hidden can later stand in for newer writes.
    fn switch(&self, wal: &mut Wal, memtable: Arc<MemTable>) -> Result<()> {
        if self.view.load().active.last_sequence().is_none() {
            return self.install(Vec::new(), |view| view.freeze(memtable));
        }
        let last = self.visible.load(Acquire);
        wal.writer.sync().map_err(|cause| self.interrupt(&Error::in_log(wal.log.name, cause)))?;
        self.synced.fetch_max(last, Release);
        let next = self.with_room(|| self.create_wal())?;
        let ended = Log { end: Some((wal.writer.end(), last)), ..wal.log.clone() };
        let changes = vec![Change::PlaceLog(ended), Change::PlaceLog(next.log.clone())];
        self.install(changes, |view| view.freeze(memtable))?;
        *self.open_log.lock() = Some((next.log.name, next.writer.syncer()));
        *wal = next;
        Ok(())
    }

    pub(crate) fn new_memtable(&self, first: Footprint) -> Result<Arc<MemTable>> {
        MemTable::new(self.config.memtable_size, first, self.host_memory.as_ref()).map(Arc::new)
    }

    fn stalled<T>(&self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = wait();
        self.counters.stall_micros.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        result
    }
}

impl View {
    /// Whether the MemTable can be frozen with no wait for background work.
    pub(crate) fn can_rotate(&self) -> bool {
        self.frozen.is_empty() && self.version.level_zero_len() < STOP_AT
    }
}
