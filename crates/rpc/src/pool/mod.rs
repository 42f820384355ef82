//! A limited resource of the server, and how much of it each party holds.

mod quota;
mod round_robin;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::quota::Demand;
pub use self::quota::{Party, Quota};
pub use self::round_robin::RoundRobin;
use crate::Result;

/// Counts bytes, threads or slots, and grants them by its [`Quota`]. Clones are the same pool.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    quota: Quota,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    waiting: RoundRobin<Waiter>,
    refusals: u64,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    /// What each party holds. A party that holds nothing has no entry.
    held: HashMap<Party, usize>,
}

struct Waiter {
    amount: usize,
    in_transit: usize,
    granted: oneshot::Sender<Charge>,
}

impl Pool {
    /// A pool of which nothing is held.
    pub fn new(quota: Quota) -> Self {
        Self(Arc::new(Inner { quota, state: Mutex::default() }))
    }

    /// The pool's size, and the rule by which it is shared.
    pub fn quota(&self) -> &Quota {
        &self.0.quota
    }

    /// What all parties together hold.
    pub fn used(&self) -> usize {
        self.0.state.lock().ledger.used
    }

    /// How often anyone has been refused, or has had to wait.
    pub fn refusals(&self) -> u64 {
        self.0.state.lock().refusals
    }

    /// A new, empty charge for `party`, which can grow.
    pub fn charge(&self, party: Party) -> Charge {
        Charge { pool: self.clone(), party, amount: 0 }
    }

    /// Grants `amount` or refuses it, at once.
    ///
    /// # Errors
    ///
    /// Returns a status with the reason `Busy`, which names the resource, if the quota refuses.
    pub fn take(&self, party: Party, amount: usize) -> Result<Charge> {
        let mut charge = self.charge(party);
        charge.resize(amount).map(|()| charge)
    }

    /// Waits for one unit, such as a thread. Parties that wait take turns.
    pub async fn wait_for_one(&self, party: Party) -> Charge {
        self.wait(party, 1, 0).await
    }

    pub(crate) async fn wait(&self, party: Party, amount: usize, in_transit: usize) -> Charge {
        let (granted, grant) = oneshot::channel();
        let ticket = {
            let mut state = self.0.state.lock();
            if state.ledger.grants(self.quota(), party, amount, in_transit) {
                state.ledger.add(party, amount);
                return Charge { pool: self.clone(), party, amount };
            }
            state.refusals += 1;
            state.waiting.push(party, Waiter { amount, in_transit, granted })
        };
        let _guard = WaiterGuard { pool: self, party, ticket };
        // The fallback is never used: only the guard removes a waiter without answering it, and the
        // guard outlives this wait.
        grant.await.unwrap_or_else(|_| self.charge(party))
    }

    /// Whether the pool is contended and `party` holds at least the average. It is contended if
    /// anyone is waiting, or if the count of refusals has grown past `since`.
    pub(crate) fn is_crowded_by(&self, party: Party, since: u64) -> bool {
        let state = self.0.state.lock();
        let Ledger { used, held } = &state.ledger;
        (state.refusals > since || !state.waiting.is_empty())
            && held.get(&party).is_some_and(|own| own.saturating_mul(held.len()) >= *used)
    }

    /// Applies `change`, which frees something, and then grants the requests of the waiters that
    /// now fit.
    fn release(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        let State { ledger, waiting, .. } = &mut *state;
        let mut served = Vec::new();
        // The first condition avoids searching a long queue when the pool is full again. Only the
        // owner can be served from a full pool.
        while (ledger.used < self.quota().total() || waiting.has(Party::Owner))
            && let Some((party, waiter)) = waiting
                .pop_if(|party, it| ledger.grants(self.quota(), party, it.amount, it.in_transit))
        {
            ledger.add(party, waiter.amount);
            served.push((waiter.granted, party, waiter.amount));
        }
        // Unlock before sending. If a waiter has just left, its charge is dropped here, and that
        // takes the lock.
        drop(state);
        for (granted, party, amount) in served {
            drop(granted.send(Charge { pool: self.clone(), party, amount }));
        }
    }
}

impl Ledger {
    fn grants(&self, quota: &Quota, party: Party, more: usize, in_transit: usize) -> bool {
        let holding = self.held.get(&party).unwrap_or(&0).saturating_add(more);
        quota.grants(Demand { party, holding, in_transit }, self.used.saturating_add(more))
    }

    fn add(&mut self, party: Party, amount: usize) {
        if amount > 0 {
            self.used += amount;
            *self.held.entry(party).or_default() += amount;
        }
    }

    fn subtract(&mut self, party: Party, amount: usize) {
        self.used -= amount;
        if let Entry::Occupied(mut held) = self.held.entry(party) {
            *held.get_mut() -= amount;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

/// Takes a waiter out of the queue when its future is dropped.
struct WaiterGuard<'a> {
    pool: &'a Pool,
    party: Party,
    ticket: u64,
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.pool.release(|state| drop(state.waiting.remove(self.party, self.ticket)));
    }
}

/// A party's part of a [`Pool`], which it gives back when this is dropped.
pub struct Charge {
    pool: Pool,
    party: Party,
    amount: usize,
}

impl Charge {
    /// The amount that is held.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes the charge to `amount`.
    ///
    /// # Errors
    ///
    /// Returns a status with the reason `Busy` if the quota refuses an increase. The charge then
    /// stays as it was.
    pub fn resize(&mut self, amount: usize) -> Result<()> {
        self.resize_with(amount, 0)
    }

    /// Like [`resize`](Self::resize), for a message in transit, which the quota treats more
    /// leniently.
    pub(crate) fn resize_in_transit(&mut self, amount: usize) -> Result<()> {
        self.resize_with(amount, amount)
    }

    fn resize_with(&mut self, amount: usize, in_transit: usize) -> Result<()> {
        if amount <= self.amount {
            self.set(amount);
            return Ok(());
        }
        let quota = self.pool.quota();
        let more = amount - self.amount;
        let mut state = self.pool.0.state.lock();
        if !state.ledger.grants(quota, self.party, more, in_transit) {
            state.refusals += 1;
            return Err(quota.refusal());
        }
        state.ledger.add(self.party, more);
        self.amount = amount;
        Ok(())
    }

    /// Changes the charge to `amount` whatever the quota says. It is for something that is already
    /// in use.
    pub fn set(&mut self, amount: usize) {
        let before = std::mem::replace(&mut self.amount, amount);
        if amount > before {
            self.pool.0.state.lock().ledger.add(self.party, amount - before);
        } else if amount < before {
            self.pool.release(|state| state.ledger.subtract(self.party, before - amount));
        }
    }

    /// Moves all of this into a new charge.
    #[must_use]
    pub fn split_off(&mut self) -> Self {
        let amount = std::mem::take(&mut self.amount);
        Self { pool: self.pool.clone(), party: self.party, amount }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
