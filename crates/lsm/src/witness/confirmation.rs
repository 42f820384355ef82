//! Waiting for a round, from a thread or from a task.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};

use crate::Result;

/// The outcome of a witness round. [`wait`](Self::wait) for it, or `.await` it on any runtime.
#[must_use = "nothing is confirmed until this has succeeded"]
pub struct Confirmation(Arc<Outcome>);

/// The place where a round leaves its result for one [`Confirmation`].
#[derive(Default)]
pub(crate) struct Outcome {
    state: Mutex<(Option<Result<()>>, Option<Waker>)>,
    known: Condvar,
}

impl Outcome {
    pub(crate) fn set(&self, result: Result<()>) {
        let (_, waker) = std::mem::replace(&mut *self.state.lock(), (Some(result), None));
        self.known.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Confirmation {
    pub(crate) fn pending(outcome: Arc<Outcome>) -> Self {
        Self(outcome)
    }

    pub(crate) fn ready(result: Result<()>) -> Self {
        let outcome = Arc::<Outcome>::default();
        outcome.set(result);
        Self(outcome)
    }

    /// Blocks until the round has succeeded or failed.
    ///
    /// # Errors
    ///
    /// - `NoQuorum` if too few witnesses answer.
    /// - `Fenced` if another instance has taken the store over.
    /// - `InvalidInput` if the store has no witnesses, and `ReadOnly` if it was opened read-only.
    /// - `Closed` if the store has been closed, and `Tampered` if it has found tampering.
    /// - `Io` or `WritesHalted` if the log cannot be synced.
    pub fn wait(self) -> Result<()> {
        let mut state = self.0.state.lock();
        loop {
            match &state.0 {
                Some(result) => return result.clone(),
                None => self.0.known.wait(&mut state),
            }
        }
    }
}

impl Future for Confirmation {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let (result, waker) = &mut *self.0.state.lock();
        *waker = Some(context.waker().clone());
        result.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirmation").finish_non_exhaustive()
    }
}
