//! Runs a member's tasks on the simulation's one thread, in an order that follows from its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use shards::{Message, Runtime};

pub type Work = Box<dyn FnOnce() + Send>;

/// What the tasks have asked for, until the world takes it.
#[derive(Default)]
pub struct Outbox {
    spawned: Mutex<Vec<BoxFuture<'static, ()>>>,
    pub work: Mutex<Vec<Work>>,
    pub messages: Mutex<Vec<Message>>,
}

impl Runtime for Outbox {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.spawned.lock().push(task);
    }

    fn run(&self, work: Work) {
        self.work.lock().push(work);
    }

    fn time_micros(&self) -> u64 {
        0
    }

    fn send(&self, message: Message) {
        self.messages.lock().push(message);
    }
}

#[derive(Default)]
pub struct Executor {
    pub outbox: Arc<Outbox>,
    tasks: BTreeMap<u64, (BoxFuture<'static, ()>, Waker)>,
    /// The order in which tasks are woken is not seeded, so it must not count.
    woken: Arc<Mutex<BTreeSet<u64>>>,
    last_number: u64,
}

struct Alarm(u64, Arc<Mutex<BTreeSet<u64>>>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().insert(self.0);
    }
}

impl Executor {
    /// Polls each task that is new or has been woken, once.
    pub fn take_turn(&mut self, rng: &mut fastrand::Rng) {
        for task in std::mem::take(&mut *self.outbox.spawned.lock()) {
            self.last_number += 1;
            let waker = Waker::from(Arc::new(Alarm(self.last_number, self.woken.clone())));
            waker.wake_by_ref();
            self.tasks.insert(self.last_number, (task, waker));
        }
        let mut due = Vec::from_iter(std::mem::take(&mut *self.woken.lock()));
        rng.shuffle(&mut due);
        for number in due {
            if let Some((task, waker)) = self.tasks.get_mut(&number)
                && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
            {
                self.tasks.remove(&number);
            }
        }
    }

    pub fn has_work(&self) -> bool {
        !self.woken.lock().is_empty() || !self.outbox.spawned.lock().is_empty()
    }
}

/// A task may spawn another as it is dropped, and each keeps the outbox alive.
impl Drop for Executor {
    fn drop(&mut self) {
        self.tasks.clear();
        loop {
            let work = std::mem::take(&mut *self.outbox.work.lock());
            let spawned = std::mem::take(&mut *self.outbox.spawned.lock());
            if work.is_empty() && spawned.is_empty() {
                return;
            }
        }
    }
}
