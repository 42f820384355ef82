//! A queue in which parties take turns, however much each of them has waiting.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::Party;

/// A FIFO queue for each party. The parties are served in turn.
pub struct RoundRobin<T> {
    queues: BTreeMap<Party, BTreeMap<u64, T>>,
    last_served: Party,
    next_ticket: u64,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { queues: BTreeMap::new(), last_served: Party::Server, next_ticket: 0 }
    }
}

impl<T> RoundRobin<T> {
    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn has(&self, party: Party) -> bool {
        self.queues.contains_key(&party)
    }

    /// Puts `item` at the end of the party's queue, and returns a ticket that identifies it.
    pub fn push(&mut self, party: Party, item: T) -> u64 {
        self.next_ticket += 1;
        self.queues.entry(party).or_default().insert(self.next_ticket, item);
        self.next_ticket
    }

    /// Removes and returns the first item of the party whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_, _| true).map(|(_, item)| item)
    }

    /// Like [`pop`](Self::pop), and passes over the parties whose first item is not ready.
    pub(super) fn pop_if(&mut self, is_ready: impl Fn(Party, &T) -> bool) -> Option<(Party, T)> {
        let later = self.queues.range((Excluded(self.last_served), Unbounded));
        let (party, ticket) =
            later.chain(self.queues.range(..=self.last_served)).find_map(|(&party, queue)| {
                let (&ticket, item) = queue.first_key_value()?;
                is_ready(party, item).then_some((party, ticket))
            })?;
        self.last_served = party;
        Some((party, self.remove(party, ticket)?))
    }

    pub(super) fn remove(&mut self, party: Party, ticket: u64) -> Option<T> {
        let queue = self.queues.get_mut(&party)?;
        let item = queue.remove(&ticket);
        if queue.is_empty() {
            self.queues.remove(&party);
        }
        item
    }
}
