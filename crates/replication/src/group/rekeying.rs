//! Giving a member's store and logs other keys, while its replica runs.
//!
//! No entry is sealed anew. The log goes on in a new segment, and the old ones are trimmed once the
//! store has synced all that they hold. So it is done in rounds, one a tick, until none is left.

use super::life::Group;
use super::waiting::Rekeying;
use crate::answer::{Answer, Error, RequestId};
use crate::keys::Keys;
use crate::{log, store};

impl Group {
    pub(super) fn begin_rekeying(&mut self, request: RequestId, keys: Keys) -> Result<(), Error> {
        let replica = self.replica.as_ref().filter(|it| it.is_ready()).ok_or(Error::NoReplica)?;
        if self.rekeying.is_some() {
            return Err(Error::Declined("this member is changing its keys already".into()));
        }
        let (replica, deadline) = (replica.id(), self.cx.deadline());
        self.rekeying =
            Some(Rekeying { request, keys, replica, deadline, is_in_round: false, fault: None });
        self.begin_round();
        Ok(())
    }

    pub(super) fn begin_round(&mut self) {
        let Some(rekeying) = self.rekeying.as_mut().filter(|it| !it.is_in_round) else { return };
        if self.replica.as_ref().is_none_or(|replica| replica.id() != rekeying.replica) {
            return self.end_rekeying(Err(Error::NoReplica));
        }
        rekeying.is_in_round = true;
        self.cx.store_job(store::Job::Rekey(rekeying.keys.clone()));
        // The replica trims its log after each sync.
        self.cx.store_job(store::Job::Sync);
    }

    /// The logs get the keys even if the store has failed, so that the two never differ.
    pub(super) fn on_store_rekeyed(&mut self, moved: machine::Result<()>) {
        if let Some(rekeying) = &mut self.rekeying {
            rekeying.fault = moved.err();
            self.cx.log_job(log::Job::Rekey(rekeying.replica, rekeying.keys.clone()));
        }
    }

    pub(super) fn on_logs_rekeyed(&mut self, is_moved: Result<bool, hashchain::Error>) {
        let Some(rekeying) = &mut self.rekeying else { return };
        rekeying.is_in_round = false;
        let outcome = match (rekeying.fault.take(), is_moved) {
            (Some(fault), _) => Err(fault.into()),
            (_, Err(cause)) => Err(Error::Declined(format!("cannot write the Raft log: {cause}"))),
            (_, Ok(true)) => Ok(()),
            (_, Ok(false)) if self.cx.now < rekeying.deadline => return,
            (_, Ok(false)) => Err(Error::Declined(
                "this member's log still has entries under the old key that it or a follower has \
                 not applied"
                    .into(),
            )),
        };
        self.end_rekeying(outcome);
    }

    fn end_rekeying(&mut self, outcome: Result<(), Error>) {
        if let Some(Rekeying { request, .. }) = self.rekeying.take() {
            self.cx.answer(request, outcome.map(|()| Answer::Done));
        }
    }
}
