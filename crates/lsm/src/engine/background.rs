//! Background work. Each task has a thread, or else is stepped by whoever needs it done.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Engine;
use crate::version::View;
use crate::{Error, ErrorKind, Result};

/// A kind of background work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// Writes a full MemTable as a table.
    Flush,
    /// Merges tables.
    Compact,
    /// Syncs the log ahead of need, and removes obsolete files.
    Tidy,
    /// Runs a round with the witnesses.
    Witness,
}

/// A store that has done no background work for this long is no longer flooded with writes.
const QUIET: Duration = Duration::from_secs(1);

impl Engine {
    /// Starts a thread for each task, and adds it to `threads`. They end when the store closes.
    pub(crate) fn start(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        if self.config.manual || self.config.read_only {
            return Ok(());
        }
        let witness = self.rounds.as_ref().map(|_| Task::Witness);
        for task in [Task::Flush, Task::Compact, Task::Tidy].into_iter().chain(witness) {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("lsm-{task:?}").to_lowercase());
            let thread = thread.spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| engine.work(task))).is_err() {
                    engine.halt(&Error::new(ErrorKind::Io, "a background thread panicked"));
                    engine.rounds.iter().for_each(|rounds| rounds.end());
                }
            });
            threads.push(thread.map_err(|cause| Error::io("start", "a thread", &cause))?);
        }
        Ok(())
    }

    fn work(&self, task: Task) {
        if task == Task::Witness {
            return self.run_rounds();
        }
        loop {
            let ticket = self.signal.ticket();
            match self.step(task) {
                Ok(true) => {}
                Ok(false) if task == Task::Compact && self.flood.load(Relaxed) => {
                    if !self.signal.wait_for(ticket, QUIET) {
                        self.flood.store(false, Relaxed);
                    }
                }
                // There, what is not synced is only in this process.
                Ok(false) if task == Task::Tidy && self.config.is_remote => {
                    if !self.signal.wait_for(ticket, QUIET)
                        && self.synced.load(Acquire) < self.visible.load(Acquire)
                    {
                        self.wants_sync.store(true, Relaxed);
                    }
                }
                Ok(false) => self.signal.wait(ticket),
                Err(_) => return,
            }
        }
    }

    /// Does one piece of `task`, and says whether there was any. A failure halts all writing.
    pub(crate) fn step(&self, task: Task) -> Result<bool> {
        self.check_writable()?;
        match task {
            Task::Flush => self.flush_oldest(),
            Task::Compact => self.compact_what_is_due(),
            Task::Tidy => self.tidy(),
            Task::Witness => return self.round().map(|()| true),
        }
        .map_err(|cause| self.halt(&cause))
    }

    pub(crate) fn wait_until(&self, done: impl Fn(&View) -> bool) -> Result<()> {
        loop {
            let ticket = self.signal.ticket();
            self.check_writable()?;
            if done(&self.view.load()) {
                return Ok(());
            }
            if !(self.config.manual && (self.step(Task::Flush)? || self.step(Task::Compact)?)) {
                self.signal.wait(ticket);
            }
        }
    }

    /// Lends this thread to the background work until none is left.
    pub(crate) fn settle(&self) -> Result<()> {
        loop {
            while self.step(Task::Flush)? {}
            self.flood.store(false, Relaxed);
            if self.tables.trash.held() > 0 {
                // If the witnesses are away, the files stay until they are back.
                let _ = self.confirm().wait();
            }
            let generation = self.view.load().generation;
            let worked =
                self.step(Task::Compact)? || self.step(Task::Tidy)? || self.step(Task::Flush)?;
            // What another thread has finished meanwhile may have made more work due.
            if !worked && self.view.load().generation == generation {
                return Ok(());
            }
        }
    }

    pub(crate) fn sync_in_background(&self) {
        self.wants_sync.store(true, Relaxed);
        self.signal.notify();
    }

    /// Syncs all that is visible, without holding up writers that do not sync.
    pub(crate) fn sync_log(&self) -> Result<()> {
        // In this order: a log is synced before the next one takes its place.
        let visible = self.visible.load(Acquire);
        let (name, syncer) = self.open_log.lock().clone().ok_or_else(Error::closed)?;
        self.counters.log_syncs.fetch_add(1, Relaxed);
        syncer.sync().map_err(|cause| self.halt(&Error::in_log(name, cause)))?;
        self.synced.fetch_max(visible, Release);
        Ok(())
    }

    fn tidy(&self) -> Result<bool> {
        let wants_sync = self.wants_sync.swap(false, Relaxed);
        if wants_sync {
            self.sync_log()?;
        }
        Ok(self.tables.trash.remove_one(&self.tables.directory) || wants_sync)
    }
}
