//! The room for deletes in a store that is out of space.
//!
//! Only writing the reserve shows whether there is room. So that is done for many deletes at once,
//! which then spend the credit.

use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::engine::Engine;

impl Engine {
    /// For the log and the tables of deletes that are not merged yet.
    pub(crate) fn room_for_deletes(&self) -> u64 {
        self.merge_room().min(self.config.memtable_size as u64) / 2
    }

    /// Whether the logs stay within the leeway, with deletes of `incoming` bytes added.
    pub(crate) fn are_few_deletes(&self, incoming: u64) -> bool {
        self.flush_room(incoming) <= self.space.leeway()
    }

    /// Counts a few deletes of `incoming` bytes, and says whether they complete a unit of the reserve.
    pub(crate) fn have_deletes_added_up(&self, incoming: u64) -> bool {
        let unit = self.space.reserve.unit;
        self.space.small_deletes.fetch_add(incoming, Relaxed) % unit + incoming >= unit
    }

    /// Finds room for deletes of `bytes` and a merge after them, and frees that for their log.
    pub(crate) fn earn_credit(&self, bytes: u64) -> Result<()> {
        let (space, floor) = (&self.space, self.reserve_floor(bytes));
        // The reserve is given up in whole files, so a part of the last stays with the floor.
        if let Err(cause) = space.hold(floor + bytes + self.merge_room() + space.base() / 2) {
            self.make_leeway(0);
            return Err(cause);
        }
        space.reserve.give(bytes + space.reserve.unit, floor);
        space.credit.store(bytes, Relaxed);
        Ok(())
    }

    pub(crate) fn has_credit(&self, bytes: u64) -> bool {
        self.space.credit.load(Relaxed) >= bytes
    }

    pub(crate) fn spend_credit(&self, bytes: u64) {
        let _ =
            self.space.credit.fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(bytes)));
    }

    /// Makes the reserve cover deletes of `incoming` bytes.
    pub(crate) fn cover_deletes(&self, incoming: u64) -> Result<()> {
        self.space.hold(self.reserve_floor(incoming))
    }
}
