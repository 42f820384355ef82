//! One call, as its handler sees it: who makes it, how it reads, and how it proposes a command.

use std::sync::Arc;

use backend::{Arrival, Proposal};
use lsm::{Durability, Transaction};
use machine::command::{Action, Command};
use machine::{Applied, ClientId, Principal, Rights, View};
use replication::Tenure;
use rpc::Share;
use sealstone_proto::v1::{Heartbeat, Reason};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::node::{Lane, Node};
use crate::error::{Failure, depends_on_contents, interrupted};
use crate::net::identity;

#[derive(Clone)]
pub(crate) struct Call {
    pub node: Arc<Node>,
    /// The certificate's id, under mutual TLS.
    pub client: Option<ClientId>,
    /// The memory that the call holds.
    pub share: Arc<Share>,
    /// How the call has come, and so how it may go on to a cluster's leader.
    pub arrival: Arrival,
}

/// A change that a handler wants made.
pub(crate) struct Change {
    pub action: Action,
    pub durability: Durability,
    /// The kind of thread on which it is applied.
    pub lane: Lane,
    /// The transaction whose commit or prepare this is.
    pub transaction: Option<Transaction>,
    /// In a cluster, the leader's tenure in which that transaction has run.
    pub tenure: Option<Tenure>,
    /// Guards that must live until the change has been dealt with, even if the client has left, such
    /// as a session's slots. They are dropped on any thread, so dropping them must not block.
    pub held: Box<dyn Send>,
}

impl Change {
    pub fn new(action: Action, durability: Durability) -> Self {
        let (transaction, tenure, held) = (None, None, Box::new(()));
        Self { action, durability, lane: Lane::Write, transaction, tenure, held }
    }
}

impl Call {
    /// Whose rights the call has. Under mutual TLS, every connection that is served has a client.
    pub fn principal(&self) -> Principal {
        identity::principal(self.client, self.node.owner)
    }

    /// The caller's rights as they are now. A stream asks again for each message.
    pub fn rights(&self) -> Result<Arc<Rights>, Status> {
        Ok(self.view()?.rights().clone())
    }

    fn view(&self) -> Result<View, Failure> {
        Ok(self.node.backend.view(self.principal())?)
    }

    /// The prefix of the client's request ids and names of transactions. It keeps others off them.
    pub fn scope(&self) -> String {
        self.client.map(|client| format!("{client}/")).unwrap_or_default()
    }

    /// Checks the `expected` heartbeats, and has the backend apply `change` under the caller's rights.
    pub async fn propose(&self, expected: &[String], change: Change) -> Result<Applied, Status> {
        let Change { action, durability, lane, transaction, tenure, held } = change;
        let party = self.share.party();
        self.node.check_expected(expected).await?;
        // A member applies all commands on one thread of its own.
        let lane = if self.node.is_replicated() { Lane::Reserved } else { lane };
        let thread = self.node.wait_for_thread(lane, party).await;
        let proposal = Proposal {
            durability,
            transaction,
            tenure,
            held: Box::new((held, thread, self.share.clone())),
            ..Proposal::new(Command::new(self.principal(), action), party)
        };
        self.node.report(self.node.backend.propose(proposal).await).await
    }

    /// The heartbeat for the reply to a write that has been applied. A client may send a write again
    /// that has failed as `Closed` or `NoQuorum`, so this never fails as either.
    pub fn heartbeat_after_write(&self, stable: bool) -> Result<Option<Heartbeat>, Status> {
        self.node.heartbeat(stable).map_err(|failure| match Reason::of(&failure) {
            Some(Reason::Closed | Reason::NoQuorum) => Reason::OutcomeUnknown.status(format!(
                "the write was applied, but is not confirmed: {}",
                failure.message()
            )),
            _ => failure,
        })
    }

    /// Reads at the level `freshness`, and returns the heartbeat for the reply too. The call holds
    /// no thread while it waits for the witnesses.
    pub async fn read<T: Send + 'static>(
        &self,
        freshness: i32,
        expected: Vec<String>,
        work: impl FnOnce(&View, &Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<(T, Option<Heartbeat>), Status> {
        let is_fresh = self.node.is_fresh(freshness)?;
        if is_fresh {
            self.node.read_barrier().await?;
        }
        let output = self.run_blocking(Lane::Read, expected, work).await;
        if is_fresh && output.as_ref().err().is_none_or(depends_on_contents) {
            self.node.confirm().await?;
        }
        Ok((output?, self.node.usual_heartbeat()?))
    }

    /// Checks the `expected` heartbeats, and does `work` on a thread of `lane`.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        lane: Lane,
        expected: Vec<String>,
        work: impl FnOnce(&View, &Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Status> {
        self.node.check_expected(&expected).await?;
        let thread = self.node.wait_for_thread(lane, self.share.party()).await;
        let call = self.clone();
        let task = spawn_blocking(move || {
            // The charge moves here, because the thread stays busy even if the caller goes away.
            let _thread = thread;
            work(&call.view()?, &call)
        });
        self.node.report(task.await.map_err(|_| interrupted())?).await
    }
}
