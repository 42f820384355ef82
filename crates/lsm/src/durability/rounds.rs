//! The queue of callers that wait for a witness round.
//!
//! Writers that a round has answered tend to write again at once. If the next round began without
//! them, they would wait for two. So it waits a moment for as many writes as were under way when the
//! last one ended. A fresh read is never kept waiting for that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::health::Health;
use crate::key::Sequence;
use crate::witness::{Outcome, PAUSE};
use crate::{Error, ErrorKind, Result};

/// With no one waiting, a round runs this often. It bounds how far stability lags, and how long a
/// fenced instance goes on unaware.
const IDLE: Duration = Duration::from_secs(1);
/// After a round, writes are gathered for twice as long as it took, but no longer than this.
const MAX_GATHERING: Duration = Duration::from_millis(2);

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
    /// How many stable writes have been synced since the last round began.
    writes: usize,
    /// When the last round began, and how many stable writes it had.
    last_round: Option<(Instant, usize)>,
    /// The next round waits until then for this many writes.
    gathering: Option<(Instant, usize)>,
}

pub(super) struct Waiter {
    pub(super) sequence: Sequence,
    /// A fresh read needs a round that begins after it. A write is served by any that covers it.
    pub(super) needs_own_round: bool,
    pub(super) outcome: Arc<Outcome>,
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
        let is_news = state.waiters.is_empty() || waiter.needs_own_round;
        state.waiters.push(waiter);
        drop(state);
        if is_news {
            self.joined.notify_one();
        }
        Ok(())
    }

    /// Counts stable writes that have been synced, and whose writers are about to join.
    pub(super) fn count_writes(&self, count: usize) {
        let mut state = self.state.lock();
        state.writes += count;
        if state.gathering_ends().is_none() {
            drop(state);
            self.joined.notify_one();
        }
    }

    /// Blocks until a round is due. Returns `false` if no further one will be.
    pub(super) fn wait_for_demand(&self, health: &Health) -> bool {
        let mut state = self.state.lock();
        let timeout = if state.failure.is_some() { PAUSE } else { IDLE };
        let is_idle = |state: &mut State| state.waiters.is_empty() && !health.is_closed();
        self.joined.wait_while_for(&mut state, is_idle, timeout);
        if let Some(end) = state.gathering_ends() {
            self.joined.wait_while_until(&mut state, |it| it.gathering_ends().is_some(), end);
        }
        // A close joins threads that may be waiting, so one more round runs if any are.
        !(state.ended || (health.is_closed() && state.waiters.is_empty()))
    }

    /// Takes the waiters for a round that begins now. Returns `None` if no further round may run.
    pub(super) fn begin_round(&self) -> Result<Option<Vec<Waiter>>> {
        let mut state = self.state.lock();
        if state.ended {
            return state.check().map(|()| None);
        }
        state.last_round = Some((Instant::now(), std::mem::take(&mut state.writes)));
        Ok(Some(std::mem::take(&mut state.waiters)))
    }

    /// Notes that a round has covered `stable`, and adds to its `waiters` the writers that joined
    /// meanwhile and are covered too.
    pub(super) fn finish_round(&self, stable: Sequence, waiters: &mut Vec<Waiter>) {
        let mut state = self.state.lock();
        state.failure.take_if(|failure| failure.kind() != ErrorKind::Closed);
        state.gathering = state.last_round.map(|(began, writes)| {
            let now = Instant::now();
            (now + (2 * (now - began)).min(MAX_GATHERING), writes + state.writes)
        });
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

    /// Until when the next round waits for more writes, if it does.
    fn gathering_ends(&self) -> Option<Instant> {
        let (end, expected) = self.gathering?;
        let has_reader = || self.waiters.iter().any(|waiter| waiter.needs_own_round);
        (self.writes < expected && !has_reader()).then_some(end)
    }

    fn fail(&mut self, error: Error) {
        self.waiters.drain(..).for_each(|waiter| waiter.outcome.set(Err(error.clone())));
        self.failure = Some(error);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_waits_for_the_writers_of_the_last_and_never_keeps_a_reader_waiting() {
        let queue = RoundQueue::default();
        let gathers = || queue.state.lock().gathering_ends().is_some();
        let run_round = |writes_meanwhile| {
            queue.begin_round().unwrap();
            queue.count_writes(writes_meanwhile);
            queue.finish_round(0, &mut Vec::new());
        };
        queue.count_writes(3);
        assert!(!gathers());
        run_round(2);
        queue.count_writes(2);
        assert!(gathers());
        queue.count_writes(1);
        assert!(!gathers());

        run_round(0);
        assert!(gathers());
        let reader = Waiter { sequence: 0, needs_own_round: true, outcome: Arc::default() };
        queue.state.lock().waiters.push(reader);
        assert!(!gathers());
    }
}
