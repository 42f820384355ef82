//! The rounds of an open store. One runs at a time, for all who were waiting when it began.
//!
//! A round that succeeds makes what was synced before it stable, makes what was read before it
//! fresh, and frees for deletion the files that were dropped before it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::confirmation::Outcome;
use super::member::PAUSE;
use super::{Claim, Confirmation};
use crate::engine::Engine;
use crate::key::Sequence;
use crate::{Error, ErrorKind, Result};

/// With no one waiting, a round runs this often. It bounds how far stability lags, and how long a
/// fenced instance goes on unaware.
const IDLE: Duration = Duration::from_secs(1);
/// A round for writers waits this long at most for the commit under way, and then covers that too.
const GATHER: Duration = Duration::from_millis(2);

pub(crate) struct Rounds {
    /// It changes only in a key rotation, and between two rounds.
    claim: Mutex<Arc<Claim>>,
    /// A quorum holds a heartbeat for this.
    pub(crate) stable: AtomicU64,
    pub(crate) succeeded: AtomicU64,
    /// Without one, as during an open, whoever needs a round runs it.
    pub(crate) has_thread: AtomicBool,
    line: Mutex<Line>,
    joined: Condvar,
    turn: Mutex<()>,
}

#[derive(Default)]
struct Line {
    waiters: Vec<Waiter>,
    /// Why the last round failed. Until one succeeds, callers get this at once.
    failure: Option<Error>,
    /// No further round will run.
    ended: bool,
}

struct Waiter {
    sequence: Sequence,
    /// Whether a round that is already under way is of no use.
    needs_own_round: bool,
    outcome: Arc<Outcome>,
}

impl Rounds {
    pub(crate) fn new(claim: Claim, stable: Sequence) -> Self {
        Self {
            claim: Mutex::new(Arc::new(claim)),
            stable: AtomicU64::new(stable),
            succeeded: AtomicU64::new(0),
            has_thread: AtomicBool::new(false),
            line: Mutex::default(),
            joined: Condvar::new(),
            turn: Mutex::new(()),
        }
    }

    pub(crate) fn claim(&self) -> Arc<Claim> {
        Arc::clone(&self.claim.lock())
    }

    /// Fails if the last round did.
    pub(crate) fn check(&self) -> Result<()> {
        self.line.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Wakes the thread of a store that is closing.
    pub(crate) fn interrupt(&self) {
        let _line = self.line.lock();
        self.joined.notify_one();
    }

    /// Fails all who wait, and all who come later.
    pub(crate) fn end(&self) {
        let mut line = self.line.lock();
        line.ended = true;
        line.fail(Error::closed());
    }
}

impl Line {
    fn fail(&mut self, error: Error) {
        self.waiters.drain(..).for_each(|waiter| waiter.outcome.set(Err(error.clone())));
        self.failure = Some(error);
    }
}

impl Engine {
    pub(crate) fn rounds(&self) -> Result<&Rounds> {
        self.rounds.as_ref().ok_or_else(|| {
            if self.config.read_only {
                let message = "a read-only store is checked against its witnesses only when opened";
                return Error::new(ErrorKind::ReadOnly, message);
            }
            Error::invalid("stable writes and fresh reads need a witness, and the store has none")
        })
    }

    pub(crate) fn wait_stable(&self, sequence: Sequence) -> Result<()> {
        if sequence <= self.rounds()?.stable.load(Acquire) {
            return Ok(());
        }
        if sequence > self.visible.load(Acquire) {
            return Err(Error::invalid("the position is beyond the store's last write"));
        }
        self.join_round(sequence, false)?.wait()
    }

    /// A round that begins after this call, and covers all that is visible now.
    pub(crate) fn confirm(&self) -> Confirmation {
        let joined =
            self.check_readable().and_then(|()| self.join_round(self.visible.load(Acquire), true));
        joined.unwrap_or_else(|error| Confirmation::ready(Err(error)))
    }

    fn join_round(&self, sequence: Sequence, needs_own_round: bool) -> Result<Confirmation> {
        let (rounds, outcome) = (self.rounds()?, Arc::<Outcome>::default());
        let mut line = rounds.line.lock();
        line.failure.clone().map_or(Ok(()), Err)?;
        if self.is_closed() {
            return Err(Error::closed());
        }
        line.waiters.push(Waiter { sequence, needs_own_round, outcome: Arc::clone(&outcome) });
        drop(line);
        rounds.joined.notify_one();
        if !rounds.has_thread.load(Acquire) {
            let _ = self.round();
        }
        Ok(Confirmation(outcome))
    }

    /// The work of the witness thread. It goes on after a failed disk, since reads do.
    pub(crate) fn run_rounds(&self) {
        let Some(rounds) = &self.rounds else { return };
        loop {
            let mut line = rounds.line.lock();
            let rest = if line.failure.is_some() { PAUSE } else { IDLE };
            let is_idle = |line: &mut Line| line.waiters.is_empty() && !self.is_closed();
            rounds.joined.wait_while_for(&mut line, is_idle, rest);
            if line.ended {
                return;
            }
            // A close joins threads that may be waiting, so one more round runs if any are.
            if self.is_closed() && line.waiters.is_empty() {
                return;
            }
            let is_for_writers = line.waiters.iter().all(|waiter| !waiter.needs_own_round);
            drop(line);
            if is_for_writers {
                drop(self.wal.try_lock_for(GATHER));
            }
            // The waiters hear of a failure.
            let _ = self.round();
        }
    }

    /// Retires the register, and runs all later rounds at that of `next`.
    pub(crate) fn move_rounds(&self, next: Claim) -> Result<()> {
        let rounds = self.rounds()?;
        let _turn = rounds.turn.lock();
        let heartbeat = self.freshness.issue(self.synced.load(Acquire))?;
        rounds.claim().publish(heartbeat, Some(next.quorum.set.id()))?;
        *rounds.claim.lock() = Arc::new(next);
        Ok(())
    }

    pub(crate) fn round(&self) -> Result<()> {
        let Some(rounds) = &self.rounds else { return Ok(()) };
        let _turn = rounds.turn.lock();
        let mut line = rounds.line.lock();
        if line.ended {
            return line.failure.clone().map_or(Ok(()), Err);
        }
        let mut waiters = std::mem::take(&mut line.waiters);
        drop(line);
        let dropped_files = self.tables.trash.held();

        // Writers that wait have synced already. Only others are worth a sync of the round's own.
        let wanted = waiters.iter().map(|waiter| waiter.sequence).max().unwrap_or(Sequence::MAX);
        let is_synced = wanted.min(self.visible.load(Acquire)) <= self.synced.load(Acquire);
        let sync = if is_synced { Ok(()) } else { self.sync_log() };
        let sequence = self.synced.load(Acquire);
        let published =
            self.freshness.issue(sequence).and_then(|beat| rounds.claim().publish(beat, None));

        if let Err(error) = &published {
            let is_fenced = error.kind() == ErrorKind::Fenced;
            if is_fenced {
                self.halt(error);
            }
            let mut line = rounds.line.lock();
            line.ended |= is_fenced;
            line.waiters.append(&mut waiters);
            line.fail(error.clone());
            return published;
        }
        rounds.stable.store(sequence, Release);
        rounds.succeeded.fetch_add(1, Relaxed);
        self.tables.trash.release(dropped_files);
        let mut line = rounds.line.lock();
        line.failure.take_if(|failure| failure.kind() != ErrorKind::Closed);
        let is_served = |late: &mut Waiter| !late.needs_own_round && late.sequence <= sequence;
        waiters.extend(line.waiters.extract_if(.., is_served));
        drop(line);
        for waiter in waiters {
            let unsynced = || sync.clone().and(Err(Error::closed()));
            waiter.outcome.set(if waiter.sequence <= sequence { Ok(()) } else { unsynced() });
        }
        Ok(())
    }
}
