//! What a shard's store hands to that of the shard which is split off it.

use std::sync::Arc;

use lsm::backup::Export;
use machine::shard::Range;

use crate::state::{GroupId, GroupState, ReplicaId};

/// The parent's tables. They are copied once ahead of the split, so that at the split itself only
/// those are left that have been written since.
#[derive(Clone)]
pub(crate) struct Bequest {
    pub parent: GroupId,
    pub child: GroupId,
    pub export: Arc<Export>,
    /// This is present if the export is from the split itself.
    pub newborn: Option<Arc<Newborn>>,
}

pub(crate) struct Newborn {
    pub state: GroupState,
    /// The split's entry. Its position is the range's version.
    pub index: u64,
    pub range: Range,
    pub first_leader: ReplicaId,
}
