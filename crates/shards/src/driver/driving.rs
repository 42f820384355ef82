//! Gives a member's groups their inputs, and publishes what becomes of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use authcrypto::CryptoError;
use machine::Machine;
use replication::{
    Envelope, Error, FIRST_GROUP, Group, GroupId, Groups, LogJob, Output, RequestId, Settings,
    Status, StoreJob, Ticket,
};
use tokio::sync::{mpsc, oneshot, watch};

use super::event::{Event, Events, Needs, Reply, Request};
use super::handle::Handle;
use super::handles::Handles;
use super::state::{Readable, Shown, State};

/// What a group needs done outside. The results go back as [`Event`]s.
pub enum Work {
    /// Send this to its recipient. It may be dropped.
    Send(Envelope),
    /// Run this on the group's log files.
    Log(LogJob),
    /// Run this on the group's store.
    Store(StoreJob),
    /// Wait for this command's locks, which a transaction holds.
    Lock(Ticket, Arc<Machine>),
}

/// Drives all groups of a member. It does no I/O and never blocks.
pub struct Driver {
    groups: Groups,
    driven: BTreeMap<GroupId, Driven>,
    handles: Handles,
}

/// What the driver keeps for one group.
struct Driven {
    machine: Option<Arc<Machine>>,
    waiting: HashMap<RequestId, oneshot::Sender<Reply>>,
    state: watch::Sender<State>,
    shown: Arc<Shown>,
}

impl Driver {
    /// A driver, and the queue of the events that its [`Handles`] send it.
    ///
    /// # Errors
    ///
    /// Fails if the system has no randomness.
    pub fn new(settings: Settings) -> Result<(Self, mpsc::UnboundedReceiver<Event>), CryptoError> {
        let (events, queue) = mpsc::unbounded_channel();
        let (first, handle) = Driven::new(FIRST_GROUP, events);
        let (driven, handles) = ([(FIRST_GROUP, first)].into(), Handles::new(handle));
        Ok((Self { groups: Groups::new(settings)?, driven, handles }, queue))
    }

    /// The way to the groups, for other tasks.
    pub fn handles(&self) -> &Handles {
        &self.handles
    }

    /// The groups, to look at.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Lets one tick pass.
    pub fn tick(&mut self) {
        self.groups.tick();
    }

    /// Takes an input. Any number may come before a [`poll`](Self::poll).
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Message(envelope) => self.groups.receive(envelope),
            Event::Log(id, done) => self.tell(id, |group| group.finish_log(done)),
            Event::Store(id, done, machine) => {
                self.driven(id).machine = machine;
                self.tell(id, |group| group.finish_store(done));
            }
            Event::Locked(id, locked) => self.tell(id, |group| group.admit(locked)),
            Event::Request(request) => self.ask(request),
            Event::Tell(id, tell) => self.tell(id, tell),
            Event::Retire => self.groups.retire(),
        }
    }

    /// Does all that the inputs have made possible, and gives the rest to `outside`.
    pub fn poll(&mut self, mut outside: impl FnMut(GroupId, Work)) {
        while let Some((id, outputs)) = self.groups.poll() {
            self.driven(id);
            let Some((group, driven)) = self.groups.get(id).zip(self.driven.get_mut(&id)) else {
                self.driven.remove(&id);
                self.handles.set(id, None);
                continue;
            };
            let readable = driven.publish(&group.status(), &self.handles);
            for output in outputs {
                match output {
                    Output::Send(envelope) => outside(id, Work::Send(envelope)),
                    Output::Log(job) => outside(id, Work::Log(job)),
                    Output::Store(job) => outside(id, Work::Store(job)),
                    Output::Lock(ticket) => self.lock(id, ticket, &mut outside),
                    Output::Answer(request, answer) => {
                        if let Some(caller) = self.driven(id).waiting.remove(&request) {
                            let _ = caller.send((answer, readable.clone()));
                        }
                    }
                }
            }
        }
    }

    fn tell(&mut self, id: GroupId, tell: impl FnOnce(&mut Group)) {
        if let Some(group) = self.groups.get_mut(id) {
            tell(group);
        }
    }

    fn driven(&mut self, id: GroupId) -> &mut Driven {
        self.driven.entry(id).or_insert_with(|| {
            let (driven, handle) = Driven::new(id, self.handles.events().clone());
            self.handles.set(id, Some(handle));
            driven
        })
    }

    fn ask(&mut self, Request { group: id, ask, needs, reply }: Request) {
        let current =
            self.driven.get(&id).and_then(|driven| driven.machine.as_ref()).map(Arc::as_ptr);
        let group = match needs {
            Needs::Nothing => self.groups.open(id),
            Needs::Group => self.groups.get_mut(id),
            Needs::Store(store) => {
                let is_its_store = |group: &&mut Group| {
                    current == Some(store.as_ptr()) && group.status().prefix.is_some()
                };
                self.groups.get_mut(id).filter(is_its_store)
            }
        };
        match group.map(ask) {
            Some(request) => drop(self.driven(id).waiting.insert(request, reply)),
            None => drop(reply.send((Err(Error::NoReplica), None))),
        }
    }

    /// Takes a command's locks here if they are free.
    fn lock(&mut self, id: GroupId, ticket: Ticket, outside: &mut impl FnMut(GroupId, Work)) {
        let locked = match self.driven(id).machine.clone() {
            None => ticket.give_back(),
            Some(machine) => match ticket.try_lock(&machine) {
                Ok(locked) => locked,
                Err(ticket) => return outside(id, Work::Lock(ticket, machine)),
            },
        };
        self.tell(id, |group| group.admit(locked));
    }
}

impl Driven {
    fn new(id: GroupId, events: Events) -> (Self, Handle) {
        let (publisher, state) = watch::channel(State::default());
        let shown = Arc::<Shown>::default();
        let handle = Handle { id, events, state, shown: shown.clone(), needs: Needs::Group };
        (Self { machine: None, waiting: HashMap::new(), state: publisher, shown }, handle)
    }

    /// Shows the group's status to other tasks. It comes before the answers, so that it covers them.
    fn publish(&self, status: &Status<'_>, handles: &Handles) -> Option<Readable> {
        // Without a replica, nothing says that the store is in the group's history.
        let prefix = status.prefix.filter(|_| status.replica.is_some()).cloned();
        let committed = status.replica.as_ref().map_or(0, |replica| replica.committed);
        let readable = self.machine.clone().zip(prefix);
        let readable = readable.map(|(machine, prefix)| Readable {
            machine,
            prefix,
            committed,
            has_synced_members: status.has_synced_members,
        });
        self.shown.readable.write().clone_from(&readable);
        *self.shown.stored.write() = self.machine.as_ref().map(Arc::downgrade).unwrap_or_default();
        self.shown.changed.notify_waiters();
        let state = State::of(status);
        if *self.state.borrow() != state {
            self.state.send_replace(state);
            handles.note_change();
        }
        readable
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        *self.shown.readable.write() = None;
        self.shown.changed.notify_waiters();
        self.state.send_replace(State::default());
    }
}
