//! The heartbeats that a call expects, and the one for its reply.

use replication::is_cluster_heartbeat;
use sealstone_proto::v1::{Heartbeat, Reason};
use tonic::Status;

use super::context::Call;
use crate::error::Failure;
use crate::limits::MAX_EXPECTED;

impl Call {
    /// Checks that the store holds all that it held when it issued each of these heartbeats.
    pub async fn check_expected(&self, expected: &[String]) -> Result<(), Status> {
        if expected.len() > MAX_EXPECTED {
            let message = format!("a request may expect at most {MAX_EXPECTED} heartbeats");
            return Err(Reason::LimitExceeded.status(message));
        }
        for token in expected {
            match self.routed.as_ref().filter(|_| is_cluster_heartbeat(token)) {
                Some(routed) => self.node.report(Box::pin(routed.expect(token)).await).await?,
                None => self.node.report(self.node.backend.check_heartbeat(token)).await?,
            }
        }
        Ok(())
    }

    /// The newest synced heartbeat, or the newest `stable` one. A client that holds only stable
    /// ones raises no alarm when another instance takes over.
    pub fn heartbeat(&self, stable: bool) -> Result<Option<Heartbeat>, Status> {
        Ok(Some(match &self.routed {
            Some(routed) => routed.heartbeat()?,
            None => self.node.backend.heartbeat(stable).map_err(Failure::from)?,
        }))
    }

    /// The heartbeat for a reply whose request has asked for no level of durability.
    pub fn usual_heartbeat(&self) -> Result<Option<Heartbeat>, Status> {
        self.heartbeat(self.node.defaults_to_stable())
    }

    /// The heartbeat for the reply to a write that has been applied. A client may send a write again
    /// that has failed as `Closed` or `NoQuorum`, so this never fails as either.
    pub fn heartbeat_after_write(&self, stable: bool) -> Result<Option<Heartbeat>, Status> {
        self.heartbeat(stable).map_err(|failure| match Reason::of(&failure) {
            Some(Reason::Closed | Reason::NoQuorum) => Reason::OutcomeUnknown.status(format!(
                "the write was applied, but is not confirmed: {}",
                failure.message()
            )),
            _ => failure,
        })
    }
}
