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
        if size == 0 || (self.are_few_deletes(size) && self.cover_deletes(size).is_ok()) {
            return Ok(());
        }
        self.make_headroom(wal, size, self.are_few_deletes(size))
    }

    /// Deletes make a store larger until they are merged. So all but `few` must leave half the room
    /// for a merge, and wait for merges until they do.
    fn make_headroom(&self, wal: &mut Wal, size: u64, few: bool) -> Result<()> {
        let wanted = || size + if few { 0 } else { self.merge_room() / 2 };
        if self.reserve_covers(wanted()) {
            return Ok(());
        }
        let cover = || {
            let _compacting = self.compacting.lock();
            self.empty_trash();
            self.cover_deletes(wanted()).map_err(too_many_deletes)
        };
        if cover().is_ok() {
            return Ok(());
        }
        self.flush_under(wal)?;
        loop {
            let covered = cover();
            if covered.is_ok() || !self.step(Task::Compact)? {
                return covered;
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
    /// would leave less than half the room for a merge. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn check_headroom(&self, bytes: usize) -> Result<()> {
        let engine = self.engine();
        if !engine.is_out_of_space() {
            return Ok(());
        }
        engine.prepare_to_write()?;
        let mut wal = engine.wal.lock();
        engine.make_headroom(wal.as_mut().ok_or_else(Error::closed)?, bytes as u64, false)
    }
}

pub(super) fn too_many_deletes(cause: Error) -> Error {
    if !cause.is_out_of_space() {
        return cause;
    }
    let what = "out of space even for this change; delete a range or fewer keys, or free some disk";
    cause.leading_to(ErrorKind::OutOfSpace, what)
}
