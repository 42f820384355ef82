//! The one commit path.
//!
//! - Every change takes its sequence numbers here, with no gaps, in the order of the log.
//! - A group is one record, so recovery finds all of a commit or none of it.
//! - A commit becomes visible as a whole, and after its sync if it asked for one. A stable write is
//!   visible before its witness round, and only its acknowledgement waits for that.
//! - A group is logged while the one before is added to the MemTable, unless it depends on that.
//! - After a failed write or sync, nothing later is acknowledged until the store is on new files.

use std::sync::Arc;

use super::admission::{Admission, too_many_deletes};
use super::controller::WriteController;
use super::queue::{Leadership, Queue, Request};
use crate::batch::{Commit, MAX_BATCH_SIZE, WriteBatch};
use crate::config::Config;
use crate::durability::{LogSyncer, Publisher};
use crate::health::Health;
use crate::key::Sequence;
use crate::memtable::{Footprint, NODE_SIZE};
use crate::read::{ReadSet, Reader};
use crate::recovery::Resumer;
use crate::tree::Tree;
use crate::wal::{Appending, Applying, CommitLog, Reach, Wal};
use crate::{Durability, Error, ErrorKind, Position, Result};

/// How often a group is offered to a log that has no room for it.
const TRIES: usize = 2;

/// Commits batches in groups. It knows nothing of transactions' locks, which its callers hold.
pub(crate) struct Writer {
    queue: Queue,
    admission: Admission,
    controller: WriteController,
    /// The limit on a batch's operations. Each takes room beyond its bytes, so very many tiny ones
    /// could far exceed the budget.
    max_operations: usize,
    is_member: bool,
    resumer: Arc<Resumer>,
    reader: Arc<Reader>,
    log: Arc<CommitLog>,
    publisher: Arc<Publisher>,
    syncer: Arc<LogSyncer>,
    tree: Arc<Tree>,
    health: Arc<Health>,
}

impl Writer {
    #[expect(clippy::too_many_arguments, reason = "each is a part that this one works with")]
    pub(crate) fn new(
        config: &Config,
        admission: Admission,
        controller: WriteController,
        resumer: Arc<Resumer>,
        reader: Arc<Reader>,
        log: Arc<CommitLog>,
        publisher: Arc<Publisher>,
        syncer: Arc<LogSyncer>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            queue: Queue::default(),
            admission,
            controller,
            max_operations: max_operations(config.memory_budget),
            is_member: config.is_member,
            resumer,
            reader,
            log,
            publisher,
            syncer,
            tree,
            health,
        }
    }

    /// Fails unless the store can write, after an attempt to end an interruption.
    #[inline]
    pub(crate) fn prepare_to_write(&self) -> Result<()> {
        self.resumer.prepare_to_write()
    }

    /// Fails unless the store can write, and `batch` is within all limits.
    pub(crate) fn check_batch(&self, batch: &WriteBatch) -> Result<()> {
        self.prepare_to_write()?;
        batch.check(self.tree.instance())?;
        let most = self.max_operations;
        if batch.len() > most && !batch.is_replicated() {
            let message =
                format!("a batch may hold at most {most} operations within this memory budget");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }

    /// Commits `batch`, and keeps `locks` until it is visible, but not through a witness round.
    /// With `reads`, it commits only if they still hold.
    pub(crate) fn write_locked<L>(
        &self,
        locks: L,
        batch: WriteBatch,
        durability: Durability,
        reads: Option<Box<ReadSet>>,
    ) -> Result<Position> {
        let position = self.submit(batch, durability, reads)?;
        drop(locks);
        self.wait_for_witnesses(position, durability)
    }

    /// Commits a batch that no one else's lock stands against, and returns once it is visible. The
    /// caller then calls [`wait_for_witnesses`](Self::wait_for_witnesses).
    pub(crate) fn submit(
        &self,
        batch: WriteBatch,
        durability: Durability,
        reads: Option<Box<ReadSet>>,
    ) -> Result<Position> {
        self.check_batch(&batch)?;
        if durability == Durability::Stable {
            self.publisher.check_active()?;
            self.publisher.check_quorum()?;
        }
        let request = Request { batch, durability, reads, outcome: Ok(Position(0)) };
        self.queue.submit(request, |group, leadership| {
            if let Err(error) = self.commit(group, leadership) {
                accepted_mut(group).for_each(|request| request.outcome = Err(error.clone()));
            }
        })
    }

    /// Waits until `position` is stable, if `durability` asks for that. This happens outside the
    /// queue, so that later groups commit while this one's round is under way.
    pub(crate) fn wait_for_witnesses(
        &self,
        position: Position,
        durability: Durability,
    ) -> Result<Position> {
        if durability == Durability::Stable {
            self.publisher.wait_stable(position.0).map_err(|cause| {
                let what = "the write is not stable, and may or may not last";
                cause.leading_to(ErrorKind::OutcomeUnknown, what)
            })?;
        }
        Ok(position)
    }

    /// Makes what was read at `position` as durable as a write would be, and if stable, fresh too.
    pub(crate) fn make_reads_durable(
        &self,
        position: Position,
        durability: Durability,
    ) -> Result<Position> {
        match durability {
            Durability::Stable => self.publisher.confirm().wait()?,
            Durability::Synced if self.syncer.synced() < position.0 => {
                self.submit(WriteBatch::default(), durability, None)?;
            }
            _ => self.health.check_readable()?,
        }
        Ok(position)
    }

    /// Fails if the store is out of space, and deletes of `bytes` would leave no room for a merge.
    pub(crate) fn check_headroom(&self, bytes: u64) -> Result<()> {
        if !self.health.is_out_of_space() || self.health.shortage().has_credit(bytes) {
            return Ok(());
        }
        self.prepare_to_write()?;
        let mut wal = self.log.lock();
        self.admission.make_headroom(wal.as_mut().ok_or_else(Error::closed)?, bytes)
    }

    /// For how long back-pressure and changes of MemTable have held writers up.
    pub(crate) fn stall_micros(&self) -> u64 {
        self.controller.stall_micros()
    }

    /// Logs a group, lets the next one begin, and applies it.
    fn commit(&self, group: &mut [Request], leadership: Leadership<'_>) -> Result<()> {
        let mut log = Appending::begin(&self.log);
        let logged = self.log_group(&mut log, group)?;
        let applying = log.finish();
        drop(leadership);
        self.apply(&applying, group, logged).map_err(|cause| self.interrupt(&cause))
    }

    /// Logs a group. One that fails for space is tried again, or refused, once that attempt is
    /// undone.
    fn log_group(&self, log: &mut Appending<'_>, group: &mut [Request]) -> Result<Logged> {
        // After a panic the group may be in the log, and the next would get the same numbers.
        let _guard = self.health.halt_on_panic();
        let mut tries = 0;
        loop {
            let error = match self.try_to_log(log, group) {
                Ok(logged) => return Ok(logged),
                Err(error) => error,
            };
            let found_disk_full = self.health.is_out_of_space() && self.health.is_interrupted();
            if !(found_disk_full && self.undo(log.drain()).is_ok()) {
                return Err(error.naming_lack_of_space());
            }
            tries += 1;
            if tries == TRIES {
                return Err(too_many_deletes(Error::out_of_space()));
            }
        }
    }

    /// Leaves the failed files behind, so that what they hold can never come back unseen.
    fn undo(&self, wal: &mut Option<Wal>) -> Result<()> {
        self.resumer.resume(wal)?;
        if self.publisher.is_active() {
            self.publisher.wait_stable(self.tree.visible())?;
        }
        Ok(())
    }

    fn try_to_log(&self, log: &mut Appending<'_>, group: &mut [Request]) -> Result<Logged> {
        let mut footprint = footprint_of(group);
        if !log.unapplied().is_some_and(|earlier| self.can_follow(group, earlier.plus(footprint))) {
            footprint = self.prepare(log.drain(), group, footprint)?;
        }
        let before = log.last_sequence();
        let mut last = before;
        for request in accepted_mut(group) {
            request.batch.number_appendix();
            last += request.batch.len() as u64;
            request.outcome = Ok(Position(last));
        }
        let reach = accepted(group).map(|it| self.reach_of(it)).max().unwrap_or(Reach::System);
        let appended = log.append(commits(group, before), (footprint, last), reach);
        appended.map_err(|cause| self.interrupt(&cause))?;
        Ok(Logged { before, last, is_synced: reach == Reach::Disk })
    }

    /// A member's Raft log has all of its commits, so each may be deferred. With witnesses none is:
    /// a fresh read needs all that is visible synced, and would fail if the disk were too full.
    fn reach_of(&self, request: &Request) -> Reach {
        let may_defer = self.is_member || request.batch.is_deferred();
        match request.durability {
            Durability::Buffered if may_defer && !self.publisher.is_active() => Reach::Process,
            Durability::Buffered => Reach::System,
            Durability::Synced | Durability::Stable => Reach::Disk,
        }
    }

    /// Whether `group` can be logged as it is while the one before is not yet in the MemTable.
    /// `both` is the footprint of the two.
    fn can_follow(&self, group: &[Request], both: Footprint) -> bool {
        accepted(group).all(|request| request.reads.is_none())
            && self.health.check_writable().is_ok()
            && self.controller.has_room(both)
            && self.admission.admits_all(both.size() as u64)
    }

    /// Refuses the requests that must not commit, and makes room for the others. Returns their
    /// footprint, of which `offered` is that of all.
    fn prepare(
        &self,
        wal: &mut Option<Wal>,
        group: &mut [Request],
        offered: Footprint,
    ) -> Result<Footprint> {
        self.health.check_writable()?;
        let wal = wal.as_mut().ok_or_else(Error::closed)?;
        let count = accepted(group).count();
        self.admission.admit(wal, group, offered.size() as u64)?;
        self.check_conflicts(group);
        let footprint = if accepted(group).count() < count { footprint_of(group) } else { offered };
        self.controller.make_room(wal, footprint).map(|()| footprint)
    }

    /// Refuses the transactions whose reads have been overtaken, by the tree or within the group.
    fn check_conflicts(&self, group: &mut [Request]) {
        for at in 0..group.len() {
            if let (earlier, [Request { reads: Some(reads), outcome, .. }, ..]) =
                group.split_at_mut(at)
                && let Err(error) = reads.check(&self.reader, accepted(earlier).map(|it| &it.batch))
            {
                *outcome = Err(error);
            }
        }
    }

    /// Adds a logged group to the active MemTable, and makes it visible.
    fn apply(&self, applying: &Applying<'_>, group: &[Request], logged: Logged) -> Result<()> {
        let _guard = self.health.halt_on_panic();
        if self.tree.visible() != logged.before {
            return Err(Error::new(ErrorKind::Io, "the commit before this one has failed"));
        }
        let view = self.tree.view();
        let mut attached = applying.attached();
        for commit in commits(group, logged.before) {
            self.tree.apply(&view.active, &commit, &mut attached)?;
        }
        self.tree.set_visible(logged.last);
        if logged.is_synced {
            self.syncer.note_synced(logged.last);
            let stable = accepted(group).filter(|request| request.durability == Durability::Stable);
            self.publisher.count_writes(stable.count());
        }
        Ok(())
    }

    /// Stops all writing, as a group that may be in the log has failed. Returns that group's error.
    #[cold]
    fn interrupt(&self, cause: &Error) -> Error {
        self.health.interrupt(cause);
        cause.leading_to(ErrorKind::OutcomeUnknown, "the write may or may not survive a reopen")
    }
}

/// A group that is in the log.
#[derive(Clone, Copy)]
struct Logged {
    /// The last sequence number before the group's, and the last of its own.
    before: Sequence,
    last: Sequence,
    is_synced: bool,
}

/// The group's accepted batches, numbered from the sequence number after `before`.
fn commits(group: &[Request], before: Sequence) -> impl Iterator<Item = Commit<'_>> {
    let mut next = before + 1;
    accepted(group).filter(|request| !request.batch.is_empty()).map(move |request| {
        let commit = request.batch.numbered_from(next);
        next += commit.count;
        commit
    })
}

/// The most operations that a batch may hold within `memory_budget`.
pub(crate) fn max_operations(memory_budget: usize) -> usize {
    (memory_budget / 2).max(MAX_BATCH_SIZE) / NODE_SIZE
}

fn footprint_of(group: &[Request]) -> Footprint {
    Footprint::of(accepted(group).flat_map(|request| request.batch.operations()))
}

fn accepted(group: &[Request]) -> impl Iterator<Item = &Request> {
    group.iter().filter(|request| request.outcome.is_ok())
}

fn accepted_mut(group: &mut [Request]) -> impl Iterator<Item = &mut Request> {
    group.iter_mut().filter(|request| request.outcome.is_ok())
}
