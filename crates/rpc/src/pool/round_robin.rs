//! A queue in which parties take turns, however much each of them has waiting.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::Party;

/// One line for each party. Within a line, the first to come is the first to go.
pub struct RoundRobin<T> {
    lines: BTreeMap<Party, BTreeMap<u64, T>>,
    last_served: Party,
    next_ticket: u64,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { lines: BTreeMap::new(), last_served: Party::Server, next_ticket: 0 }
    }
}

impl<T> RoundRobin<T> {
    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn has(&self, party: Party) -> bool {
        self.lines.contains_key(&party)
    }

    /// Puts `item` at the end of the party's line, and returns its ticket.
    pub fn push(&mut self, party: Party, item: T) -> u64 {
        self.next_ticket += 1;
        self.lines.entry(party).or_default().insert(self.next_ticket, item);
        self.next_ticket
    }

    /// The first item of the party whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_, _| true).map(|(_, item)| item)
    }

    /// Like [`pop`](Self::pop), and passes over the parties whose first item is not ready.
    pub(super) fn pop_if(&mut self, is_ready: impl Fn(Party, &T) -> bool) -> Option<(Party, T)> {
        let later = self.lines.range((Excluded(self.last_served), Unbounded));
        let (party, ticket) =
            later.chain(self.lines.range(..=self.last_served)).find_map(|(&party, line)| {
                let (&ticket, item) = line.first_key_value()?;
                is_ready(party, item).then_some((party, ticket))
            })?;
        self.last_served = party;
        Some((party, self.remove(party, ticket)?))
    }

    pub(super) fn remove(&mut self, party: Party, ticket: u64) -> Option<T> {
        let line = self.lines.get_mut(&party)?;
        let item = line.remove(&ticket);
        if line.is_empty() {
            self.lines.remove(&party);
        }
        item
    }
}
