//! The way to whichever groups a member has now.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use replication::{Answer, Error, FIRST_GROUP, Group, GroupId, RequestId};
use tokio::sync::watch;

use super::event::{self, Event, Events, Needs};
use super::handle::Handle;

/// All of a member's groups. Clones are the same.
#[derive(Clone)]
pub struct Handles {
    first: Handle,
    all: Arc<RwLock<BTreeMap<GroupId, Handle>>>,
    changes: watch::Sender<()>,
}

impl Handles {
    pub(super) fn new(first: Handle) -> Self {
        let all = Arc::new(RwLock::new([(FIRST_GROUP, first.clone())].into()));
        Self { first, all, changes: watch::Sender::new(()) }
    }

    /// The group that every member has.
    pub fn first(&self) -> &Handle {
        &self.first
    }

    /// The group `id`, if the member has it.
    pub fn get(&self, id: GroupId) -> Option<Handle> {
        self.all.read().get(&id).cloned()
    }

    /// Each group, with the first group first.
    pub fn all(&self) -> Vec<Handle> {
        self.all.read().values().cloned().collect()
    }

    /// Tells when a group comes or goes, and when the state of one changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Gives the driver an input.
    pub fn send(&self, event: Event) {
        let _ = self.events().send(event);
    }

    /// Makes a request of the group `id`, which is made if the member does not have it.
    pub(crate) async fn ask(
        &self,
        id: GroupId,
        ask: impl FnOnce(&mut Group) -> RequestId + Send + 'static,
    ) -> Result<Answer, Error> {
        event::ask(self.events(), id, Needs::Nothing, ask).await.0
    }

    pub(super) fn events(&self) -> &Events {
        &self.first.events
    }

    pub(super) fn set(&self, id: GroupId, handle: Option<Handle>) {
        let mut all = self.all.write();
        all.remove(&id);
        all.extend(handle.map(|handle| (id, handle)));
        self.note_change();
    }

    pub(super) fn note_change(&self) {
        self.changes.send_replace(());
    }
}
