//! The entries that calls have met, which their heartbeats must cover.

use machine::shard::ShardId;
use replication::{FIRST_GROUP, Point, Points};

/// An entry of the first group, and the position there.
pub(super) type Mark = (Point, u64);

/// What the heartbeats of this member cover.
#[derive(Default)]
pub(super) struct Covered {
    pub first: Mark,
    pub shards: Points,
}

/// What the heartbeat of one call must cover.
#[derive(Default)]
pub(super) struct Seen {
    pub first: Option<Mark>,
    pub shards: Points,
}

impl Seen {
    /// The entry that the group `id` must have, to serve the call.
    pub fn point_in(&self, id: ShardId) -> Option<Point> {
        match id {
            FIRST_GROUP => self.first.map(|(point, _)| point),
            _ => self.shards.get(&id).copied(),
        }
    }
}
