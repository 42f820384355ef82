//! Halting a store when a panic cuts a change of its files short.
//!
//! A program's own storage may panic, and the engine's locks are not poisoned by that. What is in
//! memory may then differ from what is in the files, so no other thread may write on top of it.

use std::thread::panicking;

use super::Health;
use crate::{Error, ErrorKind};

/// Halts the store if a panic drops it.
pub(crate) struct PanicGuard<'a> {
    health: &'a Health,
    /// A destructor may write to the store during a panic that has nothing to do with it.
    was_panicking: bool,
}

impl Health {
    /// Call this just after taking a lock, so that the store is halted before the lock is released.
    #[inline]
    pub(crate) fn halt_on_panic(&self) -> PanicGuard<'_> {
        PanicGuard { health: self, was_panicking: panicking() }
    }
}

impl Drop for PanicGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if panicking() && !self.was_panicking {
            self.health.halt(&Error::new(ErrorKind::Io, "a thread panicked while it was writing"));
        }
    }
}
