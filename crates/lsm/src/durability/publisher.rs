//! Publishing heartbeats to the witnesses. One round runs at a time, for all who were waiting when
//! it began.
//!
//! A round that succeeds makes what was synced before it stable, makes what was read before it
//! fresh, and frees for deletion the files that were dropped before it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::LogSyncer;
use super::rounds::{RoundQueue, Waiter};
use crate::freshness::Freshness;
use crate::health::Health;
use crate::key::Sequence;
use crate::tree::Tree;
use crate::witness::{Claim, Confirmation, Outcome};
use crate::{Error, ErrorKind, Result};

/// Runs the witness rounds of an open store.
pub(crate) struct Publisher {
    /// This is set once the store has published its first heartbeat. It never is if the store has
    /// no witnesses, or is read-only.
    rounds: OnceLock<Rounds>,
    is_read_only: bool,
    freshness: Arc<Freshness>,
    syncer: Arc<LogSyncer>,
    tree: Arc<Tree>,
    health: Arc<Health>,
}

struct Rounds {
    /// The claim changes only in a key rotation, and between two rounds.
    claim: Mutex<Arc<Claim>>,
    /// A quorum holds a heartbeat for this sequence number.
    stable: AtomicU64,
    succeeded: AtomicU64,
    /// Without a thread, as during an open, whoever needs a round runs it.
    has_thread: AtomicBool,
    queue: RoundQueue,
    /// This lock is held for the length of a round.
    running: Mutex<()>,
}

impl Publisher {
    pub(crate) fn new(
        is_read_only: bool,
        freshness: Arc<Freshness>,
        syncer: Arc<LogSyncer>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self { rounds: OnceLock::new(), is_read_only, freshness, syncer, tree, health }
    }

    /// Publishes the first heartbeat of this open, for `last`, after which rounds can run. A
    /// register that the store is leaving is retired first, so that it never opens under both.
    pub(crate) fn start(
        &self,
        claim: Claim,
        retiring: Option<Claim>,
        last: Sequence,
    ) -> Result<()> {
        let heartbeat = self.freshness.issue(last)?;
        if let Some(old) = retiring {
            old.publish(heartbeat.clone(), Some(claim.quorum.set.id()))?;
        }
        claim.publish(heartbeat, None)?;
        self.rounds.get_or_init(|| Rounds {
            claim: Mutex::new(Arc::new(claim)),
            stable: AtomicU64::new(last),
            succeeded: AtomicU64::new(0),
            has_thread: AtomicBool::new(false),
            queue: RoundQueue::default(),
            running: Mutex::new(()),
        });
        Ok(())
    }

    /// Whether the store has witnesses, and is open for writing.
    pub(crate) fn is_active(&self) -> bool {
        self.rounds.get().is_some()
    }

    /// Fails if the store runs no rounds.
    pub(crate) fn check_active(&self) -> Result<()> {
        self.rounds().map(drop)
    }

    /// Fails if the last round did.
    pub(crate) fn check_quorum(&self) -> Result<()> {
        self.rounds.get().map_or(Ok(()), |rounds| rounds.queue.check())
    }

    /// The claim under which the rounds run.
    pub(crate) fn claim(&self) -> Result<Arc<Claim>> {
        self.rounds().map(Rounds::claim)
    }

    /// The last sequence number for which a quorum holds a heartbeat.
    pub(crate) fn stable(&self) -> Result<Sequence> {
        self.rounds().map(|rounds| rounds.stable.load(Acquire))
    }

    pub(crate) fn rounds_succeeded(&self) -> u64 {
        self.rounds.get().map_or(0, |rounds| rounds.succeeded.load(Relaxed))
    }

    /// Returns once a quorum holds a heartbeat that covers `sequence`.
    pub(crate) fn wait_stable(&self, sequence: Sequence) -> Result<()> {
        if sequence <= self.stable()? {
            return Ok(());
        }
        if sequence > self.tree.visible() {
            return Err(Error::invalid("the position is beyond the store's last write"));
        }
        self.join_round(sequence, false)?.wait()
    }

    /// Asks for a round that begins after this call, and covers all that is visible now.
    pub(crate) fn confirm(&self) -> Confirmation {
        let readable = self.health.check_readable();
        let joined = readable.and_then(|()| self.join_round(self.tree.visible(), true));
        joined.unwrap_or_else(|error| Confirmation::ready(Err(error)))
    }

    /// Returns `error`, unless it is about a missing file that a later owner may have removed. A
    /// round then shows whether the store has been fenced.
    #[cold]
    pub(crate) fn explain(&self, error: &Error) -> Error {
        error.unless_superseded(|| self.confirm().wait())
    }

    /// Runs a round if any dropped files are waiting for one.
    pub(crate) fn release_trash(&self) -> Result<()> {
        if self.tree.trash().held() > 0 { self.confirm().wait() } else { Ok(()) }
    }

    fn join_round(&self, sequence: Sequence, needs_own_round: bool) -> Result<Confirmation> {
        let rounds = self.rounds()?;
        let outcome = Arc::<Outcome>::default();
        let waiter = Waiter { sequence, needs_own_round, outcome: Arc::clone(&outcome) };
        rounds.queue.join(waiter, &self.health)?;
        if !rounds.has_thread.load(Acquire) {
            let _ = self.run_round();
        }
        Ok(Confirmation::pending(outcome))
    }

    /// Runs one round. Those who wait for it are told how it ended.
    pub(crate) fn run_round(&self) -> Result<()> {
        let Some(rounds) = self.rounds.get() else { return Ok(()) };
        let _running = rounds.running.lock();
        let Some(mut waiters) = rounds.queue.begin_round()? else { return Ok(()) };
        let dropped_files = self.tree.trash().held();

        // Waiting writers have already synced. So the round syncs only for a fresh read, or when no
        // one is waiting.
        let wanted = waiters.iter().map(|waiter| waiter.sequence).max().unwrap_or(Sequence::MAX);
        let is_synced = wanted.min(self.tree.visible()) <= self.syncer.synced();
        let sync = if is_synced { Ok(()) } else { self.syncer.sync() };
        let sequence = self.syncer.synced();
        let heartbeat = self.freshness.issue(sequence);
        if let Err(error) = heartbeat.and_then(|it| rounds.claim().publish(it, None)) {
            if error.kind() == ErrorKind::Fenced {
                self.health.halt(&error);
            }
            rounds.queue.fail_round(&error, waiters);
            tracing::debug!(%error, "a witness round has failed");
            return Err(error);
        }
        rounds.stable.store(sequence, Release);
        rounds.succeeded.fetch_add(1, Relaxed);
        self.tree.trash().release(dropped_files);
        rounds.queue.finish_round(sequence, &mut waiters);
        for waiter in waiters {
            let unsynced = || sync.clone().and(Err(Error::closed()));
            waiter.outcome.set(if waiter.sequence <= sequence { Ok(()) } else { unsynced() });
        }
        Ok(())
    }

    /// Retires the register, and runs all later rounds at that of `next`.
    pub(crate) fn move_to(&self, next: Claim) -> Result<()> {
        let rounds = self.rounds()?;
        let _running = rounds.running.lock();
        let heartbeat = self.freshness.issue(self.syncer.synced())?;
        rounds.claim().publish(heartbeat, Some(next.quorum.set.id()))?;
        *rounds.claim.lock() = Arc::new(next);
        Ok(())
    }

    /// Notes that a thread calls [`wait_for_demand`](Self::wait_for_demand) and runs the rounds
    /// from now on, so that callers only have to wait.
    pub(crate) fn note_thread(&self) {
        if let Some(rounds) = self.rounds.get() {
            rounds.has_thread.store(true, Release);
        }
    }

    /// Counts stable writes that have been synced, so that the next round can gather them.
    pub(crate) fn count_writes(&self, count: usize) {
        if let Some(rounds) = self.rounds.get().filter(|_| count > 0) {
            rounds.queue.count_writes(count);
        }
    }

    /// Blocks until a round is due. Returns `false` if no further one will be.
    pub(crate) fn wait_for_demand(&self) -> bool {
        self.rounds.get().is_some_and(|rounds| rounds.queue.wait_for_demand(&self.health))
    }

    /// Wakes the thread that waits for demand, so that it sees that the store is closing.
    pub(crate) fn wake(&self) {
        if let Some(rounds) = self.rounds.get() {
            rounds.queue.wake();
        }
    }

    /// Fails all who wait for a round, and all who come later.
    pub(crate) fn end(&self) {
        if let Some(rounds) = self.rounds.get() {
            rounds.queue.end();
        }
    }

    fn rounds(&self) -> Result<&Rounds> {
        self.rounds.get().ok_or_else(|| {
            if self.is_read_only {
                let message = "a read-only store is checked against its witnesses only when opened";
                return Error::new(ErrorKind::ReadOnly, message);
            }
            Error::invalid("stable writes and fresh reads need a witness, and the store has none")
        })
    }
}

impl Rounds {
    fn claim(&self) -> Arc<Claim> {
        Arc::clone(&self.claim.lock())
    }
}
