//! The one commit path.
//!
//! - Every change takes its sequence numbers here, with no gaps, in the order of the log.
//! - A group is one record, so recovery finds all of a commit or none of it.
//! - A commit becomes visible as a whole, and only once it is as durable as its writer asked.
//! - After a failed write or sync, nothing more is acknowledged until the store is on new files.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::admit::too_many_deletes;
use super::queue::Request;
use super::{Batch, Commit, Durability, Position, Wal};
use crate::engine::Engine;
use crate::memory::release_if_large;
use crate::memtable::{Footprint, MemTable};
use crate::transaction::Reads;
use crate::{Error, ErrorKind, Result};

/// The log is synced in the background each time it has grown this much, so that little is left
/// to wait for when it is rotated.
const BACKGROUND_SYNC_BYTES: u64 = 8 << 20;
/// How often a group is offered to a log that has no room for it.
const TRIES: usize = 2;

impl Engine {
    pub(crate) fn write(&self, batch: Batch, durability: Durability) -> Result<Position> {
        self.write_under(self.pass(&batch)?, batch, durability, None)
    }

    /// Keeps `locks` until the batch is visible, but not through a witness round.
    pub(crate) fn write_under<L>(
        &self,
        locks: L,
        batch: Batch,
        durability: Durability,
        reads: Option<Box<Reads>>,
    ) -> Result<Position> {
        let position = self.submit(batch, durability, reads)?;
        drop(locks);
        self.stabilize(position, durability)
    }

    pub(crate) fn check_batch(&self, batch: &Batch) -> Result<()> {
        self.prepare_to_write()?;
        batch.check(self.instance)?;
        batch.check_fits(self.config.memory_budget)
    }

    /// Commits a batch that no one else's lock stands against. [`stabilize`](Self::stabilize) follows.
    pub(crate) fn submit(
        &self,
        batch: Batch,
        durability: Durability,
        reads: Option<Box<Reads>>,
    ) -> Result<Position> {
        self.check_batch(&batch)?;
        if durability == Durability::Stable {
            self.rounds()?.check()?;
        }
        self.queue.submit(Request { batch, durability, reads, outcome: Ok(Position(0)) }, |group| {
            if let Err(error) = self.commit(group) {
                accepted_mut(group).for_each(|request| request.outcome = Err(error.clone()));
            }
        })
    }

    /// Waits outside the queue, so that later groups commit while this one's round is under way.
    pub(crate) fn stabilize(&self, position: Position, durability: Durability) -> Result<Position> {
        if durability == Durability::Stable {
            self.wait_stable(position.0).map_err(|cause| {
                let what = "the write is not stable, and may or may not last";
                cause.leading_to(ErrorKind::OutcomeUnknown, what)
            })?;
        }
        Ok(position)
    }

    /// Makes what was read at `position` as durable as a write would be, and if stable, fresh too.
    pub(crate) fn secure_reads(
        &self,
        position: Position,
        durability: Durability,
    ) -> Result<Position> {
        match durability {
            Durability::Stable => self.confirm().wait()?,
            Durability::Synced if self.synced.load(Acquire) < position.0 => {
                self.submit(Batch::new(), durability, None)?;
            }
            _ => self.check_readable()?,
        }
        Ok(position)
    }

    /// A group that fails for space is tried again, or refused, once that attempt is undone.
    fn commit(&self, group: &mut [Request]) -> Result<()> {
        let mut wal = self.wal.lock();
        let mut tries = 0;
        loop {
            let Err(error) = self.try_commit(&mut wal, group) else { return Ok(()) };
            if !(self.is_out_of_space() && self.is_interrupted() && self.undo(&mut wal).is_ok()) {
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
        self.resume(wal)?;
        if self.rounds.is_some() { self.wait_stable(self.visible.load(Acquire)) } else { Ok(()) }
    }

    fn try_commit(&self, wal: &mut Option<Wal>, group: &mut [Request]) -> Result<()> {
        self.check_writable()?;
        let wal = wal.as_mut().ok_or_else(Error::closed)?;
        let mut footprint = footprint_of(group);
        let offered = accepted(group).count();
        self.admit(wal, group, footprint.size() as u64)?;
        self.screen(group);
        if accepted(group).count() < offered {
            footprint = footprint_of(group);
        }
        self.make_room(wal, footprint)?;

        let mut last = self.visible.load(Acquire);
        wal.record.clear();
        for request in accepted_mut(group) {
            if !request.batch.is_empty() {
                request.batch.numbered_from(last + 1).encode(&mut wal.record);
                last += request.batch.len() as u64;
            }
            request.outcome = Ok(Position(last));
        }
        let sync = accepted(group).any(|request| request.durability != Durability::Buffered);
        wal.last_offered = last;
        self.log_and_apply(wal, group, sync).map_err(|cause| {
            self.interrupt(&cause);
            cause.leading_to(ErrorKind::OutcomeUnknown, "the write may or may not survive a reopen")
        })?;
        self.visible.store(last, Release);
        if sync {
            self.synced.fetch_max(last, Release);
        }
        Ok(())
    }

    /// Refuses the transactions whose reads have been overtaken, within the group too.
    fn screen(&self, group: &mut [Request]) {
        for at in 0..group.len() {
            if let (earlier, [Request { reads: Some(reads), outcome, .. }, ..]) =
                group.split_at_mut(at)
                && let Err(error) = reads.check(self, accepted(earlier).map(|it| &it.batch))
            {
                *outcome = Err(error);
            }
        }
    }

    fn log_and_apply(&self, wal: &mut Wal, group: &[Request], sync: bool) -> Result<()> {
        let (name, before) = (wal.log.name, wal.writer.end().len);
        if !wal.record.is_empty() {
            wal.writer.append(&wal.record).map_err(|cause| Error::in_log(name, cause))?;
            release_if_large(&mut wal.record);
        }
        let after = wal.writer.end().len;
        self.counters.log_bytes.fetch_add(after - before, Relaxed);
        if sync {
            self.counters.log_syncs.fetch_add(1, Relaxed);
            wal.writer.sync().map_err(|cause| Error::in_log(name, cause))?;
        } else if after / BACKGROUND_SYNC_BYTES > before / BACKGROUND_SYNC_BYTES {
            self.sync_in_background();
        }

        let view = self.view.load();
        let mut next = self.visible.load(Acquire) + 1;
        for request in accepted(group) {
            self.apply(&view.active, &request.batch.numbered_from(next))?;
            next += request.batch.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn apply(&self, memtable: &MemTable, commit: &Commit<'_>) -> Result<()> {
        memtable.apply(commit.first, commit.operations(), |key| self.tables.hash(key))
    }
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
