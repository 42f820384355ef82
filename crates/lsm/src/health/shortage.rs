//! Whether the store is out of space, and how many deletes it is known to have room for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::Error;
use crate::signal::Signal;

/// A shortage begins with the first write that fails for space, and ends when there is room again.
pub(crate) struct Shortage {
    is_on: AtomicBool,
    /// This many more bytes of deletes are known to leave room for a merge. Each shortage starts
    /// with none, because what was known of the disk before it no longer holds.
    credit: AtomicU64,
    signal: Arc<Signal>,
}

impl Shortage {
    pub(super) fn new(signal: Arc<Signal>) -> Self {
        Self { is_on: AtomicBool::new(false), credit: AtomicU64::new(0), signal }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Acquire)
    }

    #[cold]
    pub(crate) fn begin(&self, cause: &Error) {
        if !self.is_on.swap(true, AcqRel) {
            self.set_credit(0);
            tracing::warn!(%cause, "out of space; new data is refused until there is room");
            self.signal.notify();
        }
    }

    pub(crate) fn end(&self) {
        if self.is_on.swap(false, AcqRel) {
            tracing::info!("there is room again");
            self.signal.notify();
        }
    }

    pub(crate) fn set_credit(&self, bytes: u64) {
        self.credit.store(bytes, Relaxed);
    }

    pub(crate) fn has_credit(&self, bytes: u64) -> bool {
        self.credit.load(Relaxed) >= bytes
    }

    pub(crate) fn spend_credit(&self, bytes: u64) {
        let _ = self.credit.fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(bytes)));
    }
}
