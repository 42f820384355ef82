//! The one commit path.
//!
//! - Every change takes its sequence numbers here, with no gaps, in the order of the log.
//! - A group is one record, so recovery finds all of a commit or none of it.
//! - A commit becomes visible as a whole, and after its sync if it asked for one. A stable write is
//!   visible before its witness round, and only its acknowledgement waits for that.
//! - After a failed write or sync, nothing more is acknowledged until the store is on new files.

use std::sync::Arc;

use super::admission::{Admission, too_many_deletes};
use super::controller::WriteController;
use super::queue::{Queue, Request};
use crate::batch::{Commit, MAX_BATCH_SIZE, WriteBatch};
use crate::durability::{LogSyncer, Publisher};
use crate::health::Health;
use crate::memtable::{Footprint, NODE_SIZE};
use crate::read::{ReadSet, Reader};
use crate::recovery::Resumer;
use crate::tree::Tree;
use crate::wal::{CommitLog, Wal};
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
        memory_budget: usize,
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
            max_operations: max_operations(memory_budget),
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
        self.queue.submit(Request { batch, durability, reads, outcome: Ok(Position(0)) }, |group| {
            if let Err(error) = self.commit(group) {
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

    /// Commits a group. One that fails for space is tried again, or refused, once that attempt is
    /// undone.
    fn commit(&self, group: &mut [Request]) -> Result<()> {
        let mut wal = self.log.lock();
        // After a panic the group may be in the log, and the next would get the same numbers.
        let _guard = self.health.halt_on_panic();
        let mut tries = 0;
        loop {
            let Err(error) = self.try_commit(&mut wal, group) else { return Ok(()) };
            let found_disk_full = self.health.is_out_of_space() && self.health.is_interrupted();
            if !(found_disk_full && self.undo(&mut wal).is_ok()) {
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

    fn try_commit(&self, wal: &mut Option<Wal>, group: &mut [Request]) -> Result<()> {
        self.health.check_writable()?;
        let wal = wal.as_mut().ok_or_else(Error::closed)?;
        let mut footprint = footprint_of(group);
        let offered = accepted(group).count();
        self.admission.admit(wal, group, footprint.size() as u64)?;
        self.check_conflicts(group);
        if accepted(group).count() < offered {
            footprint = footprint_of(group);
        }
        self.controller.make_room(wal, footprint)?;

        let mut last = self.tree.visible();
        for request in accepted_mut(group) {
            last += request.batch.len() as u64;
            request.outcome = Ok(Position(last));
        }
        let sync = accepted(group).any(|request| request.durability != Durability::Buffered);
        let logged = self.log.append(wal, self.commits(group), last, sync);
        logged.and_then(|()| self.apply(wal, group)).map_err(|cause| {
            self.health.interrupt(&cause);
            cause.leading_to(ErrorKind::OutcomeUnknown, "the write may or may not survive a reopen")
        })?;
        self.tree.set_visible(last);
        if sync {
            self.syncer.note_synced(last);
        }
        Ok(())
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

    /// The group's accepted batches, numbered from the next sequence number.
    fn commits<'a>(&self, group: &'a [Request]) -> impl Iterator<Item = Commit<'a>> + use<'a> {
        let mut next = self.tree.visible() + 1;
        accepted(group).filter(|request| !request.batch.is_empty()).map(move |request| {
            let commit = request.batch.numbered_from(next);
            next += commit.count;
            commit
        })
    }

    /// Adds the group, which `wal` has just taken, to the active MemTable. It is not visible yet.
    fn apply(&self, wal: &Wal, group: &[Request]) -> Result<()> {
        let view = self.tree.view();
        let mut attached = wal.attached();
        self.commits(group).try_for_each(|it| self.tree.apply(&view.active, &it, &mut attached))
    }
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
