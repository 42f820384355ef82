//! How a shard leaves a member that it no longer has a slot on.

use super::life::Group;
use super::waiting::Departure;
use crate::disk::Holding;
use crate::state::{FIRST_GROUP, Point};
use crate::{log, store};

impl Group {
    /// Stops any replica, and removes the shard's files. It does nothing during a recovery, or to
    /// the first group.
    pub fn depart(&mut self) {
        let is_recovering = self.coordinator.is_some() || self.promise.is_some();
        if self.cx.group != FIRST_GROUP && !is_recovering && self.departure.is_none() {
            self.stop_replica("the shard has left this member");
            self.departure = Some(Departure::Decided);
        }
    }

    /// Does the same, given that the member has no slot as of the entry at `point`, unless it knows
    /// of a later entry.
    pub fn depart_as_of(&mut self, point: Point) {
        let running = self.replica.as_ref().map(|replica| replica.running().committed);
        let known = running.or(self.cx.disk.prefix().map(|prefix| prefix.point()));
        if self.is_read() && known.is_none_or(|known| known.rank() <= point.rank()) {
            // The recovery that this was promised to has gone on without it.
            self.promise
                .take_if(|promise| promise.owner.generation.number <= point.generation.number);
            self.depart();
        }
    }

    /// Whether it has no files, and nothing is under way.
    pub(crate) fn is_vacant(&self) -> bool {
        let is_expected = self.status().is_expected || self.coordinator.is_some();
        self.is_settled() && self.cx.disk.holding() == Holding::Empty && !is_expected
    }

    pub(crate) fn has_departed(&self) -> bool {
        self.departure == Some(Departure::Gone) && self.cx.outputs.is_empty()
    }

    pub(super) fn advance_departure(&mut self) {
        let is_at_rest =
            self.cx.jobs == 0 && self.inheritances.is_empty() && self.rekeying.is_none();
        if self.departure == Some(Departure::Decided) && is_at_rest {
            self.departure = Some(Departure::Erasing);
            self.cx.log_job(log::Job::Close);
        }
    }

    pub(super) fn on_erased(&mut self, is_erased: bool) {
        self.departure = Some(if is_erased { Departure::Gone } else { Departure::Failed });
    }

    pub(super) fn tick_departure(&mut self) {
        if self.departure == Some(Departure::Failed) {
            self.departure = Some(Departure::Erasing);
            self.cx.store_job(store::Job::Erase);
        }
    }
}
