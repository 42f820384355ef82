//! What keeps a store from writing.
//!
//! - Tampered, halted or fenced, and closed last until it is reopened.
//! - Interrupted means that a log or the MANIFEST has failed for lack of space, or in an outage of
//!   remote storage. The store leaves that by itself, onto new files.
//! - A setback is background work that has failed and left nothing behind. It is tried again.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Engine, Task};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Health {
    tampered: OnceLock<Error>,
    halted: OnceLock<Error>,
    closed: AtomicBool,
    interruption: Mutex<Option<Error>>,
    /// Changes only under the lock of `interruption`.
    is_interrupted: AtomicBool,
    setbacks: Mutex<Vec<(Task, Error)>>,
}

impl Engine {
    #[inline]
    pub(crate) fn check_readable(&self) -> Result<()> {
        if self.is_closed() {
            return Err(Error::closed());
        }
        self.health.tampered.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if new data would be refused.
    pub(crate) fn check_healthy(&self) -> Result<()> {
        self.check_readable()?;
        self.failure().or_else(|| self.interruption()).map_or(Ok(()), Err)?;
        if self.is_out_of_space() {
            return Err(Error::out_of_space());
        }
        self.setback().filter(|_| !self.view.load().can_rotate()).map_or(Ok(()), Err)
    }

    /// Fails if this open store will never write again.
    pub(crate) fn check_not_halted(&self) -> Result<()> {
        self.check_readable()?;
        self.failure().map_or(Ok(()), Err)?;
        if self.config.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the store was opened read-only"));
        }
        Ok(())
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_not_halted()?;
        self.interruption().map_or(Ok(()), Err)
    }

    /// Why nothing more may be written, if that is so.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.health.tampered.get().or(self.health.halted.get()).cloned()
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.health.is_interrupted.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn interruption(&self) -> Option<Error> {
        self.is_interrupted().then(|| self.health.interruption.lock().clone()).flatten()
    }

    /// Runs a read, and makes any tampering that it finds stick.
    #[inline]
    pub(crate) fn read<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_readable()?;
        match read() {
            // A close takes tables from under a reader, which is neither an answer nor an attack.
            _ if self.is_closed() => Err(Error::closed()),
            Err(error) if error.kind() == ErrorKind::Tampered => Err(self.halt(&error)),
            result => result,
        }
    }

    /// Whether `cause` is a lack of space or an outage, which the store can come back from.
    pub(crate) fn can_pass(&self, cause: &Error) -> bool {
        cause.is_out_of_space()
            || (self.config.is_remote && cause.io_kind() == Some(io::ErrorKind::TimedOut))
    }

    /// Stops all writing because a log or the MANIFEST has failed, and hands `cause` back.
    #[cold]
    pub(crate) fn interrupt(&self, cause: &Error) -> Error {
        if !self.can_pass(cause) {
            return self.halt(cause);
        }
        let refusal = if cause.is_out_of_space() {
            self.run_out_of_space(cause);
            cause.clone().naming_lack_of_space()
        } else {
            cause.leading_to(ErrorKind::WritesHalted, "writes are halted until the storage is back")
        };
        if self.set_interruption(Some(refusal)).is_none() {
            tracing::warn!(%cause, "the store writes nothing more until it has new files");
        }
        cause.clone()
    }

    /// Returns the one before.
    pub(crate) fn set_interruption(&self, refusal: Option<Error>) -> Option<Error> {
        let mut interruption = self.health.interruption.lock();
        self.health.is_interrupted.store(refusal.is_some(), Ordering::Release);
        if interruption.is_some() != refusal.is_some() {
            self.signal.notify();
        }
        std::mem::replace(&mut interruption, refusal)
    }

    /// Stops all writing for good because of `cause`, and hands that back.
    #[cold]
    pub(crate) fn halt(&self, cause: &Error) -> Error {
        let cause = &cause.unless_superseded(|| self.confirm().wait());
        let first = match cause.kind() {
            ErrorKind::Closed | ErrorKind::WritesHalted => false,
            ErrorKind::Fenced => self.health.halted.set(cause.clone()).is_ok(),
            ErrorKind::Tampered => self.health.tampered.set(cause.clone()).is_ok(),
            _ => {
                let what = "writes are halted until the store is reopened";
                self.health.halted.set(cause.leading_to(ErrorKind::WritesHalted, what)).is_ok()
            }
        };
        if first {
            tracing::error!(%cause, "the store has stopped writing");
            self.signal.notify();
        }
        cause.clone()
    }

    /// Notes how a piece of `task` has ended. A failure of the host is a setback, and any other
    /// halts the store.
    pub(crate) fn note_outcome<T>(&self, task: Task, outcome: Result<T>) -> Result<T> {
        let cause = match &outcome {
            Ok(_) => None,
            Err(cause) if matches!(cause.kind(), ErrorKind::Io | ErrorKind::OutOfSpace) => {
                Some(cause)
            }
            Err(cause) => return Err(self.halt(cause)),
        };
        let mut setbacks = self.health.setbacks.lock();
        let is_first = setbacks.iter().all(|(failed, _)| *failed != task);
        setbacks.retain(|(failed, _)| *failed != task);
        setbacks.extend(cause.map(|cause| (task, cause.clone())));
        if let Some(cause) = cause.filter(|_| is_first && self.failure().is_none()) {
            tracing::warn!(%cause, ?task, "background work has failed, and will be tried again");
            self.signal.notify();
        }
        outcome
    }

    /// Why the last flush or merge failed, if it did.
    pub(super) fn setback(&self) -> Option<Error> {
        let setbacks = self.health.setbacks.lock();
        setbacks.iter().find(|(task, _)| *task != Task::Tidy).map(|(_, cause)| cause.clone())
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.health.closed.load(Ordering::Acquire)
    }

    /// Refuses new operations, and wakes those that wait.
    pub(crate) fn begin_close(&self) {
        self.health.closed.store(true, Ordering::Release);
        self.signal.notify();
        self.rounds.iter().for_each(|rounds| rounds.interrupt());
    }
}
