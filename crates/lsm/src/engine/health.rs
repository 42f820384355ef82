//! The states that a store never leaves until it is reopened: tampered, halted or fenced, and closed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Engine;
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Health {
    tampered: OnceLock<Error>,
    halted: OnceLock<Error>,
    closed: AtomicBool,
}

impl Engine {
    #[inline]
    pub(crate) fn check_readable(&self) -> Result<()> {
        if self.is_closed() {
            return Err(Error::closed());
        }
        self.health.tampered.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn check_healthy(&self) -> Result<()> {
        self.check_readable()?;
        self.failure().map_or(Ok(()), Err)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_healthy()?;
        if self.config.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the store was opened read-only"));
        }
        Ok(())
    }

    /// Why nothing more may be written, if that is so.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.health.tampered.get().or(self.health.halted.get()).cloned()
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

    /// Stops all writing because of `cause`, and hands that back.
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
