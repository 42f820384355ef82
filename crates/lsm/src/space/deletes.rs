//! The room for deletes in a store that is out of space.
//!
//! The only way to learn whether there is room is to grow the reserve. So room is found for many
//! deletes at once, and recorded as a credit that they spend.

use std::sync::atomic::Ordering::Relaxed;

use super::DiskSpace;
use crate::Result;

impl DiskSpace {
    /// The room for the log and the tables of deletes that are not merged yet.
    pub(crate) fn room_for_deletes(&self) -> u64 {
        self.merge_room().min(self.config.memtable_size as u64) / 2
    }

    /// Whether the logs stay within the leeway, with deletes of `incoming` bytes added.
    pub(crate) fn are_few_deletes(&self, incoming: u64) -> bool {
        self.flush_room(incoming) <= self.leeway()
    }

    /// Counts a few deletes of `incoming` bytes, and says whether such deletes have now filled as
    /// much as another of the reserve's smallest files.
    pub(crate) fn have_deletes_added_up(&self, incoming: u64) -> bool {
        let file_size = self.reserve.min_file_size;
        self.small_deletes.fetch_add(incoming, Relaxed) % file_size + incoming >= file_size
    }

    /// Finds room for deletes of `bytes` and a merge after them, and frees that for their log.
    pub(crate) fn earn_credit(&self, bytes: u64) -> Result<()> {
        let floor = self.floor(bytes);
        // The reserve is given up in whole files, so a part of the last stays with the floor.
        if let Err(cause) = self.hold(floor + bytes + self.merge_room() + self.base() / 2) {
            self.make_leeway(0);
            return Err(cause);
        }
        self.reserve.give(bytes + self.reserve.min_file_size, floor);
        self.health.shortage().set_credit(bytes);
        Ok(())
    }

    /// Makes the reserve cover deletes of `incoming` bytes.
    pub(crate) fn cover_deletes(&self, incoming: u64) -> Result<()> {
        self.hold(self.floor(incoming))
    }
}
