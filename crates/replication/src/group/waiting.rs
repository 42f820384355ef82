//! What a group keeps in mind beside its replica, or while it has none.

use std::collections::BTreeSet;

use crate::answer::RequestId;
use crate::context::Context;
use crate::keys::Keys;
use crate::log::Owner;
use crate::message::{Expected, Header, Start};
use crate::state::{GroupId, GroupState, ReplicaId};
use crate::store::Bequest;

/// The way back into a group that is running.
pub(super) struct Joining {
    /// The id that is offered to any leader that asks. It is drawn after the store's last entry was
    /// committed, so a leader that commits it as a learner has that entry too.
    pub id: ReplicaId,
    /// Why the last leader that asked was not answered.
    pub obstacle: Option<&'static str>,
}

impl Joining {
    pub fn new(cx: &mut Context) -> Self {
        Self { id: cx.fresh_id(), obstacle: None }
    }
}

/// A founding that is under way.
pub(super) struct Founding {
    pub request: RequestId,
    pub id: ReplicaId,
    pub state: GroupState,
}

/// A promise to a recovery.
pub(super) struct Promise {
    /// Whose the log is that records the promise. It names the id that has been set aside.
    pub owner: Owner,
    /// The last fence, until it has been answered.
    pub fence: Option<(Header, Expected)>,
    /// Whether the log may be written now. After a failure, that waits for the next fence.
    pub may_write: bool,
    /// This is present while the member copies the chosen history into the log.
    pub seeding: Option<Start>,
}

/// A change of keys that is under way.
pub(super) struct Rekeying {
    pub request: RequestId,
    pub keys: Keys,
    pub replica: ReplicaId,
    pub deadline: u64,
    pub is_in_round: bool,
    /// Why the store has not moved in this round.
    pub fault: Option<machine::Error>,
}

/// An id that is set aside to be a first voter of a shard. It is used once, by this process.
pub(super) struct Reservation {
    /// Whose the log is that a recovery would count it by.
    pub owner: Owner,
    /// The requests that wait until that log is synced, and until any copy has ended.
    pub requests: Vec<RequestId>,
    pub is_writing: bool,
    pub renewed_at: u64,
    /// The tick at which a peer has first shown that the shard is born.
    pub called_at: Option<u64>,
}

/// A copy of a parent's store that is under way.
pub(super) struct Inheritance {
    pub bequest: Bequest,
    pub has_begun: bool,
}

/// What one group has to tell another of the same member.
pub(crate) enum Word {
    Bequest(Bequest),
    /// The child of this parent has its store, unless there is a fault.
    Born {
        parent: GroupId,
        child: GroupId,
        fault: Option<machine::Error>,
    },
    /// These shards have files in the member's directory.
    Found(BTreeSet<GroupId>),
}

/// How far a group has come in leaving this member.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Departure {
    Decided,
    Erasing,
    /// The files could not be removed. That is tried again at the next tick.
    Failed,
    Gone,
}
