//! The way to one group, for any task.

use std::sync::Arc;

use machine::Applied;
use machine::command::Command;
use parking_lot::RwLock;
use replication::{Answer, Error, Generation, Group, GroupId, Guard, Recovery, RequestId, Tenure};
use tokio::sync::{oneshot, watch};

use crate::event::{Event, Events, Reply};
use crate::state::{Readable, State};

/// One group of a [`Member`](crate::Member). Each call does what the [`Group`]'s of the same name
/// does, and fails as that does. If a call's future is dropped, it may still take effect.
#[derive(Clone)]
pub struct Handle {
    pub(crate) id: GroupId,
    pub(crate) events: Events,
    pub(crate) state: watch::Receiver<State>,
    pub(crate) readable: Arc<RwLock<Option<Readable>>>,
}

#[allow(clippy::missing_errors_doc, reason = "they are those of the group's requests")]
impl Handle {
    /// Follows the member's view of the group.
    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// The store, for a read that may be stale. After a fault it may even go back.
    pub fn local(&self) -> Option<Readable> {
        self.readable.read().clone()
    }

    /// The store, once it has every command that any member had answered before this call.
    pub async fn read(&self) -> Result<Readable, Error> {
        let (answer, readable) = self.ask(Group::read).await;
        answer.map_err(unless_unknown).and(readable.ok_or(Error::NoReplica))
    }

    /// Has `command` committed and applied, at most once. The store that comes with the reply has
    /// a heartbeat that covers it.
    pub async fn propose(&self, command: Command) -> Result<(Applied, Readable), Error> {
        applied(self.ask(move |group| group.propose(&command)).await)
    }

    /// Does the same for a transaction that has run on this member in `tenure`.
    pub async fn commit(
        &self,
        command: Command,
        tenure: Tenure,
        guard: Guard,
    ) -> Result<(Applied, Readable), Error> {
        applied(self.ask(move |group| group.commit(&command, tenure, guard)).await)
    }

    /// Makes this member a cluster of one, which its peers reach at `address`.
    pub async fn found(&self, address: String, most_operations: usize) -> Result<(), Error> {
        let _ =
            self.state().wait_for(|state| state.has_read_disk || state.obstacle.is_some()).await;
        self.ask(move |group| group.found(&address, most_operations)).await.0.map(drop)
    }

    /// Adds a slot at `address`, unless there is one.
    pub async fn add(&self, address: String) -> Result<(), Error> {
        self.read().await?;
        self.ask(move |group| group.add(&address)).await.0.map(drop)
    }

    /// Removes the slot at `address`.
    pub async fn remove(&self, address: String) -> Result<(), Error> {
        self.read().await?;
        self.ask(move |group| group.remove(&address)).await.0.map(drop)
    }

    /// Begins a new generation. Returns that, and whether a loss has had to be accepted.
    pub async fn recover(&self, recovery: Recovery) -> Result<(Generation, bool), Error> {
        match self.ask(move |group| group.recover(recovery)).await.0? {
            Answer::Recovered { generation, is_loss } => Ok((generation, is_loss)),
            _ => Err(Error::OutcomeUnknown),
        }
    }

    async fn ask(&self, ask: impl FnOnce(&mut Group) -> RequestId + Send + 'static) -> Reply {
        let (reply, replied) = oneshot::channel();
        if self.events.send((self.id, Event::Request(Box::new(ask), reply))).is_err() {
            return (Err(Error::NoReplica), None);
        }
        let reply = tokio::select! {
            biased;
            reply = replied => reply.ok(),
            // A request that was sent as the queue closed stays in it, and is never dropped.
            () = self.events.closed() => None,
        };
        // The member has stopped with the request in its hands.
        reply.unwrap_or((Err(Error::OutcomeUnknown), None))
    }
}

fn applied((answer, readable): Reply) -> Result<(Applied, Readable), Error> {
    match (answer?, readable) {
        (Answer::Applied(applied), Some(readable)) => Ok((applied, readable)),
        _ => Err(Error::OutcomeUnknown),
    }
}

/// A read has no outcome to be in doubt about.
fn unless_unknown(error: Error) -> Error {
    if matches!(error, Error::OutcomeUnknown) { Error::NoReplica } else { error }
}
