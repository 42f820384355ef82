//! The two threads that do the jobs of all groups: one for the logs, and one for the stores. So a
//! sync of the log never waits for an apply, and neither holds up a vote.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use machine::Machine;
use replication::{GroupId, LogFiles, LogJob, Outcome, Store, StoreJob};

use crate::event::{Event, Events};
use crate::handle::Handle;

/// It is called after each job of a group's store, with the state machine that is open then, and
/// with what became of the commands that the job has applied. Nothing writes to the store meanwhile,
/// and no command or read barrier is answered before it has returned.
pub type Observer = Box<dyn FnMut(&Handle, Option<&Arc<Machine>>, &mut [Outcome]) + Send>;

/// The way to the threads. Once this is dropped, they finish their jobs and end.
pub(crate) struct Workers {
    pub logs: Queue<LogJob>,
    pub stores: Queue<StoreJob>,
}

pub(crate) struct Threads {
    logs: JoinHandle<()>,
    stores: JoinHandle<BTreeMap<GroupId, Store>>,
}

pub(crate) fn start(
    mut logs: BTreeMap<GroupId, LogFiles>,
    mut stores: BTreeMap<GroupId, Store>,
    handles: BTreeMap<GroupId, Handle>,
    mut observer: Observer,
    events: &Events,
) -> io::Result<(Workers, Threads)> {
    let (log_jobs, log_thread) = spawn("raft-log", events.clone(), move |jobs, report| {
        for (group, job) in jobs {
            if let Some(log) = logs.get_mut(&group) {
                report(group, Event::Log(log.run(job)));
            }
        }
    })?;
    let (store_jobs, store_thread) = spawn("raft-apply", events.clone(), move |jobs, report| {
        for (group, job) in jobs {
            if let Some((store, handle)) = stores.get_mut(&group).zip(handles.get(&group)) {
                let mut done = store.run(job);
                observer(handle, store.machine(), done.outcomes_mut());
                report(group, Event::Store(done, store.machine().cloned()));
            }
        }
        stores
    })?;
    let workers = Workers { logs: log_jobs, stores: store_jobs };
    Ok((workers, Threads { logs: log_thread, stores: store_thread }))
}

type Queue<Job> = mpsc::Sender<(GroupId, Job)>;
type Jobs<Job> = mpsc::Receiver<(GroupId, Job)>;

fn spawn<Job: Send + 'static, T: Send + 'static>(
    name: &str,
    events: Events,
    work: impl FnOnce(Jobs<Job>, &dyn Fn(GroupId, Event)) -> T + Send + 'static,
) -> io::Result<(Queue<Job>, JoinHandle<T>)> {
    let (sender, jobs) = mpsc::channel();
    // Once the driver has ended, no one wants the results.
    let run = move || work(jobs, &|group, event| drop(events.send((group, event))));
    Ok((sender, thread::Builder::new().name(name.into()).spawn(run)?))
}

impl Threads {
    /// Whether a thread has ended. While the workers live, only a panic does that.
    pub fn has_failed(&self) -> bool {
        self.logs.is_finished() || self.stores.is_finished()
    }

    /// Waits for the threads, whose [`Workers`] have been dropped, and closes the stores. Returns
    /// `None` if a thread has panicked.
    pub fn close(self) -> Option<lsm::Result<()>> {
        let logs = self.logs.join();
        let closed = self.stores.join().ok()?.into_values().map(|mut store| store.close());
        let closed = closed.fold(Ok(()), Result::and);
        logs.ok().map(|()| closed)
    }
}
