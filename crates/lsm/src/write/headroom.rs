//! Room for deletes that are puts to the engine, and so first make a full store larger.

use super::admit::too_many_deletes;
use crate::{Db, Error, Result};

impl Db {
    /// Fails if the store is out of space, and `bytes` more would leave less than half the room for
    /// a merge, without which nothing is ever freed. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn check_headroom(&self, bytes: usize) -> Result<()> {
        let engine = self.engine();
        if !engine.is_out_of_space() {
            return Ok(());
        }
        engine.prepare_to_write()?;
        let mut wal = engine.wal.lock();
        let cover = || engine.cover_deletes(bytes as u64 + engine.merge_room() / 2);
        if cover().is_ok() {
            return Ok(());
        }
        engine.flush_under(wal.as_mut().ok_or_else(Error::closed)?)?;
        let _compacting = engine.compacting.lock();
        engine.empty_trash();
        cover().map_err(too_many_deletes)
    }
}
