//! Beginning a transaction, and running one again until it commits.

use std::time::Duration;

use super::{Batch, Db, Keyspace, Transaction};
use crate::batch::Appendix;
use crate::transaction::State;
use crate::{Committed, Durability, Error, ErrorKind, Position, Result, TransactionOptions};

const MAX_ATTEMPTS: u32 = 100;
/// After this many conflicts a transaction locks all that it reads, so that it cannot starve.
const LOCK_AFTER: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const MAX_DOUBLINGS: u32 = 10;

/// The outcome of a [`compare_and_swap`](Keyspace::compare_and_swap).
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the swap may have been refused"]
pub enum Swap {
    /// The key had the expected value, and has the new one.
    Done(Position),
    /// The key has this value, and was left as it is.
    Refused(Option<Vec<u8>>),
}

impl Db {
    /// Begins a transaction. [`transact`](Self::transact) also runs it again after a conflict.
    ///
    /// # Errors
    ///
    /// `OutOfMemory` if open transactions and scans fill their share of the memory budget, or
    /// another of the [read errors](crate#read-errors).
    pub fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        Transaction::begin(self, options)
    }

    /// Runs `work` in an optimistic transaction, and commits it. After a conflict `work` runs
    /// again, so it should have no other effects. If it fails, nothing is written.
    ///
    /// ```
    /// # fn main() -> lsm::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = lsm::Db::create(&dir, &lsm::RootKey::from_bytes([7; 32]), Default::default())?;
    /// db.transact(|tx| {
    ///     let visits = tx.get("visits")?.unwrap_or_default();
    ///     tx.put("visits", [&visits[..], b"|"].concat())
    /// })?;
    /// assert_eq!(db.get("visits")?, Some(b"|".to_vec()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The error of `work`, or one of [`begin`](Self::begin) or [`Transaction::commit`]. `Conflict`
    /// is returned only after 100 attempts.
    pub fn transact<T>(&self, work: impl FnMut(&Transaction) -> Result<T>) -> Result<T> {
        self.transact_with(TransactionOptions::default(), work)
    }

    /// Like [`transact`](Self::transact), with options, and with an error type of the caller's.
    ///
    /// # Errors
    ///
    /// The error of `work`, or one of [`begin`](Self::begin) or [`Transaction::commit`]. `Conflict`
    /// is returned only after [`max_attempts`](TransactionOptions::max_attempts).
    pub fn transact_with<T, E: From<Error>>(
        &self,
        options: TransactionOptions,
        mut work: impl FnMut(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        retry(self, options, |tx| {
            let output = work(tx)?;
            tx.shared.end(State::commit)?;
            Ok(output)
        })
    }

    /// Writes `batch` in a transaction that ends in [`Transaction::commit_once`].
    ///
    /// # Errors
    ///
    /// The errors of [`Transaction::write`] and of [`Transaction::commit_once`]. `Conflict` is
    /// returned only after 100 attempts.
    pub fn write_once(
        &self,
        batch: &Batch,
        durability: Durability,
        id: impl AsRef<[u8]>,
    ) -> Result<Committed> {
        write_once(self, TransactionOptions::of_one_call(durability), batch, id.as_ref(), None)
    }

    /// Says whether a commit with this `id` has been applied. If not, none ever will be.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `id` is empty or longer than 512 bytes, or one of the
    /// [write errors](crate#write-errors).
    pub fn resolve_request(&self, id: impl AsRef<[u8]>, durability: Durability) -> Result<bool> {
        resolve_request(self, TransactionOptions::of_one_call(durability), id.as_ref())
    }
}

impl Keyspace {
    /// Sets `key` to `new` if its value is `expected`. In both, `None` stands for an absent key.
    /// A refusal is made as durable as the write would have been.
    ///
    /// # Errors
    ///
    /// One of the [write errors](crate#write-errors). A key that has another value is not an error,
    /// but [`Swap::Refused`].
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
        durability: Durability,
    ) -> Result<Swap> {
        let options = TransactionOptions::of_one_call(durability);
        compare_and_swap(self, options, key.as_ref(), (expected, new), None)
    }
}

pub(super) fn write_once(
    db: &Db,
    options: TransactionOptions,
    batch: &Batch,
    id: &[u8],
    appendix: Option<Appendix>,
) -> Result<Committed> {
    retry(db, options, |tx| {
        tx.write(batch)?;
        commit(tx, Some(id), appendix.clone())
    })
}

/// Writes `batch`, unless one of `new_keys` exists. That is no obstacle to the repeat of a request.
pub(super) fn write_if_absent(
    db: &Db,
    options: TransactionOptions,
    (batch, new_keys): (&Batch, &[(Keyspace, Vec<u8>)]),
    id: Option<&[u8]>,
    appendix: Option<Appendix>,
) -> Result<Result<Committed, usize>> {
    retry(db, options, |tx| {
        for (at, (keyspace, key)) in new_keys.iter().enumerate() {
            if tx.keyspace(keyspace).get(key)?.is_some() {
                return Ok(tx.shared.end(|state| state.find_repeat(id))?.ok_or(at));
            }
        }
        tx.write(batch)?;
        commit(tx, id, appendix.clone()).map(Ok)
    })
}

/// Commits `tx`, at most once if there is an `id`.
pub(super) fn commit(
    tx: &Transaction,
    id: Option<&[u8]>,
    appendix: Option<Appendix>,
) -> Result<Committed> {
    tx.shared.end(|mut state| {
        state.appendix = appendix;
        match id {
            Some(id) => state.commit_once(id),
            None => state.commit().map(|position| Committed { position, is_repeat: false }),
        }
    })
}

pub(super) fn resolve_request(db: &Db, options: TransactionOptions, id: &[u8]) -> Result<bool> {
    retry(db, options, |tx| tx.shared.end(|state| state.resolve_request(id)))
}

pub(super) fn compare_and_swap(
    keyspace: &Keyspace,
    options: TransactionOptions,
    key: &[u8],
    (expected, new): (Option<&[u8]>, Option<&[u8]>),
    appendix: Option<Appendix>,
) -> Result<Swap> {
    retry(keyspace, options, |tx| {
        let current = tx.get(key)?;
        if current.as_deref() != expected {
            return tx.shared.end(State::commit).map(|_| Swap::Refused(current));
        }
        new.map_or_else(|| tx.delete(key), |value| tx.put(key, value))?;
        commit(tx, None, appendix.clone()).map(|committed| Swap::Done(committed.position))
    })
}

/// Runs `attempt`, which commits, until its transaction ends in something else than a conflict.
fn retry<T, E: From<Error>>(
    keyspace: &Keyspace,
    mut options: TransactionOptions,
    mut attempt: impl FnMut(&Transaction) -> Result<T, E>,
) -> Result<T, E> {
    let mut conflicts = 0;
    loop {
        let tx = Transaction::begin(keyspace, options)?;
        let output = attempt(&tx);
        conflicts += 1;
        if tx.shared.failure().is_none_or(|error| error.kind() != ErrorKind::Conflict)
            || conflicts >= options.max_attempts.unwrap_or(MAX_ATTEMPTS)
        {
            return output;
        }
        if conflicts == LOCK_AFTER {
            options = options.locking_all();
        }
        // The first retry is immediate, because the conflicting commit is already over. Later ones
        // back off for a random time.
        if conflicts > 1 {
            let longest = FIRST_PAUSE * (1 << conflicts.min(MAX_DOUBLINGS));
            std::thread::sleep(longest.mul_f32(fastrand::f32()));
        }
    }
}
