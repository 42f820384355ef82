//! A transaction's state, as its handle, its keyspaces and its iterators share it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{State, TransactionManager, TransactionOptions};
use crate::{Error, Result};

/// The open transaction, or why it has ended.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Result<State, Option<Error>>>>);

impl Shared {
    pub(crate) fn begin(
        manager: &Arc<TransactionManager>,
        options: TransactionOptions,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Ok(State::begin(manager, options)?)))))
    }

    /// The bytes that the transaction holds.
    pub(crate) fn memory(&self) -> usize {
        self.0.lock().as_ref().map_or(0, |state| state.memory.used())
    }

    /// Lets the commit use the reserve of a store that is out of space, as deletes do.
    pub(crate) fn use_reserve(&self) {
        self.0.lock().iter_mut().for_each(|state| state.uses_reserve = true);
    }

    pub(crate) fn defer(&self) {
        self.0.lock().iter_mut().for_each(|state| state.is_deferred = true);
    }

    /// Discards the writes and releases the locks, unless the transaction has ended.
    pub(crate) fn roll_back(&self) {
        let mut state = self.0.lock();
        if state.is_ok() {
            *state = Err(None);
        }
    }

    /// Runs a step, whose failure ends the transaction.
    pub(crate) fn with<T>(&self, step: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        let open = state.as_mut().map_err(|why| ended(why))?;
        let output = step(open).and_then(|output| open.memory.update_charge().map(|()| output));
        output.inspect_err(|error| *state = Err(Some(error.clone())))
    }

    /// Runs the last step.
    pub(crate) fn end<T>(&self, step: impl FnOnce(State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        let output = std::mem::replace(&mut *state, Err(None)).map_err(|why| ended(&why));
        output.and_then(step).inspect_err(|error| *state = Err(Some(error.clone())))
    }

    /// The error that has ended the transaction, if one has.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.0.lock().as_ref().err()?.clone()
    }
}

fn ended(why: &Option<Error>) -> Error {
    why.clone().unwrap_or_else(|| Error::invalid("the transaction has ended"))
}
