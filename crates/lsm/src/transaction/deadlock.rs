//! Who waits for whom.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

/// Names the transaction, or the single write, that holds or wants a lock.
pub(super) type Owner = u64;

/// The wait-for graph. An owner releases its locks all at once and never takes another. So an edge
/// that is out of date leads to an owner that waits for no one, and every cycle is a real deadlock.
#[derive(Default)]
pub(super) struct WaitsFor(Mutex<HashMap<Owner, Vec<Owner>>>);

impl WaitsFor {
    /// Notes that `waiter` waits for `blockers`, unless that would close a cycle.
    pub(super) fn try_wait(&self, waiter: Owner, blockers: Vec<Owner>) -> bool {
        let mut edges = self.0.lock();
        let mut unvisited = blockers.clone();
        let mut seen = HashSet::new();
        while let Some(owner) = unvisited.pop() {
            if owner == waiter {
                edges.remove(&waiter);
                return false;
            }
            if seen.insert(owner) {
                unvisited.extend(edges.get(&owner).into_iter().flatten());
            }
        }
        edges.insert(waiter, blockers);
        true
    }

    pub(super) fn stop_waiting(&self, waiter: Owner) {
        self.0.lock().remove(&waiter);
    }
}
