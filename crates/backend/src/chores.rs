//! The server's own commands to etcd's history: expiring leases, compacting, and cleaning.
//!
//! This is where the clock and the settings decide that something is due. Each chore is done a
//! bounded piece at a time. One that fails is logged, counted and tried again, and holds up none
//! of the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use machine::Principal;
use machine::command::{self, Command};
use machine::etcd::{Action, Outcome, State};

use crate::audit;
use crate::error::Result;
use crate::feed::Feed;

/// How often the chores look for work.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A turn expires no further lease after this many, or after this long.
const MAX_EXPIRED: usize = 512;
const MAX_EXPIRY_TIME: Duration = Duration::from_millis(50);
/// A lease that could not be deleted is tried again after this long.
const LEASE_RETRY: Duration = Duration::from_secs(1);
/// Failures are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What the chores need of their backend.
pub(crate) trait Proposer {
    /// How many commands it should be given together.
    const AT_ONCE: usize = 1;

    /// Has one of the server's own commands applied. It need not be durable yet.
    fn propose(&mut self, action: Action) -> Result<Outcome>;

    /// Does the same for several, which may be applied in any order.
    fn propose_all(&mut self, actions: impl Iterator<Item = Action>) -> Vec<Result<Outcome>> {
        actions.map(|action| self.propose(action)).collect()
    }

    /// Returns once all commands that have been applied are published.
    fn publish(&mut self) -> Result<()>;

    /// Does the same, and lets go of the published snapshot even if nothing has changed.
    fn refresh(&mut self) -> Result<()>;
}

pub(crate) fn own_command(action: Action) -> Command {
    Command::new(Principal::Owner, command::Action::Etcd(action.into()))
        .by(audit::origin(Default::default()))
}

pub(crate) struct Chores {
    feed: Arc<Feed>,
    /// The size of one step of cleaning.
    piece_bytes: u64,
    last_tick: Instant,
    last_logged: Option<Instant>,
    has_more: bool,
    /// The compacted revision as of the last tick. Cleaning stops there, so that watches which are
    /// a moment behind a compaction still get their events.
    compacted_before: i64,
}

impl Chores {
    pub fn new(feed: Arc<Feed>, piece_bytes: usize) -> Self {
        Self {
            piece_bytes: piece_bytes as u64,
            last_tick: Instant::now(),
            last_logged: None,
            has_more: false,
            compacted_before: feed.current().state.compacted,
            feed,
        }
    }

    /// Whether the last turn has left work that need not wait for the next tick.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Does a piece of each chore that is due.
    pub fn take_turn(&mut self, proposer: &mut impl Proposer) {
        // The clock is the host's, and may go back.
        let is_tick = self.last_tick.elapsed() >= TICK || self.last_tick > Instant::now();
        if !std::mem::take(&mut self.has_more) && !is_tick {
            return;
        }
        if is_tick {
            self.last_tick = Instant::now();
            self.feed.poll_health();
        }
        // The chores go by what is published, so all that has been applied must be.
        if self.report("publishing", proposer.refresh()).is_none() {
            return;
        }
        let mut state = self.feed.current().state;
        if is_tick {
            let compacted = self.compact(proposer, &mut state);
            self.report("compacting", compacted);
        }
        let has_expired = self.expire_leases(proposer);
        let has_history = !state.is_clean && self.clean(proposer);
        if self.report("publishing", proposer.publish()).is_some() {
            let has_leases = has_expired && !self.feed.leases().due(1).is_empty();
            self.has_more = has_history || has_leases;
        }
    }

    /// Says whether it has deleted anything.
    fn expire_leases<P: Proposer>(&mut self, proposer: &mut P) -> bool {
        let start = Instant::now();
        let mut has_progressed = false;
        for _ in 0..MAX_EXPIRED / P::AT_ONCE {
            let due = self.feed.leases().due(P::AT_ONCE);
            let expired = proposer.propose_all(due.iter().copied().map(Action::ExpireLease));
            for (lease, expired) in due.iter().zip(expired) {
                let outcome = self.report("expiring a lease", expired);
                // A lease that has more keys goes to the end of the line. One that is gone stays
                // listed until that is published, and must not be picked again before.
                let has_more_keys = |it: &Outcome| it.has_written && it.lease_event.is_none();
                let pause = match outcome.as_ref().is_some_and(has_more_keys) {
                    true => Duration::ZERO,
                    false => LEASE_RETRY,
                };
                self.feed.leases().postpone(lease.id, pause);
                has_progressed |= outcome.is_some();
            }
            if due.is_empty() || start.elapsed() >= MAX_EXPIRY_TIME {
                break;
            }
        }
        has_progressed
    }

    /// Keeps `state` up to date with what it has done.
    fn compact(&mut self, proposer: &mut impl Proposer, state: &mut State) -> Result<()> {
        let horizon = std::mem::replace(&mut self.compacted_before, state.compacted);
        if horizon > state.discarded && state.is_clean {
            *state = proposer.propose(Action::Discard(horizon))?.state;
        }
        // The history may grow a tenth past the setting, so that not every write costs a compaction.
        if let Some(keep) =
            self.feed.settings().keep_revisions.and_then(|it| i64::try_from(it).ok())
            && state.revision - keep > state.compacted.max(0).saturating_add(keep / 10)
        {
            *state = proposer.propose(Action::Compact(state.revision - keep))?.state;
        }
        Ok(())
    }

    /// Says whether to go on at once. On a full disk cleaning waits for the next tick, so that
    /// merges keep up with its deletes.
    fn clean(&mut self, proposer: &mut impl Proposer) -> bool {
        let cleaned = proposer.propose(Action::Clean(self.piece_bytes));
        self.report("cleaning", cleaned).is_some_and(|outcome| !outcome.state.is_clean)
            && !self.feed.is_out_of_space()
    }

    /// Counts and logs a failure.
    fn report<T>(&mut self, chore: &'static str, result: Result<T>) -> Option<T> {
        if let Err(cause) = &result {
            self.feed.count_chore_failure();
            if self.last_logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
                self.last_logged = Some(Instant::now());
                tracing::warn!(chore, %cause, "a chore failed, and will be tried again");
            }
        }
        result.ok()
    }
}
