//! One call, as its handler sees it: who makes it, how it reads, and how it proposes a command.

use std::sync::Arc;

use backend::Proposal;
use lsm::{Durability, Transaction};
use machine::command::{Action, Command};
use machine::{Applied, ClientId, Principal, Rights, View};
use rpc::Share;
use sealstone_proto::v1::Heartbeat;
use tokio::task::spawn_blocking;
use tonic::Status;

use super::node::{Lane, Node};
use crate::error::{Failure, depends_on_contents, interrupted};

#[derive(Clone)]
pub(crate) struct Call {
    pub node: Arc<Node>,
    /// The certificate's id, under mutual TLS.
    pub client: Option<ClientId>,
    /// The memory that the call holds.
    pub share: Arc<Share>,
}

/// A change that a handler wants made.
pub(crate) struct Change {
    pub action: Action,
    pub durability: Durability,
    /// The kind of thread on which it is applied.
    pub lane: Lane,
    /// The transaction whose commit or prepare this is.
    pub transaction: Option<Transaction>,
    /// Guards that must live until the change has been dealt with, even if the client has left, such
    /// as a session's slots. They are dropped on any thread, so dropping them must not block.
    pub held: Box<dyn Send>,
}

impl Change {
    pub fn new(action: Action, durability: Durability) -> Self {
        Self { action, durability, lane: Lane::Write, transaction: None, held: Box::new(()) }
    }
}

impl Call {
    /// Whose rights the call has. Under mutual TLS, every connection that is served has a client.
    pub fn principal(&self) -> Principal {
        let client = self.client.filter(|&client| Some(client) != self.node.owner);
        client.map_or(Principal::Owner, Principal::Client)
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
        let Change { action, durability, lane, transaction, held } = change;
        let party = self.share.party();
        let thread = self.node.wait_for_thread(lane, party).await;
        self.node.report(self.node.check_expected(expected)).await?;
        let proposal = Proposal {
            durability,
            transaction,
            held: Box::new((held, thread, self.share.clone())),
            ..Proposal::new(Command::new(self.principal(), action), party)
        };
        self.node.report(self.node.backend.propose(proposal).await).await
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
        let thread = self.node.wait_for_thread(lane, self.share.party()).await;
        let call = self.clone();
        let task = spawn_blocking(move || {
            // The charge moves here, because the thread stays busy even if the caller goes away.
            let _thread = thread;
            call.node.check_expected(&expected)?;
            work(&call.view()?, &call)
        });
        self.node.report(task.await.map_err(|_| interrupted())?).await
    }
}
