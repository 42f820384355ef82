//! The gate through which writers that hold no locks of their own commit. While it is open, no one
//! holds any locks, so they need take none.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};

#[derive(Default)]
pub(super) struct Gate {
    /// The number of transactions that hold locks, or may take some.
    lockers: AtomicUsize,
    /// Each writer that found the gate open holds this for reading, until its commit is visible.
    inside: RwLock<()>,
}

impl Gate {
    /// Returns `None` if the gate is closed, and the writer must lock what it writes.
    pub(super) fn try_enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let is_open = || self.lockers.load(SeqCst) == 0;
        is_open().then(|| self.inside.read()).filter(|_| is_open())
    }

    /// Returns once all who found the gate open have committed.
    pub(super) fn close(&self) {
        self.lockers.fetch_add(1, SeqCst);
        drop(self.inside.write());
    }

    /// Like [`close`](Self::close), and says whether they have committed within `timeout`. The
    /// gate is closed either way.
    pub(super) fn close_within(&self, timeout: Duration) -> bool {
        self.lockers.fetch_add(1, SeqCst);
        self.inside.try_write_for(timeout).is_some()
    }

    pub(super) fn reopen(&self) {
        self.lockers.fetch_sub(1, SeqCst);
    }
}
