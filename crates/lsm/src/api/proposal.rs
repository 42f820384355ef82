//! What is settled before a command goes into a replicated log, because a
//! [`Committer`](super::Committer) ignores it afterwards. No part of the stable API.

use std::time::Duration;

use super::{Batch, Db};
use crate::batch::MAX_BATCH_LEN;
use crate::write::max_operations;
use crate::{Result, transaction};

/// The locks of a command that is on its way to being applied. Dropping this releases them.
#[doc(hidden)]
pub struct Locks {
    pub(super) _held: transaction::Locks,
}

impl Db {
    /// Locks the keys and ranges that `batch` writes, against transactions and drops of keyspaces
    /// but not against other such writes. The default `timeout` is the store's.
    ///
    /// # Errors
    ///
    /// `LockTimeout`, what is wrong with `batch`, or one of the [read errors](crate#read-errors).
    #[doc(hidden)]
    pub fn lock_write(&self, batch: &Batch, timeout: Option<Duration>) -> Result<Locks> {
        Ok(Locks { _held: self.engine().transactions().lock_proposed_write(&batch.0, timeout)? })
    }

    /// Locks all of the keyspace `name` against everyone, so that it can be dropped.
    ///
    /// # Errors
    ///
    /// `LockTimeout`, `InvalidInput` for the default keyspace, or an error of
    /// [`keyspace`](Self::keyspace).
    #[doc(hidden)]
    pub fn lock_drop(&self, name: &str, timeout: Option<Duration>) -> Result<Locks> {
        let keyspace = self.catalog.get_to_drop(name)?;
        let transactions = self.engine().transactions();
        Ok(Locks { _held: transactions.lock_proposed_drop(keyspace.state(), timeout)? })
    }
}

/// The most operations that [`Db::write`] takes in one batch, in a store with `memory_budget`.
#[doc(hidden)]
pub fn most_operations(memory_budget: usize) -> usize {
    max_operations(memory_budget).min(MAX_BATCH_LEN)
}
