//! The conditions that keep a store from writing, or from reading.
//!
//! - A store that is *tampered with*, *halted*, *fenced* or *closed* stays so until it is reopened.
//! - A store is *interrupted* when a log or the MANIFEST has failed for lack of space, or in an
//!   outage of remote storage. It ends that by itself, by moving onto new files.
//! - A store that is *out of space* refuses new data, and still takes deletes.

mod panic_guard;
mod shortage;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::shortage::Shortage;
use crate::config::Config;
use crate::signal::Signal;
use crate::{Error, ErrorKind, Result};

/// Records what has gone wrong with an open store. Every other part asks it before it acts.
pub(crate) struct Health {
    tampered: OnceLock<Error>,
    halted: OnceLock<Error>,
    closed: AtomicBool,
    /// While the store is interrupted, this is the error that writers get.
    interruption: Mutex<Option<Error>>,
    /// This lets writers check for an interruption without a lock. It changes only under the lock
    /// of `interruption`.
    is_interrupted: AtomicBool,
    shortage: Shortage,
    is_read_only: bool,
    is_remote: bool,
    signal: Arc<Signal>,
}

impl Health {
    pub(crate) fn new(config: &Config, signal: Arc<Signal>) -> Self {
        Self {
            tampered: OnceLock::new(),
            halted: OnceLock::new(),
            closed: AtomicBool::new(false),
            interruption: Mutex::new(None),
            is_interrupted: AtomicBool::new(false),
            shortage: Shortage::new(Arc::clone(&signal)),
            is_read_only: config.read_only,
            is_remote: config.is_remote,
            signal,
        }
    }

    /// Fails if the store is closed, or has found tampering.
    #[inline]
    pub(crate) fn check_readable(&self) -> Result<()> {
        if self.is_closed() {
            return Err(Error::closed());
        }
        self.tampered.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if the store has found tampering, is halted or is fenced. A close does not count,
    /// because it still has a MANIFEST to write.
    #[inline]
    pub(crate) fn check_not_failed(&self) -> Result<()> {
        self.tampered.get().or(self.halted.get()).cloned().map_or(Ok(()), Err)
    }

    /// Fails if this open store will never write again.
    #[inline]
    pub(crate) fn check_not_halted(&self) -> Result<()> {
        self.check_readable()?;
        self.check_not_failed()?;
        if self.is_read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the store was opened read-only"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_not_interrupted(&self) -> Result<()> {
        self.interruption().map_or(Ok(()), Err)
    }

    /// Fails if the store cannot write to its files now.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_not_halted()?;
        self.check_not_interrupted()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Acquire)
    }

    /// The error that writers get, if the store is interrupted.
    #[inline]
    pub(crate) fn interruption(&self) -> Option<Error> {
        self.is_interrupted().then(|| self.interruption.lock().clone()).flatten()
    }

    /// Whether new data is refused.
    #[inline]
    pub(crate) fn is_out_of_space(&self) -> bool {
        self.shortage.is_on()
    }

    pub(crate) fn shortage(&self) -> &Shortage {
        &self.shortage
    }

    /// Stops all writing because a log or the MANIFEST has failed, and hands `cause` back. Unless
    /// the cause is one that can pass, the store is halted.
    #[cold]
    pub(crate) fn interrupt(&self, cause: &Error) -> Error {
        let is_outage = self.is_remote && cause.io_kind() == Some(io::ErrorKind::TimedOut);
        let refusal = if cause.is_out_of_space() {
            self.shortage.begin(cause);
            cause.clone().naming_lack_of_space()
        } else if is_outage {
            cause.leading_to(ErrorKind::WritesHalted, "writes are halted until the storage is back")
        } else {
            return self.halt(cause);
        };
        if self.replace_interruption(Some(refusal)).is_none() {
            tracing::warn!(%cause, "the store writes nothing more until it has new files");
        }
        cause.clone()
    }

    pub(crate) fn end_interruption(&self) {
        self.replace_interruption(None);
    }

    fn replace_interruption(&self, refusal: Option<Error>) -> Option<Error> {
        let mut interruption = self.interruption.lock();
        self.is_interrupted.store(refusal.is_some(), Ordering::Release);
        if interruption.is_some() != refusal.is_some() {
            self.signal.notify();
        }
        std::mem::replace(&mut interruption, refusal)
    }

    /// Stops all writing for good because of `cause`, and hands that back.
    ///
    /// An error from reading a file goes through `Publisher::explain` first, because a file that a
    /// later owner has removed is no sign of tampering.
    #[cold]
    pub(crate) fn halt(&self, cause: &Error) -> Error {
        let is_first = match cause.kind() {
            ErrorKind::Closed | ErrorKind::WritesHalted => false,
            ErrorKind::Fenced => self.halted.set(cause.clone()).is_ok(),
            ErrorKind::Tampered => self.tampered.set(cause.clone()).is_ok(),
            _ => {
                let what = "writes are halted until the store is reopened";
                self.halted.set(cause.leading_to(ErrorKind::WritesHalted, what)).is_ok()
            }
        };
        if is_first {
            tracing::error!(%cause, "the store has stopped writing");
            self.signal.notify();
        }
        cause.clone()
    }

    /// Refuses new operations, and wakes those that wait.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::Release);
        self.signal.notify();
    }
}
