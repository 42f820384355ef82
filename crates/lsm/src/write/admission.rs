//! Which writes a store takes when space runs out: deletes, but no new data.

use std::sync::Arc;

use super::queue::Request;
use crate::background::{Scheduler, Task};
use crate::compaction::Compactor;
use crate::health::Health;
use crate::memtable::Footprint;
use crate::space::DiskSpace;
use crate::wal::Wal;
use crate::{Error, ErrorKind, Result};

/// Decides which requests of a group the disk has room for, and makes room for deletes.
pub(crate) struct Admission {
    scheduler: Arc<Scheduler>,
    compactor: Arc<Compactor>,
    space: Arc<DiskSpace>,
    health: Arc<Health>,
}

impl Admission {
    pub(crate) fn new(
        scheduler: Arc<Scheduler>,
        compactor: Arc<Compactor>,
        space: Arc<DiskSpace>,
        health: Arc<Health>,
    ) -> Self {
        Self { scheduler, compactor, space, health }
    }

    /// Whether the reserve covers `size` more bytes, so that no request need be refused.
    pub(super) fn admits_all(&self, size: u64) -> bool {
        !self.health.is_out_of_space() && self.space.cover_data(size).is_ok()
    }

    /// Refuses the requests that there is no room for. The reserve then covers the others.
    #[inline]
    pub(super) fn admit(&self, wal: &mut Wal, group: &mut [Request], size: u64) -> Result<()> {
        if !self.health.is_out_of_space() {
            match self.space.cover_data(size) {
                Err(cause) if cause.is_out_of_space() => self.health.shortage().begin(&cause),
                result => return result,
            }
        }
        self.admit_when_full(wal, group, size)
    }

    #[cold]
    fn admit_when_full(&self, wal: &mut Wal, group: &mut [Request], size: u64) -> Result<()> {
        let is_data = |request: &Request| request.outcome.is_ok() && request.batch.adds_data();
        if group.iter().any(is_data) {
            let Err(cause) = self.scheduler.seek_room(wal, size) else { return Ok(()) };
            let refusal = cause.naming_lack_of_space();
            let refused = group.iter_mut().filter(|request| is_data(request));
            refused.for_each(|request| request.outcome = Err(refusal.clone()));
            self.health.check_writable()?;
        }
        let deletes = group.iter().filter(|request| request.outcome.is_ok());
        let size = Footprint::of(deletes.flat_map(|it| it.batch.operations())).size() as u64;
        if size == 0 { Ok(()) } else { self.admit_deletes(wal, size) }
    }

    fn admit_deletes(&self, wal: &mut Wal, size: u64) -> Result<()> {
        let are_few = || self.space.are_few_deletes(size);
        let need_not_wait = self.health.shortage().has_credit(size)
            || (are_few() && !self.space.have_deletes_added_up(size));
        if !(need_not_wait && self.space.cover_deletes(size).is_ok()) {
            match self.make_headroom(wal, size) {
                // A range delete or a drop must get through even where no merge does.
                Err(cause) if are_few() && cause.is_out_of_space() => {
                    self.merge_until(wal, || self.space.cover_deletes(size))?;
                    self.space.make_leeway(size);
                }
                made => made?,
            }
        }
        self.health.shortage().spend_credit(size);
        self.health.check_writable()
    }

    /// Makes room for deletes of `size` bytes and for a merge after them, because deletes make a
    /// store larger until they are merged.
    pub(super) fn make_headroom(&self, wal: &mut Wal, size: u64) -> Result<()> {
        // Finding room for more than these deletes saves the next ones from searching again.
        let ample = size.max(self.space.room_for_deletes() / 8 * 3);
        match self.merge_until(wal, || self.space.earn_credit(ample)) {
            Err(cause) if cause.is_out_of_space() && size < ample => {
                self.merge_until(wal, || self.space.earn_credit(size))
            }
            made => made,
        }
    }

    /// Flushes and merges for as long as `reserve` finds no room, and there is anything to merge.
    fn merge_until(&self, wal: &mut Wal, reserve: impl Fn() -> Result<()>) -> Result<()> {
        let reserve = || {
            let _no_merge = self.compactor.lock();
            self.space.empty_trash();
            reserve().map_err(too_many_deletes)
        };
        if reserve().is_ok() {
            return Ok(());
        }
        self.scheduler.flush_locked(wal)?;
        loop {
            let reserved = reserve();
            if reserved.is_ok() || !self.scheduler.step(Task::Compact)? {
                return reserved;
            }
        }
    }
}

pub(super) fn too_many_deletes(cause: Error) -> Error {
    if !cause.is_out_of_space() {
        return cause;
    }
    let what = "out of space even for this change; delete a range or fewer keys, or free some disk";
    cause.leading_to(ErrorKind::OutOfSpace, what)
}
