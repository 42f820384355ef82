//! The sequence numbers that readers have pinned, whose versions compaction must keep.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::key::Sequence;

/// How many pins each sequence number has.
#[derive(Default)]
pub(crate) struct Snapshots(Mutex<BTreeMap<Sequence, usize>>);

impl Snapshots {
    /// Ascending. A pin taken after this call is at or above all that was visible before it.
    pub(crate) fn list(&self) -> Vec<Sequence> {
        self.0.lock().keys().copied().collect()
    }

    /// Whether a reader still sees the store as it was before `sequence`.
    pub(crate) fn any_before(&self, sequence: Sequence) -> bool {
        self.0.lock().range(..sequence).next().is_some()
    }
}

/// Keeps the store's state at one sequence number readable.
pub(crate) struct Pin {
    pub(crate) engine: Arc<Engine>,
    pub(crate) at: Sequence,
}

impl Pin {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        let mut pins = engine.snapshots.0.lock();
        let at = engine.visible.load(Acquire);
        *pins.entry(at).or_default() += 1;
        Self { engine: Arc::clone(engine), at }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Entry::Occupied(mut pins) = self.engine.snapshots.0.lock().entry(self.at) {
            *pins.get_mut() -= 1;
            if *pins.get() > 0 {
                return;
            }
            pins.remove();
        }
        if self.engine.sweeper.note_release(self.at) {
            self.engine.signal.notify();
        }
    }
}
