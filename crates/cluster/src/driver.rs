//! The one task that drives all groups. It takes every event that is waiting before it polls them,
//! so under load one message or one job serves many requests.

use std::collections::{BTreeMap, HashMap};
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use machine::Machine;
use replication::{Error, Group, GroupId, Output, RequestId, Ticket};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{MissedTickBehavior, interval};

use crate::event::{Event, Events, Reply, Request};
use crate::net::Links;
use crate::state::{Readable, Shown, State};
use crate::workers::{Threads, Workers};

/// How many threads of the runtime's blocking pool may wait for transactions' locks.
pub const LOCK_WAITERS: usize = 8;
/// The groups are polled after at most this many events.
const MAX_EVENTS: usize = 1024;
const MAX_YIELDS: usize = 4;

pub(crate) struct Driver {
    pub groups: BTreeMap<GroupId, Driven>,
    pub links: Links,
    pub workers: Workers,
    pub events: Events,
    pub lock_waiters: LockWaiters,
}

pub(crate) struct LockWaiters {
    pub turns: Arc<Semaphore>,
    /// It ends well before a request's patience, so that the caller learns what it has waited for.
    pub timeout: Duration,
}

/// One group, and what the driver keeps for it.
pub(crate) struct Driven {
    group: Group,
    machine: Option<Arc<Machine>>,
    waiting: HashMap<RequestId, oneshot::Sender<Reply>>,
    state: watch::Sender<State>,
    shown: Arc<Shown>,
    is_due: bool,
}

impl Driven {
    pub fn new(group: Group, state: watch::Sender<State>, shown: Arc<Shown>) -> Self {
        Self { group, machine: None, waiting: HashMap::new(), state, shown, is_due: true }
    }

    fn handle(&mut self, event: Event) {
        self.is_due = true;
        match event {
            Event::Message(envelope) => self.group.receive(envelope),
            Event::Log(done) => self.group.finish_log(done),
            Event::Store(done, machine) => {
                self.machine = machine;
                self.group.finish_store(done);
            }
            Event::Locked(locked) => self.group.admit(locked),
            Event::Request(request) => self.ask(request),
            Event::Retire => self.group.retire(),
        }
    }

    fn ask(&mut self, Request { ask, store, reply }: Request) {
        let current = self.machine.as_ref().filter(|_| self.group.status().prefix.is_some());
        if store.is_none_or(|store| Some(store.as_ptr()) == current.map(Arc::as_ptr)) {
            self.waiting.insert(ask(&mut self.group), reply);
        } else {
            let _ = reply.send((Err(Error::NoReplica), None));
        }
    }

    /// Shows the group's status to other tasks. It comes before the answers, so that it covers them.
    fn publish(&self) -> Option<Readable> {
        let status = self.group.status();
        // Without a replica, nothing says that the store is in the group's history.
        let prefix = status.prefix.filter(|_| status.replica.is_some()).cloned();
        let committed = status.replica.as_ref().map_or(0, |replica| replica.committed);
        let readable = self.machine.clone().zip(prefix);
        let readable = readable.map(|(machine, prefix)| Readable { machine, prefix, committed });
        self.shown.readable.write().clone_from(&readable);
        self.shown.changed.notify_waiters();
        let state = State::of(&status);
        if *self.state.borrow() != state {
            self.state.send_replace(state);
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

impl Driver {
    /// Runs until one of the `threads` fails.
    pub async fn run(
        mut self,
        mut events: mpsc::UnboundedReceiver<(GroupId, Event)>,
        tick: Duration,
        threads: &Threads,
    ) {
        let mut ticks = interval(tick);
        // After a pause, a burst of ticks would time out what has had no time to be answered.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            self.poll();
            tokio::select! {
                _ = events.recv_many(&mut batch, MAX_EVENTS) => {}
                _ = ticks.tick() => {
                    if threads.has_failed() {
                        return;
                    }
                    for driven in self.groups.values_mut() {
                        driven.group.tick();
                        driven.is_due = true;
                    }
                }
            }
            gather(&mut events, &mut batch).await;
            for (group, event) in batch.drain(..) {
                if let Some(driven) = self.groups.get_mut(&group) {
                    driven.handle(event);
                }
            }
        }
    }

    fn poll(&mut self) {
        for (&id, driven) in &mut self.groups {
            while std::mem::take(&mut driven.is_due) {
                let outputs = driven.group.poll();
                let readable = driven.publish();
                for output in outputs {
                    match output {
                        Output::Send(envelope) => self.links.send(envelope),
                        // If a thread has failed, the next tick ends the driver.
                        Output::Log(job) => drop(self.workers.logs.send((id, job))),
                        Output::Store(job) => drop(self.workers.stores.send((id, job))),
                        Output::Lock(ticket) => {
                            lock(id, driven, ticket, &self.events, &self.lock_waiters);
                        }
                        Output::Answer(request, answer) => {
                            if let Some(caller) = driven.waiting.remove(&request) {
                                let _ = caller.send((answer, readable.clone()));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Lets the runtime's other tasks run, for as long as that brings more events. The task that has
/// woken the driver is seldom the only one with something to say.
async fn gather<T>(events: &mut mpsc::UnboundedReceiver<T>, batch: &mut Vec<T>) {
    for _ in 0..MAX_YIELDS {
        yield_now().await;
        let before = batch.len();
        batch.extend(iter::from_fn(|| events.try_recv().ok()).take(MAX_EVENTS - before));
        if batch.len() == before {
            return;
        }
    }
}

/// Takes a command's locks here if they are free, and otherwise waits for them on another thread.
fn lock(id: GroupId, driven: &mut Driven, ticket: Ticket, events: &Events, waiters: &LockWaiters) {
    let Some(machine) = driven.machine.clone() else {
        return driven.handle(Event::Locked(ticket.give_back()));
    };
    let ticket = match ticket.try_lock(&machine) {
        Ok(locked) => return driven.handle(Event::Locked(locked)),
        Err(ticket) => ticket,
    };
    // With no thread free, the command's origin tries again at its next tick.
    let Ok(turn) = waiters.turns.clone().try_acquire_owned() else {
        return driven.handle(Event::Locked(ticket.give_back()));
    };
    let (events, timeout) = (events.clone(), waiters.timeout);
    spawn_blocking(move || {
        let _ = events.send((id, Event::Locked(ticket.lock(&machine, Some(timeout)))));
        drop(turn);
    });
}
