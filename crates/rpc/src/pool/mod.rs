//! Something of which the server has only so much, and who holds it.

mod quota;
mod round_robin;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::quota::Ask;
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
    /// No party is listed that holds nothing.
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

    /// How much there is.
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

    /// A charge of nothing, which can grow.
    pub fn charge(&self, party: Party) -> Charge {
        Charge { pool: self.clone(), party, amount: 0 }
    }

    /// Grants `amount` or refuses it, at once.
    pub fn take(&self, party: Party, amount: usize) -> Result<Charge> {
        let mut charge = self.charge(party);
        charge.resize(amount).map(|()| charge)
    }

    /// Waits for one, such as a thread. Parties that wait take turns.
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
        let _place = Place { pool: self, party, ticket };
        // Only the place, which outlives this wait, drops a waiter without an answer.
        grant.await.unwrap_or_else(|_| self.charge(party))
    }

    /// Whether `party` holds at least the average, while others wait or have been refused since
    /// the count of refusals was `since`.
    pub(crate) fn is_crowded_by(&self, party: Party, since: u64) -> bool {
        let state = self.0.state.lock();
        let Ledger { used, held } = &state.ledger;
        (state.refusals > since || !state.waiting.is_empty())
            && held.get(&party).is_some_and(|own| own.saturating_mul(held.len()) >= *used)
    }

    /// Applies `change`, which frees something, and then serves those who can now be served.
    fn release(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        let State { ledger, waiting, .. } = &mut *state;
        let mut served = Vec::new();
        // A busy pool is full after each grant, and its line is long.
        while (ledger.used < self.quota().total() || waiting.has(Party::Owner))
            && let Some((party, waiter)) = waiting
                .pop_if(|party, it| ledger.grants(self.quota(), party, it.amount, it.in_transit))
        {
            ledger.add(party, waiter.amount);
            served.push((waiter.granted, party, waiter.amount));
        }
        // The charge of a waiter that has just left is dropped, which takes the lock again.
        drop(state);
        for (granted, party, amount) in served {
            drop(granted.send(Charge { pool: self.clone(), party, amount }));
        }
    }
}

impl Ledger {
    fn grants(&self, quota: &Quota, party: Party, more: usize, in_transit: usize) -> bool {
        let holding = self.held.get(&party).unwrap_or(&0).saturating_add(more);
        quota.grants(Ask { party, holding, in_transit }, self.used.saturating_add(more))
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

/// A place in line, which a waiter that leaves gives up.
struct Place<'a> {
    pool: &'a Pool,
    party: Party,
    ticket: u64,
}

impl Drop for Place<'_> {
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
    /// How much this is.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Makes this `amount`. It stays as it was if more is refused.
    pub fn resize(&mut self, amount: usize) -> Result<()> {
        self.resize_with(amount, 0)
    }

    /// The same, for a message on its way.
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

    /// Makes this `amount` whatever the quota says, for something that is held already.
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
