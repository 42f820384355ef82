//! One call: who makes it, what it may do, and how it proposes a command.

use std::sync::Arc;

use backend::{Arrival, Proposal};
use machine::command::{Action, Command};
use machine::etcd::{self, Span, errors};
use machine::{Outcome, Principal, Rights};
use rpc::{Charge, Party, Share};
use sealstone_proto::v1::Right;

use crate::error::{Result, from_backend, from_share};
use crate::store::Store;
use crate::wire::ResponseHeader;

/// Who makes a call.
pub struct Caller {
    /// Whose rights the call has.
    pub principal: Principal,
    /// The call's memory.
    pub share: Arc<Share>,
    /// The URL at which the client has reached the server.
    pub uri: tonic::codegen::http::Uri,
    /// How the call has come, and so how it may go on to a cluster's leader.
    pub arrival: Arrival,
}

/// One call, as its handler sees it.
pub(crate) struct Call {
    pub store: Arc<Store>,
    pub caller: Caller,
}

impl Call {
    pub fn party(&self) -> Party {
        self.caller.share.party()
    }

    /// The caller's rights as they are now. A stream asks again for each message.
    pub fn rights(&self) -> Result<Arc<Rights>> {
        let view = self.store.backend.view(self.caller.principal).map_err(from_backend)?;
        Ok(view.rights().clone())
    }

    /// Demands `right` on all of `span`, or with no span, on at least some keys.
    pub fn require(&self, right: Right, span: Option<&Span>) -> Result<()> {
        etcd::require(&*self.rights()?, right, span)
    }

    /// Like [`require`](Self::require), for the start of a call.
    pub async fn admit(&self, right: Right, span: Option<&Span>) -> Result<()> {
        self.admit_if(|rights| etcd::require(rights, right, span)).await
    }

    /// Lets the call go on if its rights pass `check`. A denial is an answer, so it is made fresh.
    pub async fn admit_if(&self, check: impl Fn(&Rights) -> Result<()>) -> Result<()> {
        if check(&*self.rights()?).is_ok() {
            return Ok(());
        }
        self.store.read_barrier().await?;
        self.store.confirm(check(&*self.rights()?)).await
    }

    /// Refuses new data on a full disk, before it takes the backend's time.
    pub fn check_disk_space(&self) -> Result<()> {
        if self.store.feed.is_out_of_space() { Err(errors::no_space()) } else { Ok(()) }
    }

    /// The header for a reply as of the newest revision.
    pub fn header(&self) -> Option<ResponseHeader> {
        self.store.header(self.store.feed.current().state.revision)
    }

    /// Has a command applied whose reply holds no key or value. Its rights are checked again then,
    /// as they may have changed while it waited.
    pub async fn propose(
        &self,
        action: etcd::Action,
        lease_slot: Option<Charge>,
    ) -> Result<etcd::Outcome> {
        self.try_propose(action.into(), lease_slot).await.map_err(from_backend)
    }

    pub async fn try_propose(
        &self,
        command: etcd::Command,
        lease_slot: Option<Charge>,
    ) -> backend::Result<etcd::Outcome> {
        let command = Command::new(self.caller.principal, Action::Etcd(command));
        let held = Box::new(self.caller.share.clone());
        let proposal = Proposal { lease_slot, held, ..Proposal::new(command, self.party()) };
        match self.store.backend.propose(proposal).await?.outcome {
            Outcome::Etcd(outcome) => Ok(*outcome),
            _ => Err(backend::Error::OutcomeUnknown),
        }
    }
}

/// Makes room in `share` for a reply that has grown to `bytes`.
pub(crate) fn reserve_reply(share: &Share, bytes: usize) -> machine::Result<()> {
    Ok(share.reserve_reply(bytes).map_err(from_share)?)
}
