//! What a split's entry says about the group that it makes.

use prost::Message;

use super::group_state::{Charter, GroupId, GroupState};
use super::lineage::{Generation, Lineage, Point};
use super::membership::{Membership, ReplicaId};

#[derive(Clone, Message)]
pub(crate) struct Birth {
    #[prost(message, required, tag = 1)]
    pub generation: Generation,
    /// Its voters are ids that running members have reserved. The slot of a member that was down
    /// has an id that never runs, and is healed as after any crash.
    #[prost(message, required, tag = 2)]
    pub membership: Membership,
    /// The parent's voters when the ids were reserved. The split counts only while they still are.
    #[prost(fixed64, repeated, tag = 3)]
    pub parents_voters: Vec<ReplicaId>,
    /// This voter campaigns at once, so that the moved keys are not left without a leader.
    #[prost(fixed64, tag = 4)]
    pub first_leader: ReplicaId,
}

impl Birth {
    pub fn fits(&self, parent: &Membership) -> bool {
        !parent.is_joint() && parent.voters().eq(self.parents_voters.iter().copied())
    }

    /// The state of the group `child`, which begins at its parent's `entry`.
    pub fn state(&self, child: GroupId, parent: &GroupState, entry: Point) -> GroupState {
        GroupState {
            charter: Charter { group: child, ..parent.charter.clone() },
            lineage: Lineage::starting_at(Point { generation: self.generation, ..entry }),
            membership: self.membership.clone(),
            ..*parent
        }
    }
}
