//! The background threads. Each takes steps of one task, and sleeps while there are none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Engine;
use crate::background::Task;
use crate::{Error, ErrorKind, Result};

/// A store in which nothing has changed for this long is quiet.
const QUIET: Duration = Duration::from_secs(1);
/// A burst of writes is over once less than a MemTable divided by this is logged in that time.
const MEMTABLE_PER_QUIET: u64 = 16;
/// The least and the most time before work that has failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(10);

/// When a thread last looked whether a burst has ended, or whether a full disk has room.
#[derive(Clone, Copy)]
struct Probe {
    at: Instant,
    /// The bytes that had been logged by then.
    logged: u64,
}

impl Engine {
    /// Starts a thread for each task, and adds it to `threads`. They end when the store closes.
    pub(crate) fn start(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        if self.config.manual || self.config.read_only {
            return Ok(());
        }
        let witness = self.publisher.is_active().then_some(Task::Witness);
        for task in [Task::Flush, Task::Compact, Task::Tidy].into_iter().chain(witness) {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("lsm-{task:?}").to_lowercase());
            let thread = thread.spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| engine.work(task))).is_err() {
                    engine.health.halt(&Error::new(ErrorKind::Io, "a background thread panicked"));
                    engine.publisher.end();
                }
            });
            // The store is halted so that its close does not wait for a thread that never ran.
            let fail = |cause| self.health.halt(&Error::io("start", "a thread", cause));
            threads.push(thread.map_err(fail)?);
        }
        self.publisher.note_thread();
        Ok(())
    }

    fn work(&self, task: Task) {
        if task == Task::Witness {
            return self.run_rounds();
        }
        let mut probe = Probe { at: Instant::now(), logged: 0 };
        while self.health.check_not_halted().is_ok() {
            let ticket = self.signal.ticket();
            let start = Instant::now();
            match self.scheduler.step(task) {
                Ok(true) => {}
                Ok(false) => self.idle(task, ticket, &mut probe),
                // Work that keeps failing takes only a small part of the time.
                Err(_) => self.back_off((4 * start.elapsed()).clamp(RETRY, MAX_RETRY)),
            }
        }
    }

    /// Runs witness rounds. They go on after the disk has failed, since reads do.
    fn run_rounds(&self) {
        while self.publisher.wait_for_demand() {
            // The waiters hear of a failure.
            let _ = self.publisher.run_round();
        }
    }

    /// Sleeps until something has changed since `ticket`, or until `task` has work that only time
    /// brings.
    fn idle(&self, task: Task, ticket: u64, probe: &mut Probe) {
        match task {
            Task::Compact if self.hints.in_write_burst() => {
                self.signal.wait_for(ticket, QUIET.saturating_sub(probe.at.elapsed()));
                if probe.at.elapsed() >= QUIET {
                    let now = Probe { at: Instant::now(), logged: self.log.bytes_written() };
                    let logged = now.logged - std::mem::replace(probe, now).logged;
                    if logged < self.config.memtable_size as u64 / MEMTABLE_PER_QUIET {
                        self.hints.end_write_burst();
                        self.tree.release_spare_memory();
                    }
                }
            }
            Task::Tidy if self.health.is_out_of_space() => {
                self.signal.wait_for(ticket, RETRY.saturating_sub(probe.at.elapsed()));
                if probe.at.elapsed() >= RETRY {
                    self.scheduler.seek_room_if_out();
                    probe.at = Instant::now();
                }
            }
            // On remote storage, what is not synced is only in this process.
            Task::Tidy if self.config.is_remote => {
                if !self.signal.wait_for(ticket, QUIET) {
                    self.syncer.request_sync_if_behind();
                }
            }
            _ => self.signal.wait(ticket),
        }
    }

    /// Sleeps for `time`, or until the store closes or an interruption ends.
    fn back_off(&self, time: Duration) {
        let start = Instant::now();
        let mut ticket = self.signal.ticket();
        let was_interrupted = self.health.is_interrupted();
        while !self.health.is_closed()
            && (self.health.is_interrupted() || !was_interrupted)
            && start.elapsed() < time
        {
            self.signal.wait_for(ticket, time.saturating_sub(start.elapsed()));
            ticket = self.signal.ticket();
        }
    }
}
