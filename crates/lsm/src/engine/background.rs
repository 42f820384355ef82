//! Background work. Each task has a thread, or else is stepped by whoever needs it done.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Engine, Signal};
use crate::storage::FileName;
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
}

/// A store that has done no background work for this long is no longer flooded with writes.
const QUIET: Duration = Duration::from_secs(1);
const TASKS: [Task; 3] = [Task::Flush, Task::Compact, Task::Tidy];

/// Files that the synced MANIFEST no longer names, and no reader still uses.
pub(crate) struct Trash {
    names: Mutex<Vec<FileName>>,
    signal: Arc<Signal>,
    emptying: Mutex<()>,
}

impl Trash {
    pub(super) fn new(signal: Arc<Signal>) -> Self {
        Self { names: Mutex::default(), signal, emptying: Mutex::default() }
    }

    pub(crate) fn add(&self, name: FileName) {
        self.names.lock().push(name);
        self.signal.notify();
    }
}

impl Engine {
    /// Starts a thread for each task, and adds it to `threads`. They end when the store closes.
    pub(crate) fn start(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        if self.config.manual || self.config.read_only {
            return Ok(());
        }
        for task in TASKS {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("lsm-{task:?}").to_lowercase());
            let thread = thread.spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| engine.work(task))).is_err() {
                    engine.halt(&Error::new(ErrorKind::Io, "a background thread panicked"));
                }
            });
            threads.push(thread.map_err(|cause| Error::io("start", "a thread", &cause))?);
        }
        Ok(())
    }

    fn work(&self, task: Task) {
        loop {
            let ticket = self.signal.ticket();
            match self.step(task) {
                Ok(true) => {}
                Ok(false) if task == Task::Compact && self.flood.load(Relaxed) => {
                    if !self.signal.wait_for(ticket, QUIET) {
                        self.flood.store(false, Relaxed);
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
            if !(self.step(Task::Compact)? || self.step(Task::Tidy)? || self.step(Task::Flush)?) {
                return Ok(());
            }
        }
    }

    pub(crate) fn sync_in_background(&self, name: FileName, syncer: Arc<hashchain::Syncer>) {
        *self.log_to_sync.lock() = Some((name, syncer));
        self.signal.notify();
    }

    pub(crate) fn forget_background_sync(&self) {
        *self.log_to_sync.lock() = None;
    }

    fn tidy(&self) -> Result<bool> {
        let trash = &self.tables.trash;
        let _turn = trash.emptying.lock();
        let (log, name) = (self.log_to_sync.lock().take(), trash.names.lock().pop());
        if let Some((name, syncer)) = &log {
            syncer.sync().map_err(|cause| Error::in_log(name, cause))?;
        }
        name.into_iter().for_each(|name| self.tables.directory.discard(name));
        Ok(log.is_some() || name.is_some())
    }
}
