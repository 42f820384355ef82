//! Wakes whoever waits for the store's state to change.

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

    pub(super) fn ticket(&self) -> u64 {
        *self.changes.lock()
    }

    pub(super) fn wait(&self, ticket: u64) {
        self.changed.wait_while(&mut self.changes.lock(), |changes| *changes == ticket);
    }
}
