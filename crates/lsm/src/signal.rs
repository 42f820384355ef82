//! Wakes whoever waits for the store's state to change.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A waiter takes a ticket, then looks at the state, then waits on the ticket. So no change that
/// comes after the look is missed.
#[derive(Default)]
pub(crate) struct Signal {
    changes: Mutex<u64>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn notify(&self) {
        *self.changes.lock() += 1;
        self.changed.notify_all();
    }

    pub(crate) fn ticket(&self) -> u64 {
        *self.changes.lock()
    }

    /// Says whether a change came within `time`.
    pub(crate) fn wait_for(&self, ticket: u64, time: Duration) -> bool {
        let unchanged = |changes: &mut u64| *changes == ticket;
        !self.changed.wait_while_for(&mut self.changes.lock(), unchanged, time).timed_out()
    }

    pub(crate) fn wait(&self, ticket: u64) {
        self.changed.wait_while(&mut self.changes.lock(), |changes| *changes == ticket);
    }
}
