//! Which writes a store takes when space runs out: deletes, but no new data.

use super::Wal;
use super::queue::Request;
use crate::engine::{Engine, Task};
use crate::memtable::Footprint;
use crate::{Db, Error, ErrorKind, Result};

impl Engine {
    /// Refuses the requests that there is no room for. The reserve then covers the others.
    #[inline]
    pub(super) fn admit(&self, wal: &mut Wal, group: &mut [Request], size: u64) -> Result<()> {
        if !self.is_out_of_space() {
            match self.cover_data(size) {
                Err(cause) if cause.is_out_of_space() => self.run_out_of_space(&cause),
                result => return result,
            }
        }
        self.admit_when_full(wal, group, size)
    }

    #[cold]
    fn admit_when_full(&self, wal: &mut Wal, group: &mut [Request], size: u64) -> Result<()> {
        let is_data = |request: &Request| request.outcome.is_ok() && request.batch.adds_data();
        if group.iter().any(is_data) {
            let Err(cause) = self.seek_room(wal, size) else { return Ok(()) };
            let refusal = cause.naming_lack_of_space();
            let refused = group.iter_mut().filter(|request| is_data(request));
            refused.for_each(|request| request.outcome = Err(refusal.clone()));
            self.check_writable()?;
        }
        let deletes = group.iter().filter(|request| request.outcome.is_ok());
        let size = Footprint::of(deletes.flat_map(|it| it.batch.operations())).size() as u64;
        if size == 0 { Ok(()) } else { self.admit_deletes(wal, size) }
    }

    fn admit_deletes(&self, wal: &mut Wal, size: u64) -> Result<()> {
        let are_few = || self.are_few_deletes(size);
        let need_not_wait =
            self.has_credit(size) || (are_few() && !self.have_deletes_added_up(size));
        if !(need_not_wait && self.cover_deletes(size).is_ok()) {
            match self.make_headroom(wal, size) {
                // A range delete or a drop must get through even where no merge does.
                Err(cause) if are_few() && cause.is_out_of_space() => {
                    self.merge_until(wal, || self.cover_deletes(size))?;
                    self.make_leeway(size);
                }
                made => made?,
            }
        }
        self.spend_credit(size);
        self.check_writable()
    }

    /// Deletes make a store larger until they are merged, so they must leave room for a merge.
    fn make_headroom(&self, wal: &mut Wal, size: u64) -> Result<()> {
        // Room for more than these saves the next ones the search.
        let ample = size.max(self.room_for_deletes() / 8 * 3);
        match self.merge_until(wal, || self.earn_credit(ample)) {
            Err(cause) if cause.is_out_of_space() && size < ample => {
                self.merge_until(wal, || self.earn_credit(size))
            }
            made => made,
        }
    }

    /// Flushes and merges for as long as `reserve` finds no room, and there is anything to merge.
    fn merge_until(&self, wal: &mut Wal, reserve: impl Fn() -> Result<()>) -> Result<()> {
        let reserve = || {
            let _compacting = self.compacting.lock();
            self.empty_trash();
            reserve().map_err(too_many_deletes)
        };
        if reserve().is_ok() {
            return Ok(());
        }
        self.flush_under(wal)?;
        loop {
            let reserved = reserve();
            if reserved.is_ok() || !self.step(Task::Compact)? {
                return reserved;
            }
        }
    }

    /// Flushes, so that deletes take effect and logs are freed, and then looks whether `incoming`
    /// bytes of new data fit.
    pub(crate) fn seek_room(&self, wal: &mut Wal, incoming: u64) -> Result<()> {
        self.flush_under(wal)?;
        self.look_for_room(incoming)
    }
}

impl Db {
    /// For deletes that are puts to the engine. Fails if the store is out of space, and `bytes` more
    /// would leave no room for a merge. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn check_headroom(&self, bytes: usize) -> Result<()> {
        let engine = self.engine();
        if !engine.is_out_of_space() || engine.has_credit(bytes as u64) {
            return Ok(());
        }
        engine.prepare_to_write()?;
        let mut wal = engine.wal.lock();
        engine.make_headroom(wal.as_mut().ok_or_else(Error::closed)?, bytes as u64)
    }
}

pub(super) fn too_many_deletes(cause: Error) -> Error {
    if !cause.is_out_of_space() {
        return cause;
    }
    let what = "out of space even for this change; delete a range or fewer keys, or free some disk";
    cause.leading_to(ErrorKind::OutOfSpace, what)
}
