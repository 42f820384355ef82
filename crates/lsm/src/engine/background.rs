//! Background work. Each task has a thread, or else is stepped by whoever needs it done.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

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
    /// Syncs the log and grows the reserve ahead of need, removes obsolete files, and moves onto new
    /// files after a failure.
    Tidy,
    /// Runs a round with the witnesses.
    Witness,
}

/// A store that has done no background work for this long is no longer flooded with writes.
const QUIET: Duration = Duration::from_secs(1);
/// The least and the most time before work that has failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(10);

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
        self.rounds.iter().for_each(|rounds| rounds.has_thread.store(true, Release));
        Ok(())
    }

    fn work(&self, task: Task) {
        if task == Task::Witness {
            return self.run_rounds();
        }
        let mut last_look = Instant::now();
        while self.check_not_halted().is_ok() {
            let (ticket, start) = (self.signal.ticket(), Instant::now());
            match self.step(task) {
                Ok(true) => {}
                Ok(false) if task == Task::Compact && self.flood.load(Relaxed) => {
                    if !self.signal.wait_for(ticket, QUIET) {
                        self.flood.store(false, Relaxed);
                    }
                }
                Ok(false) if task == Task::Tidy && self.is_out_of_space() => {
                    self.signal.wait_for(ticket, RETRY.saturating_sub(last_look.elapsed()));
                    if last_look.elapsed() >= RETRY {
                        self.seek_room_if_out();
                        last_look = Instant::now();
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
                // Work that keeps failing takes only a small part of the time.
                Err(_) => self.rest((4 * start.elapsed()).clamp(RETRY, MAX_RETRY)),
            }
        }
    }

    /// Waits for `time`, or until the store closes or an interruption ends.
    fn rest(&self, time: Duration) {
        let (start, mut ticket) = (Instant::now(), self.signal.ticket());
        let was_interrupted = self.is_interrupted();
        while !self.is_closed()
            && (self.is_interrupted() || !was_interrupted)
            && start.elapsed() < time
        {
            self.signal.wait_for(ticket, time.saturating_sub(start.elapsed()));
            ticket = self.signal.ticket();
        }
    }

    /// Does one piece of `task`, and says whether there was any.
    pub(crate) fn step(&self, task: Task) -> Result<bool> {
        if task == Task::Tidy && self.is_interrupted() {
            return self.resume(&mut self.wal.lock()).map(|()| true);
        }
        self.check_writable()?;
        let outcome = match task {
            Task::Flush => {
                self.with_room(|| self.check_writable().and_then(|()| self.flush_oldest()))
            }
            Task::Compact => {
                let _turn = self.compacting.lock();
                self.merge_with_room(|| self.compact_what_is_due())
            }
            Task::Tidy => self.tidy(),
            Task::Witness => return self.round().map(|()| true),
        };
        self.note_outcome(task, outcome)
    }

    /// Waits for background work. Where that is failing, the caller does it, and hears why.
    pub(crate) fn wait_until(&self, done: impl Fn(&View) -> bool) -> Result<()> {
        loop {
            let ticket = self.signal.ticket();
            self.check_writable()?;
            if done(&self.view.load()) {
                return Ok(());
            }
            let lends = self.config.manual || self.setback().is_some();
            if !(lends && (self.step(Task::Flush)? || self.step_unless(&done)?)) {
                self.signal.wait(ticket);
            }
        }
    }

    /// Another thread may have flushed meanwhile, and a merge that fails is then no one's loss.
    fn step_unless(&self, done: impl Fn(&View) -> bool) -> Result<bool> {
        Ok(done(&self.view.load()) || self.step(Task::Compact)?)
    }

    /// Lends this thread to the background work until none is left.
    pub(crate) fn settle(&self) -> Result<()> {
        match self.try_to_settle() {
            // The MANIFEST has found the disk full, and the work goes on with new files.
            Err(_) if self.is_interrupted() => self.try_to_settle(),
            result => result,
        }
    }

    fn try_to_settle(&self) -> Result<()> {
        self.prepare_to_write()?;
        // Deletes free nothing while they are in memory.
        if self.is_out_of_space() {
            self.flush()?;
        }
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
                self.trim_reserve();
                self.seek_room_if_out();
                return Ok(());
            }
        }
    }

    /// If there is none, the store stays out of space, and says so to whoever asks.
    pub(crate) fn seek_room_if_out(&self) {
        if self.is_out_of_space()
            && let Some(wal) = &mut *self.wal.lock()
        {
            let _ = self.seek_room(wal, 0);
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
        syncer.sync().map_err(|cause| self.interrupt(&Error::in_log(name, cause)))?;
        self.synced.fetch_max(visible, Release);
        Ok(())
    }

    fn tidy(&self) -> Result<bool> {
        let wants_sync = self.wants_sync.swap(false, Relaxed);
        if wants_sync {
            self.sync_log()?;
        }
        let worked = self.tables.trash.remove_one(&self.tables.directory);
        Ok(worked || self.grow_reserve_ahead()? || wants_sync)
    }
}
