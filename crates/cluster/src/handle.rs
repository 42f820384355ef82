//! The way to one group, for any task.

use std::sync::{Arc, Weak};
use std::time::Duration;

use machine::command::Command;
use machine::{Applied, Machine};
use replication::{
    Answer, Error, Generation, Group, GroupId, Guard, Holding, Keys, Recovery, RequestId, Tenure,
};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::event::{Event, Events, Reply, Request};
use crate::state::{Readable, Shown, State};

/// A leader that is to stop waits this many ticks for another. That is enough for two tries.
const HAND_OVER_TICKS: u32 = 30;

/// One group of a [`Member`](crate::Member). Each call does what the [`Group`]'s of the same name
/// does, and fails as that does. If a call's future is dropped, it may still take effect.
#[derive(Clone)]
pub struct Handle {
    pub(crate) id: GroupId,
    pub(crate) events: Events,
    pub(crate) state: watch::Receiver<State>,
    pub(crate) shown: Arc<Shown>,
    pub(crate) tick: Duration,
    pub(crate) store: Option<Weak<Machine>>,
}

#[allow(clippy::missing_errors_doc, reason = "they are those of the group's requests")]
impl Handle {
    /// A handle whose calls fail with `NoReplica` once `machine` is no longer the group's store. The
    /// history of one store only grows, so whatever was checked against it still holds for them.
    #[must_use]
    pub fn tied_to(&self, machine: &Arc<Machine>) -> Self {
        Self { store: Some(Arc::downgrade(machine)), ..self.clone() }
    }

    /// The group's id.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Looks at the member's view of the group as it is now.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    /// Follows the member's view of the group.
    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// The store, for a read that may be stale. After a fault it may even go back.
    pub fn local(&self) -> Option<Readable> {
        self.shown.readable.read().clone().filter(|it| self.may_read(it))
    }

    /// Waits until the prefix of [`local`](Self::local) has all that the store has shown so far. A
    /// read sees an entry as soon as it is applied, which is before the driver hears of that.
    pub async fn cover(&self) -> Result<(), Error> {
        let committed = self.local().ok_or(Error::NoReplica)?.committed;
        loop {
            let changed = self.shown.changed.notified();
            if self.local().ok_or(Error::NoReplica)?.prefix.point().index >= committed {
                return Ok(());
            }
            changed.await;
        }
    }

    /// The store, once it has every command that any member had answered before this call.
    pub async fn read(&self) -> Result<Readable, Error> {
        let (answer, readable) = self.ask(Group::read).await;
        answer.map_err(unless_unknown)?;
        readable.filter(|it| self.may_read(it)).ok_or(Error::NoReplica)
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
        let has_read_disk = |it: &State| it.holding != Holding::Unknown || it.obstacle.is_some();
        let _ = self.state().wait_for(has_read_disk).await;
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

    /// From now on the member does not seek the lead. If it has it, this waits for a few seconds at
    /// most until another member has taken over.
    pub async fn hand_over(&self) {
        let is_needed = self.inspect(|state| {
            let voters = state.replica.as_ref().map_or(0, |it| it.membership.voters().count());
            state.leads() && voters > 1
        });
        let _ = self.events.send((self.id, Event::Retire));
        // Its vote may be needed, so it stays until it has heard from the new leader.
        let has_successor = |state: &State| {
            !state.leads() && state.replica.as_ref().is_none_or(|it| it.leader.is_some())
        };
        if is_needed {
            let _ =
                timeout(HAND_OVER_TICKS * self.tick, self.state().wait_for(has_successor)).await;
        }
    }

    pub(crate) async fn set_keys(&self, keys: Keys) -> Result<(), Error> {
        self.ask(move |group| group.set_keys(keys)).await.0.map(drop)
    }

    fn may_read(&self, readable: &Readable) -> bool {
        self.store.as_ref().is_none_or(|store| store.as_ptr() == Arc::as_ptr(&readable.machine))
    }

    async fn ask(&self, ask: impl FnOnce(&mut Group) -> RequestId + Send + 'static) -> Reply {
        let (reply, replied) = oneshot::channel();
        let request = Request { ask: Box::new(ask), store: self.store.clone(), reply };
        if self.events.send((self.id, Event::Request(request))).is_err() {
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
