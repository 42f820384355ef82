//! What a group replicates about itself, beside its users' data.

mod birth;
mod entry;
mod group_state;
mod lineage;
mod membership;

pub(crate) use self::birth::Birth;
pub(crate) use self::entry::{
    Batch, ChangeRecord, Proposed, UNREADABLE, change_of, commands_of, encoded_commands, new_entry,
    point_of, size_of_entry,
};
pub(crate) use self::group_state::{Charter, GroupState};
pub use self::group_state::{FIRST_GROUP, GroupId, Mismatch};
pub(crate) use self::lineage::Lineage;
pub use self::lineage::{Generation, Point};
pub(crate) use self::membership::{Begin, Change, RemoveSlot, SetLearner, Swap, check_address};
pub use self::membership::{MAX_SLOTS, Membership, ReplicaId, Slot};
