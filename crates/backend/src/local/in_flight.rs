//! Keeping a change of rights behind the commands that were checked under the old ones.
//!
//! Commands are applied side by side, and one may wait for a lock after its rights were checked.
//! A change of its client's rights is answered only once that command has ended, so no write lands
//! after the revocation of its right has returned. The wait is limited to [`LONGEST_WAIT`], so that
//! a client cannot hold up its own revocation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use machine::{ClientId, Principal};
use parking_lot::{Condvar, Mutex};

/// This is twice as long as a write waits for a lock.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The commands of clients that are under way.
#[derive(Default)]
pub(super) struct InFlight {
    tickets: Mutex<Tickets>,
    ended: Condvar,
}

#[derive(Default)]
struct Tickets {
    /// Each has its client, and a number that rises in the order of their beginning.
    open: BTreeSet<(ClientId, u64)>,
    next_number: u64,
}

/// Stands for a command, from before its rights are checked until it is answered.
pub(super) struct Ticket {
    in_flight: Arc<InFlight>,
    key: (ClientId, u64),
}

impl InFlight {
    /// Without a certificate a caller's rights never change, so its commands need no ticket.
    pub fn enter(self: &Arc<Self>, principal: Principal) -> Option<Ticket> {
        let client = principal.client()?;
        let mut tickets = self.tickets.lock();
        let key = (client, tickets.next_number);
        tickets.next_number += 1;
        tickets.open.insert(key);
        Some(Ticket { in_flight: self.clone(), key })
    }

    /// Blocks until the commands that `client` has under way now have ended.
    pub fn wait_for(&self, client: ClientId) {
        let mut tickets = self.tickets.lock();
        let earlier = (client, 0)..(client, tickets.next_number);
        let is_open = |tickets: &mut Tickets| tickets.open.range(earlier.clone()).next().is_some();
        self.ended.wait_while_for(&mut tickets, is_open, LONGEST_WAIT);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.in_flight.tickets.lock().open.remove(&self.key);
        self.in_flight.ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn changes_of_rights_that_overlap_each_wait_for_the_clients_commands() {
        let in_flight = Arc::<InFlight>::default();
        let client = ClientId([1; 16]);
        let first = in_flight.enter(Principal::Client(client));
        let second = in_flight.enter(Principal::Client(client));
        let (answer, answered) = mpsc::channel();
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    in_flight.wait_for(client);
                    answer.send(()).unwrap();
                });
            }
            for ticket in [second, first] {
                assert!(answered.recv_timeout(Duration::from_millis(100)).is_err());
                drop(ticket);
            }
        });
        assert_eq!(answered.try_iter().count(), 2);
        assert!(in_flight.tickets.lock().open.is_empty());
    }
}
