//! The way to one group, for any task.

use std::sync::Arc;

use machine::command::Command;
use machine::{Applied, Machine};
use replication::{Answer, Error, Group, GroupId, Guard, Holding, Keys, RequestId, Tenure};
use tokio::sync::watch;

use super::event::{self, Event, Events, Needs, Reply};
use super::state::{Readable, Shown, State};

/// One group of a member. Each call does what the [`Group`]'s of the same name
/// does, and fails as that does. If a call's future is dropped, it may still take effect.
#[derive(Clone)]
pub struct Handle {
    pub(super) id: GroupId,
    pub(super) events: Events,
    pub(super) state: watch::Receiver<State>,
    pub(super) shown: Arc<Shown>,
    pub(super) needs: Needs,
}

#[allow(clippy::missing_errors_doc, reason = "they are those of the group's requests")]
impl Handle {
    /// A handle whose calls fail with `NoReplica` once `machine` is no longer the group's store. The
    /// history of one store only grows, so whatever was checked against it still holds for them.
    #[must_use]
    pub fn tied_to(&self, machine: &Arc<Machine>) -> Self {
        Self { needs: Needs::Store(Arc::downgrade(machine)), ..self.clone() }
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

    /// Who has replaced which owner, as far as this member's disk knows. That needs no replica, as the
    /// owner must be known while the group has stopped.
    pub fn succession(&self) -> Option<Arc<machine::Succession>> {
        let store = self.shown.stored.read().upgrade()?;
        store.succession().ok()
    }

    /// Waits until the prefix of [`local`](Self::local) has all that the store has shown so far. A
    /// read sees an entry as soon as it is applied, which is before the driver hears of that.
    pub async fn cover(&self) -> Result<(), Error> {
        let committed = self.local().ok_or(Error::NoReplica)?.committed;
        self.wait_for(|store| store.prefix.point().index >= committed).await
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

    /// Gives `keys` to the group's store and logs.
    pub async fn set_keys(&self, keys: Keys) -> Result<(), Error> {
        self.ask(move |group| group.set_keys(keys)).await.0.map(drop)
    }

    /// Has the driver call `tell`, and does not wait for that.
    pub fn tell(&self, tell: impl FnOnce(&mut Group) + Send + 'static) {
        let _ = self.events.send(Event::Tell(self.id, Box::new(tell)));
    }

    /// Waits until the store has changed so that `holds`, or is gone.
    pub(crate) async fn wait_for(&self, holds: impl Fn(&Readable) -> bool) -> Result<(), Error> {
        loop {
            let changed = self.shown.changed.notified();
            if holds(&self.local().ok_or(Error::NoReplica)?) {
                return Ok(());
            }
            changed.await;
        }
    }

    pub(crate) async fn ask(
        &self,
        ask: impl FnOnce(&mut Group) -> RequestId + Send + 'static,
    ) -> Reply {
        event::ask(&self.events, self.id, self.needs.clone(), ask).await
    }

    fn may_read(&self, readable: &Readable) -> bool {
        match &self.needs {
            Needs::Store(store) => store.as_ptr() == Arc::as_ptr(&readable.machine),
            Needs::Nothing | Needs::Group => true,
        }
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
