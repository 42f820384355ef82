//! A heartbeat as a witness holds it.

use super::{Epoch, Heartbeat};
use crate::{Error, ErrorKind};

/// Names a store's register at its witnesses.
pub(crate) type RegisterId = [u8; 16];

/// The successor of a register whose store has gone on without witnesses.
pub(crate) const NO_REGISTER: RegisterId = [0; 16];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Published {
    pub(crate) term: u64,
    /// The id of the epoch that published it. Format 1 left that out.
    pub(crate) publisher: Option<[u8; 16]>,
    pub(crate) heartbeat: Heartbeat,
    /// The store has moved to this register.
    pub(crate) successor: Option<RegisterId>,
}

impl Published {
    /// Orders published heartbeats, the newest highest. One term has one publisher, so within a
    /// term the sequence number decides.
    pub(crate) fn rank(&self) -> (u64, u64, bool) {
        (self.term, self.heartbeat.sequence(), self.successor.is_some())
    }

    pub(crate) fn is_by(&self, epoch: Epoch) -> bool {
        self.term == epoch.number && self.publisher.is_none_or(|id| id == epoch.id)
    }

    /// Fails if the store has left this register for any other than `own`.
    pub(crate) fn check_not_moved(&self, own: Option<RegisterId>) -> crate::Result<()> {
        if self.successor.is_some_and(|next| Some(next) != own) {
            let message =
                "the store has moved to another key or to other witnesses; use its newer key file";
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        Ok(())
    }
}
