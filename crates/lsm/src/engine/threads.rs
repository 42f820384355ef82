//! The background threads. Each takes steps of one task, and sleeps while there are none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Engine;
use crate::background::Task;
use crate::commons::{Duty, Hired, Turn};
use crate::{Error, ErrorKind, Result};

/// A store in which nothing has changed for this long is quiet.
const QUIET: Duration = Duration::from_secs(1);
/// A burst of writes is over once less than a MemTable divided by this is logged in that time.
const MEMTABLE_PER_QUIET: u64 = 16;
/// The least and the most time before work that has failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(10);

/// What does one task of a store.
pub(crate) enum Worker {
    Own(JoinHandle<()>),
    Shared(Hired),
}

impl Worker {
    /// Waits until it has stopped working for its store, which has been closed.
    pub(super) fn join(self) {
        match self {
            Self::Own(thread) => drop(thread.join()),
            Self::Shared(duty) => duty.end(),
        }
    }
}

/// What a task remembers between its steps.
struct Timers {
    /// When it last looked whether a burst has ended, whether a full disk has room, or whether a
    /// remote log is synced.
    probed_at: Instant,
    /// The bytes that had been logged by then.
    logged: u64,
    failure: Option<Failure>,
}

struct Failure {
    at: Instant,
    pause: Duration,
    /// The end of an interruption cuts the pause short.
    was_interrupted: bool,
}

impl Engine {
    /// Has each task done, and adds what does it to `workers`. They end when the store closes.
    pub(crate) fn start(self: &Arc<Self>, workers: &mut Vec<Worker>) -> Result<()> {
        if self.config.manual || self.config.read_only {
            return Ok(());
        }
        let witness = self.publisher.is_active().then_some(Task::Witness);
        for task in [Task::Flush, Task::Compact, Task::Tidy].into_iter().chain(witness) {
            let name = format!("lsm-{task:?}").to_lowercase();
            let mut duty = self.duty(task);
            let worker = match self.config.commons.as_ref().filter(|_| task != Task::Witness) {
                Some(commons) => commons.crew.hire(name, duty).map(Worker::Shared),
                None => {
                    let signal = Arc::clone(&self.signal);
                    let work = move || loop {
                        let ticket = signal.ticket();
                        match duty() {
                            Turn::Worked => {}
                            Turn::Idle(time) => signal.wait_at_most(ticket, time),
                            Turn::Ended => return,
                        }
                    };
                    thread::Builder::new().name(name).spawn(work).map(Worker::Own)
                }
            };
            // The store is halted so that its close does not wait for a thread that never ran.
            let fail = |cause| self.health.halt(&Error::io("start", "a thread", cause));
            workers.push(worker.map_err(fail)?);
        }
        self.publisher.note_thread();
        Ok(())
    }

    fn duty(self: &Arc<Self>, task: Task) -> Duty {
        let engine = Arc::clone(self);
        let mut timers = Timers { probed_at: Instant::now(), logged: 0, failure: None };
        Box::new(move || {
            let turn = catch_unwind(AssertUnwindSafe(|| engine.take_turn(task, &mut timers)));
            turn.unwrap_or_else(|_| {
                engine.health.halt(&Error::new(ErrorKind::Io, "a background thread panicked"));
                engine.publisher.end();
                Turn::Ended
            })
        })
    }

    fn take_turn(&self, task: Task, timers: &mut Timers) -> Turn {
        if task == Task::Witness {
            return self.run_round();
        }
        if self.health.check_not_halted().is_err() {
            return Turn::Ended;
        }
        if let Some(Failure { at, pause, was_interrupted }) = timers.failure
            && (self.health.is_interrupted() || !was_interrupted)
            && at.elapsed() < pause
        {
            return Turn::Idle(Some(pause.saturating_sub(at.elapsed())));
        }
        timers.failure = None;
        let start = Instant::now();
        match self.scheduler.step(task) {
            Ok(true) => Turn::Worked,
            Ok(false) => self.idle(task, timers),
            Err(_) => {
                // Work that keeps failing takes only a small part of the time.
                let pause = (4 * start.elapsed()).clamp(RETRY, MAX_RETRY);
                let was_interrupted = self.health.is_interrupted();
                timers.failure = Some(Failure { at: Instant::now(), pause, was_interrupted });
                Turn::Idle(Some(pause))
            }
        }
    }

    /// Waits for a demand, and runs a witness round. Rounds go on after the disk has failed, since
    /// reads do.
    fn run_round(&self) -> Turn {
        if !self.publisher.wait_for_demand() {
            return Turn::Ended;
        }
        // The waiters hear of a failure.
        let _ = self.publisher.run_round();
        Turn::Worked
    }

    /// Does the work of `task` that only time brings.
    fn idle(&self, task: Task, timers: &mut Timers) -> Turn {
        let is_short_of_space = self.health.is_out_of_space();
        let period = match task {
            Task::Compact if self.hints.in_write_burst() => QUIET,
            Task::Tidy if is_short_of_space => RETRY,
            Task::Tidy if self.config.is_remote => QUIET,
            _ => return Turn::Idle(None),
        };
        if timers.probed_at.elapsed() < period {
            return Turn::Idle(Some(period.saturating_sub(timers.probed_at.elapsed())));
        }
        match task {
            Task::Compact => self.end_burst_if_quiet(timers),
            _ if is_short_of_space => self.scheduler.seek_room_if_out(),
            // On remote storage, what is not synced is only in this process.
            _ => self.syncer.request_sync_if_behind(),
        }
        timers.probed_at = Instant::now();
        Turn::Worked
    }

    fn end_burst_if_quiet(&self, timers: &mut Timers) {
        let total = self.log.bytes_written();
        let logged = total - std::mem::replace(&mut timers.logged, total);
        if logged < self.config.memtable_size as u64 / MEMTABLE_PER_QUIET {
            self.hints.end_write_burst();
            self.tree.release_spare_memory();
        }
    }
}
