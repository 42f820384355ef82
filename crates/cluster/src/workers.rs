//! The threads that do the jobs of all groups: some for the logs, and as many for the stores. So a
//! sync of a log never waits for an apply, and neither holds up a vote.
//!
//! A group keeps to one *lane*, which is a thread of each kind, so its jobs run in order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lsm::Options;
use lsm::storage::Storage;
use machine::Machine;
use parking_lot::RwLock;
use replication::{
    FIRST_GROUP, GroupId, Keys, LogFiles, LogJob, Outcome, Settings, Store, StoreJob, storage_of,
};
use shards::{Event, Handle, Handles};

/// So many groups can sync at once.
const LANES: usize = 4;

/// It is called after each job of the first group's store, with the state machine that is open then,
/// and with what became of the commands that the job has applied. Nothing writes to the store
/// meanwhile, and no command or read barrier is answered before it has returned.
pub type Observer = Box<dyn FnMut(&Handle, Option<&Arc<Machine>>, &mut [Outcome]) + Send>;

/// It is told how long each piece of work has taken.
pub type Stopwatch = Arc<dyn Fn(Work, Duration) + Send + Sync>;

/// The work that is timed.
pub enum Work {
    /// An append to a log, with its sync.
    LogSync,
    /// A job that has applied commands.
    Apply,
}

/// What a group's log files and store are made of, when their first job comes.
#[derive(Clone)]
pub(crate) struct Directory {
    pub storage: Arc<dyn Storage>,
    pub keys: Arc<RwLock<Keys>>,
    pub options: Options,
    pub settings: Settings,
    pub stopwatch: Stopwatch,
}

/// The way to the threads. Once this is dropped, they finish their jobs and end.
pub(crate) struct Workers {
    lanes: Vec<Lane>,
    assigned: BTreeMap<GroupId, usize>,
    groups: Handles,
}

struct Lane {
    logs: mpsc::Sender<(GroupId, LogJob)>,
    stores: mpsc::Sender<(GroupId, StoreJob)>,
}

#[derive(Default)]
pub(crate) struct Threads(Vec<JoinHandle<Stores>>);

/// The stores that a thread has open.
type Stores = BTreeMap<GroupId, Store>;

type Jobs<Job> = mpsc::Receiver<(GroupId, Job)>;

pub(crate) fn start(
    directory: &Directory,
    groups: &Handles,
    observer: Observer,
) -> io::Result<(Workers, Threads)> {
    let (mut lanes, mut threads) = (Vec::new(), Threads::default());
    let mut observer = Some(observer);
    for _ in 0..LANES {
        let ((logs, log_jobs), (stores, store_jobs)) = (mpsc::channel(), mpsc::channel());
        let (own, handles) = (directory.clone(), groups.clone());
        threads.spawn("raft-log", move || {
            own.run_logs(log_jobs, &handles);
            Stores::new()
        })?;
        let (own, handles, observer) = (directory.clone(), groups.clone(), observer.take());
        threads.spawn("raft-apply", move || own.run_stores(store_jobs, &handles, observer))?;
        lanes.push(Lane { logs, stores });
    }
    // The first lane has the observer.
    Ok((Workers { lanes, assigned: [(FIRST_GROUP, 0)].into(), groups: groups.clone() }, threads))
}

impl Directory {
    fn run_logs(&self, jobs: Jobs<LogJob>, groups: &Handles) {
        let mut logs = BTreeMap::new();
        for (id, job) in jobs {
            let new = || {
                LogFiles::new(
                    storage_of(&self.storage, id),
                    self.keys.read().clone(),
                    self.settings.clone(),
                )
            };
            let (is_last, is_write, start) = (job.is_last(), job.is_write(), Instant::now());
            let done = logs.entry(id).or_insert_with(new).run(job);
            if is_write {
                (self.stopwatch)(Work::LogSync, start.elapsed());
            }
            if is_last {
                logs.remove(&id);
            }
            groups.send(Event::Log(id, done));
        }
    }

    fn run_stores(
        &self,
        jobs: Jobs<StoreJob>,
        groups: &Handles,
        mut observer: Option<Observer>,
    ) -> Stores {
        let mut stores = BTreeMap::new();
        for (id, job) in jobs {
            let store = stores.entry(id).or_insert_with(|| {
                let (storage, keys) = (self.storage.clone(), self.keys.read().clone());
                Store::new(storage, keys, self.options.clone(), &self.settings).of_group(id)
            });
            let start = Instant::now();
            let mut done = store.run(job);
            if !done.outcomes_mut().is_empty() {
                (self.stopwatch)(Work::Apply, start.elapsed());
            }
            let machine = store.machine().cloned();
            if let Some(observe) = observer.as_mut().filter(|_| id == FIRST_GROUP) {
                observe(groups.first(), machine.as_ref(), done.outcomes_mut());
            }
            if done.is_last() {
                stores.remove(&id);
            }
            groups.send(Event::Store(id, done, machine));
        }
        stores
    }
}

/// If a thread has failed, its jobs are dropped, and the next tick ends the driver.
impl Workers {
    pub fn run_log_job(&mut self, id: GroupId, job: LogJob) {
        let _ = self.lane_of(id).map(|lane| lane.logs.send((id, job)).is_ok());
    }

    pub fn run_store_job(&mut self, id: GroupId, job: StoreJob) {
        let _ = self.lane_of(id).map(|lane| lane.stores.send((id, job)).is_ok());
    }

    /// A new group gets the lane that has the fewest.
    fn lane_of(&mut self, id: GroupId) -> Option<&Lane> {
        if !self.assigned.contains_key(&id) {
            self.assigned.retain(|id, _| self.groups.get(*id).is_some());
            let load = |lane: &usize| self.assigned.values().filter(|it| *it == lane).count();
            self.assigned.insert(id, (0..LANES).min_by_key(load)?);
        }
        self.lanes.get(*self.assigned.get(&id)?)
    }
}

impl Threads {
    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce() -> Stores + Send + 'static,
    ) -> io::Result<()> {
        self.0.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    /// Whether a thread has ended. While the workers live, only a panic does that.
    pub fn has_failed(&self) -> bool {
        self.0.iter().any(JoinHandle::is_finished)
    }

    /// Waits for the threads, whose [`Workers`] have been dropped, and closes the stores. Returns
    /// `None` if a thread has panicked.
    pub fn close(self) -> Option<lsm::Result<()>> {
        let ended = Vec::from_iter(self.0.into_iter().map(|thread| thread.join().ok()));
        let is_whole = ended.iter().all(Option::is_some);
        let mut stores = Vec::from_iter(ended.into_iter().flatten().flatten());
        // The first group's store holds the directory's lock, so it closes last.
        stores.sort_by_key(|(id, _)| Reverse(*id));
        let closed =
            stores.into_iter().map(|(_, mut store)| store.close()).fold(Ok(()), Result::and);
        is_whole.then_some(closed)
    }
}
