//! Syncing the open log without the lock that writers hold.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::health::Health;
use crate::key::Sequence;
use crate::signal::Signal;
use crate::storage::FileName;
use crate::tree::Tree;
use crate::{Error, Result};

/// Knows how much of the store is synced, and syncs the rest on request.
pub(crate) struct LogSyncer {
    /// The last sequence number that is known to be synced. It is never above the visible one.
    synced: AtomicU64,
    /// The log that writers append to. It is absent if the store is read-only or closed.
    open_log: Mutex<Option<(FileName, Arc<hashchain::Syncer>)>>,
    /// How often the log has been synced since the last change of MemTable.
    sync_count: AtomicU64,
    is_requested: AtomicBool,
    tree: Arc<Tree>,
    health: Arc<Health>,
    signal: Arc<Signal>,
}

impl LogSyncer {
    pub(crate) fn new(tree: Arc<Tree>, health: Arc<Health>, signal: Arc<Signal>) -> Self {
        Self {
            synced: AtomicU64::new(tree.visible()),
            open_log: Mutex::new(None),
            sync_count: AtomicU64::new(0),
            is_requested: AtomicBool::new(false),
            tree,
            health,
            signal,
        }
    }

    /// The last sequence number that is known to be synced.
    pub(crate) fn synced(&self) -> Sequence {
        self.synced.load(Acquire)
    }

    /// Notes that every change up to `last`, which is visible, is synced.
    pub(crate) fn note_synced(&self, last: Sequence) {
        self.synced.fetch_max(last, Release);
    }

    /// Sets the sequence number from which a store on new files goes on.
    pub(crate) fn restart_at(&self, last: Sequence) {
        self.synced.store(last, Release);
    }

    /// Syncs all that is visible, without holding up writers that do not sync.
    pub(crate) fn sync(&self) -> Result<()> {
        // The sequence number is read first, because a log is synced before the next one takes its
        // place.
        let visible = self.tree.visible();
        let (name, syncer) = self.open_log.lock().clone().ok_or_else(Error::closed)?;
        self.count_sync();
        syncer.sync().map_err(|cause| self.health.interrupt(&Error::in_log(name, cause)))?;
        self.note_synced(visible);
        Ok(())
    }

    /// Has the background sync the log.
    pub(crate) fn request_sync(&self) {
        self.is_requested.store(true, Relaxed);
        self.signal.notify();
    }

    /// Has the next step of the background sync the log, if that holds anything unsynced.
    pub(crate) fn request_sync_if_behind(&self) {
        if self.synced() < self.tree.visible() {
            self.is_requested.store(true, Relaxed);
        }
    }

    /// Syncs the log if that was requested, and says whether it was.
    pub(crate) fn sync_if_requested(&self) -> Result<bool> {
        let is_requested = self.is_requested.swap(false, Relaxed);
        if is_requested {
            self.sync()?;
        }
        Ok(is_requested)
    }

    pub(crate) fn attach(&self, name: FileName, log: Arc<hashchain::Syncer>) {
        *self.open_log.lock() = Some((name, log));
    }

    pub(crate) fn detach(&self) {
        *self.open_log.lock() = None;
    }

    pub(crate) fn count_sync(&self) {
        self.sync_count.fetch_add(1, Relaxed);
    }

    /// How often the log has been synced since the last change of MemTable.
    pub(crate) fn sync_count(&self) -> u64 {
        self.sync_count.load(Relaxed)
    }

    pub(crate) fn reset_sync_count(&self) {
        self.sync_count.store(0, Relaxed);
    }
}
