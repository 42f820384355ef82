//! What a group keeps in mind beside its replica, or while it has none.

use crate::answer::RequestId;
use crate::context::Context;
use crate::keys::Keys;
use crate::log::Owner;
use crate::message::{Expected, Header, Start};
use crate::state::{GroupState, ReplicaId};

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
