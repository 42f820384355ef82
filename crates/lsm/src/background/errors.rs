//! Background work that has failed, and has left nothing behind. It is tried again.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Task;
use crate::durability::Publisher;
use crate::health::Health;
use crate::signal::Signal;
use crate::{Error, ErrorKind, Result};

/// The last error of each task that is failing.
pub(super) struct BackgroundErrors {
    by_task: Mutex<Vec<(Task, Error)>>,
    publisher: Arc<Publisher>,
    health: Arc<Health>,
    signal: Arc<Signal>,
}

impl BackgroundErrors {
    pub(super) fn new(publisher: Arc<Publisher>, health: Arc<Health>, signal: Arc<Signal>) -> Self {
        Self { by_task: Mutex::default(), publisher, health, signal }
    }

    /// Notes how a step of `task` has ended, and hands that back. A failure of the host is kept
    /// until a step succeeds, and any other failure halts the store.
    pub(super) fn note<T>(&self, task: Task, outcome: Result<T>) -> Result<T> {
        let cause = match &outcome {
            Ok(_) => None,
            Err(cause) if matches!(cause.kind(), ErrorKind::Io | ErrorKind::OutOfSpace) => {
                Some(cause)
            }
            Err(cause) => return Err(self.health.halt(&self.publisher.explain(cause))),
        };
        let mut errors = self.by_task.lock();
        let is_first = errors.iter().all(|(failed, _)| *failed != task);
        errors.retain(|(failed, _)| *failed != task);
        errors.extend(cause.map(|cause| (task, cause.clone())));
        if let Some(cause) = cause.filter(|_| is_first && self.health.check_not_failed().is_ok()) {
            tracing::warn!(%cause, ?task, "background work has failed, and will be tried again");
            self.signal.notify();
        }
        outcome
    }

    /// Why the last flush or merge failed, if it did. Only those can hold writers up.
    pub(super) fn blocking_writers(&self) -> Option<Error> {
        let errors = self.by_task.lock();
        errors.iter().find(|(task, _)| *task != Task::Tidy).map(|(_, cause)| cause.clone())
    }
}
