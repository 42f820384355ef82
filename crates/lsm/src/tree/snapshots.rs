//! The sequence numbers that readers have pinned, whose versions compaction must keep.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::key::Sequence;
use crate::signal::Signal;

/// The list of live snapshots.
pub(crate) struct Snapshots {
    /// How many pins each sequence number has.
    pins: Mutex<BTreeMap<Sequence, usize>>,
    /// Compaction may be waiting for the snapshots before this sequence number to end.
    watched_before: AtomicU64,
    /// How many of the watched snapshots have ended.
    releases: AtomicU64,
    signal: Arc<Signal>,
}

impl Snapshots {
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        Self { pins: Mutex::default(), watched_before: 0.into(), releases: 0.into(), signal }
    }

    /// Pins the sequence number that `visible` returns. It is called under the lock, so that a pin
    /// which [`list`](Self::list) misses is at or above all that was visible before that call.
    #[inline]
    pub(crate) fn pin(&self, visible: impl FnOnce() -> Sequence) -> Sequence {
        let mut pins = self.pins.lock();
        let at = visible();
        *pins.entry(at).or_default() += 1;
        at
    }

    /// Gives up one pin, and wakes compaction if that may have been waiting for it.
    pub(crate) fn unpin(&self, at: Sequence) {
        if let Entry::Occupied(mut pins) = self.pins.lock().entry(at) {
            *pins.get_mut() -= 1;
            if *pins.get() > 0 {
                return;
            }
            pins.remove();
        }
        if at < self.watched_before.load(SeqCst) {
            self.releases.fetch_add(1, SeqCst);
            self.signal.notify();
        }
    }

    /// The pinned sequence numbers, in ascending order.
    pub(crate) fn list(&self) -> Vec<Sequence> {
        self.pins.lock().keys().copied().collect()
    }

    /// Whether a reader still sees the store as it was before `sequence`.
    pub(crate) fn any_before(&self, sequence: Sequence) -> bool {
        self.pins.lock().range(..sequence).next().is_some()
    }

    /// Asks to be woken when a snapshot before `sequence` ends. Call this before looking at the
    /// snapshots, so that the end of none is missed.
    pub(crate) fn watch_before(&self, sequence: Sequence) {
        self.watched_before.fetch_max(sequence, SeqCst);
    }

    /// How many watched snapshots have ended so far.
    pub(crate) fn releases(&self) -> u64 {
        self.releases.load(SeqCst)
    }
}
