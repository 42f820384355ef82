//! The queue of callers that wait for a witness round.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::health::Health;
use crate::key::Sequence;
use crate::witness::{Outcome, PAUSE};
use crate::{Error, ErrorKind, Result};

/// With no one waiting, a round runs this often. It bounds how far stability lags, and how long a
/// fenced instance goes on unaware.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct RoundQueue {
    state: Mutex<State>,
    joined: Condvar,
}

#[derive(Default)]
struct State {
    waiters: Vec<Waiter>,
    /// Why the last round failed. Until one succeeds, callers get this at once.
    failure: Option<Error>,
    /// No further round will run.
    ended: bool,
}

pub(super) struct Waiter {
    pub(super) sequence: Sequence,
    /// A fresh read needs a round that begins after it. A write is served by any that covers it.
    pub(super) needs_own_round: bool,
    pub(super) outcome: Arc<Outcome>,
}

/// Whom the next round is for.
#[derive(PartialEq, Eq)]
pub(crate) enum Demand {
    /// At most writers are waiting, so the round may wait a moment to cover one more commit.
    Writers,
    /// A fresh read is waiting.
    Readers,
}

impl RoundQueue {
    /// Fails if the last round did.
    pub(super) fn check(&self) -> Result<()> {
        self.state.lock().check()
    }

    pub(super) fn join(&self, waiter: Waiter, health: &Health) -> Result<()> {
        let mut state = self.state.lock();
        state.check()?;
        if health.is_closed() {
            return Err(Error::closed());
        }
        state.waiters.push(waiter);
        drop(state);
        self.joined.notify_one();
        Ok(())
    }

    /// Blocks until a round is due. Returns `None` if no further one will be.
    pub(super) fn wait_for_demand(&self, health: &Health) -> Option<Demand> {
        let mut state = self.state.lock();
        let timeout = if state.failure.is_some() { PAUSE } else { IDLE };
        let is_idle = |state: &mut State| state.waiters.is_empty() && !health.is_closed();
        self.joined.wait_while_for(&mut state, is_idle, timeout);
        // A close joins threads that may be waiting, so one more round runs if any are.
        if state.ended || (health.is_closed() && state.waiters.is_empty()) {
            return None;
        }
        let has_reader = state.waiters.iter().any(|waiter| waiter.needs_own_round);
        Some(if has_reader { Demand::Readers } else { Demand::Writers })
    }

    /// Takes the waiters for a round that begins now. Returns `None` if no further round may run.
    pub(super) fn begin_round(&self) -> Result<Option<Vec<Waiter>>> {
        let mut state = self.state.lock();
        if state.ended {
            return state.check().map(|()| None);
        }
        Ok(Some(std::mem::take(&mut state.waiters)))
    }

    /// Notes that a round has covered `stable`, and adds to its `waiters` the writers that joined
    /// meanwhile and are covered too.
    pub(super) fn finish_round(&self, stable: Sequence, waiters: &mut Vec<Waiter>) {
        let mut state = self.state.lock();
        state.failure.take_if(|failure| failure.kind() != ErrorKind::Closed);
        let is_served = |late: &mut Waiter| !late.needs_own_round && late.sequence <= stable;
        waiters.extend(state.waiters.extract_if(.., is_served));
    }

    /// Fails the `waiters` of a round, and all who have joined since. A fenced store runs no more.
    pub(super) fn fail_round(&self, error: &Error, mut waiters: Vec<Waiter>) {
        let mut state = self.state.lock();
        state.ended |= error.kind() == ErrorKind::Fenced;
        state.waiters.append(&mut waiters);
        state.fail(error.clone());
    }

    /// Wakes the thread that waits for demand.
    pub(super) fn wake(&self) {
        let _state = self.state.lock();
        self.joined.notify_one();
    }

    /// Fails all who wait, and all who come later.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        state.ended = true;
        state.fail(Error::closed());
    }
}

impl State {
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn fail(&mut self, error: Error) {
        self.waiters.drain(..).for_each(|waiter| waiter.outcome.set(Err(error.clone())));
        self.failure = Some(error);
    }
}
