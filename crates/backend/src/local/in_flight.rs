//! Keeping a change of rights behind the commands that were checked under the old ones.
//!
//! Commands are applied side by side, and one may wait for a lock after its rights were checked.
//! A change of its client's rights is answered only once that command has ended, so no write lands
//! after the revocation of its right has returned.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use machine::{ClientId, Principal};
use parking_lot::Mutex;

/// This is twice as long as a write waits for a lock.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The clients that have commands under way. Each command holds a clone of its client's counter.
#[derive(Default)]
pub(super) struct InFlight(Mutex<HashMap<ClientId, Arc<()>>>);

/// Stands for a command, from before its rights are checked until it is answered.
pub(super) struct Ticket {
    in_flight: Arc<InFlight>,
    client: ClientId,
    counter: Option<Arc<()>>,
}

impl InFlight {
    /// The owner's rights never change, so its commands need no ticket.
    pub fn enter(self: &Arc<Self>, principal: Principal) -> Option<Ticket> {
        let client = principal.client()?;
        let counter = self.0.lock().entry(client).or_default().clone();
        Some(Ticket { in_flight: self.clone(), client, counter: Some(counter) })
    }

    /// Blocks until the commands that `client` has under way now have ended. Later ones get a new
    /// counter, and are not waited for.
    pub fn wait_for(&self, client: ClientId) {
        let Some(counter) = self.0.lock().remove(&client) else { return };
        let start = Instant::now();
        while Arc::strong_count(&counter) > 1 && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Ticket {
    /// Forgets a client that has no other command under way.
    fn drop(&mut self) {
        let mut clients = self.in_flight.0.lock();
        self.counter = None;
        if clients.get(&self.client).is_some_and(|counter| Arc::strong_count(counter) == 1) {
            clients.remove(&self.client);
        }
    }
}
