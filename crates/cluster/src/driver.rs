//! The one task that drives all groups. It takes every event that is waiting before it polls them,
//! so under load one message or one job serves many requests.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use machine::Machine;
use replication::{GroupId, Ticket};
use shards::{Driver, Event, Handles, Runtime, Shards, Work};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{MissedTickBehavior, interval};

use crate::host::Host;
use crate::workers::{Threads, Workers};

/// How many threads of the runtime's blocking pool may wait for transactions' locks.
pub const LOCK_WAITERS: usize = 8;
/// The groups are polled after at most this many events.
const MAX_EVENTS: usize = 1024;
const MAX_YIELDS: usize = 4;

pub(crate) struct Driving {
    pub driver: Driver,
    pub events: mpsc::UnboundedReceiver<Event>,
    pub host: Arc<Host>,
    pub workers: Workers,
    pub lock_waiters: LockWaiters,
}

pub(crate) struct LockWaiters {
    pub turns: Arc<Semaphore>,
    /// It ends well before a request's patience, so that the caller learns what it has waited for.
    pub timeout: Duration,
}

impl Driving {
    /// Runs until one of the `threads` fails.
    pub async fn run(mut self, shards: &Shards, tick: Duration, threads: &Threads) {
        let mut ticks = interval(tick);
        // After a pause, a burst of ticks would time out what has had no time to be answered.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            self.driver.poll(|id, work| match work {
                Work::Send(envelope) => self.host.send(envelope.into()),
                Work::Log(job) => self.workers.run_log_job(id, job),
                Work::Store(job) => self.workers.run_store_job(id, job),
                Work::Lock(ticket, machine) => {
                    self.lock_waiters.wait(id, ticket, machine, shards.groups())
                }
            });
            tokio::select! {
                _ = self.events.recv_many(&mut batch, MAX_EVENTS) => {}
                _ = ticks.tick() => {
                    if threads.has_failed() {
                        return;
                    }
                    self.driver.tick();
                    shards.tick();
                }
            }
            gather(&mut self.events, &mut batch).await;
            batch.drain(..).for_each(|event| self.driver.handle(event));
        }
    }
}

impl LockWaiters {
    /// Waits for a command's locks on another thread.
    fn wait(&self, id: GroupId, ticket: Ticket, machine: Arc<Machine>, groups: &Handles) {
        // With no thread free, the command's origin tries again at its next tick.
        let Ok(turn) = self.turns.clone().try_acquire_owned() else {
            return groups.send(Event::Locked(id, ticket.give_back()));
        };
        let (groups, timeout) = (groups.clone(), self.timeout);
        spawn_blocking(move || {
            groups.send(Event::Locked(id, ticket.lock(&machine, Some(timeout))));
            drop(turn);
        });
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
