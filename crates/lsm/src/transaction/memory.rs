//! The memory that a transaction takes.
//!
//! Each call on a transaction is checked against the transaction's own limit as it runs, and
//! against the room that others have left only afterwards. So a call that can never fit fails with
//! `LimitExceeded`, and is not told to try later.

use std::sync::Arc;

use crate::memory::{Charge, Pool};
use crate::{Error, ErrorKind, Result};

/// The part of the pool, in percent, that transactions may take.
const SHARE: usize = 50;
/// Memory is taken from the pool in steps of this size. The first is taken when the transaction
/// begins.
const STEP: usize = 4 << 10;

pub(super) struct Memory {
    /// The transaction's charge to the pool. It is absent if the caller accounts for that memory
    /// itself.
    charge: Option<Charge>,
    used: usize,
    limit: usize,
}

impl Memory {
    pub(super) fn new(pool: &Arc<Pool>, outside_budget: bool) -> Result<Self> {
        let first_step = || pool.try_charge(STEP, SHARE).ok_or_else(too_many);
        let charge = (!outside_budget).then(first_step).transpose()?;
        Ok(Self { charge, used: 0, limit: pool.share(SHARE) })
    }

    pub(super) fn lift_limit(&mut self) {
        self.limit = usize::MAX;
    }

    pub(super) fn used(&self) -> usize {
        rounded(self.used)
    }

    pub(super) fn take(&mut self, bytes: usize) -> Result<()> {
        if rounded(self.used + bytes) > self.limit {
            let message = format!(
                "the transaction is too large: its writes, reads and locks may take {} bytes \
                 within this memory budget",
                self.limit
            );
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        self.used += bytes;
        Ok(())
    }

    pub(super) fn give_back(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes);
    }

    /// Charges the pool for what the last step has left in memory.
    pub(super) fn update_charge(&mut self) -> Result<()> {
        let used = self.used();
        let fits = self.charge.as_mut().is_none_or(|charge| charge.try_resize(used, SHARE));
        fits.then_some(()).ok_or_else(too_many)
    }

    /// The charge of a prepared transaction, which keeps only its locks in memory.
    pub(super) fn keep(self, pool: &Arc<Pool>, locks: usize) -> Result<Charge> {
        let Some(mut charge) = self.charge else { return Ok(pool.charge(rounded(locks))) };
        charge.try_resize(rounded(locks), SHARE).then_some(charge).ok_or_else(too_many)
    }
}

pub(super) fn rounded(bytes: usize) -> usize {
    bytes.next_multiple_of(STEP).max(STEP)
}

fn too_many() -> Error {
    let message = "open transactions and scans fill their share of the memory budget; try later";
    Error::new(ErrorKind::OutOfMemory, message)
}
