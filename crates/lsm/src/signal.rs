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

    /// Waits for a change, and if there is a `limit`, for no longer than that.
    pub(crate) fn wait_at_most(&self, ticket: u64, limit: Option<Duration>) {
        let Some(limit) = limit else { return self.wait(ticket) };
        self.changed.wait_while_for(&mut self.changes.lock(), |changes| *changes == ticket, limit);
    }

    pub(crate) fn wait(&self, ticket: u64) {
        self.changed.wait_while(&mut self.changes.lock(), |changes| *changes == ticket);
    }
}
