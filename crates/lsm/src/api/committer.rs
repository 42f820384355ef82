//! The commits of a state machine that runs on top of the engine. No part of the stable API.
//!
//! A command that comes from a replicated log must have the same effect on every store. So a commit
//! with a log position ignores transactions' locks, and is held to no limit that follows from the
//! memory budget. It stores the position together with its writes, and its request ids age by
//! position. Without a position, each call here does what its public counterpart does, such as
//! [`Db::write`].

use super::transact::{commit, compare_and_swap, resolve_request, write_if_absent, write_once};
use super::{Batch, Db, Extent, Keyspace, Swap, Transaction};
use crate::batch::Appendix;
use crate::keyspace::{LOG_POSITION, decode_log_position};
use crate::transaction::{Written, locks_as_deletes};
use crate::{Committed, Durability, Error, Position, Result, TransactionOptions};

/// Gives what is to go along with a commit.
type Source<'a> = &'a (dyn Fn() -> Result<Option<Appendix>> + Sync);

/// Makes the commit of one command. A call that turns out to write nothing stores no position.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Committer<'a> {
    db: &'a Db,
    durability: Durability,
    log_position: Option<u64>,
    appendix: Source<'a>,
}

impl Db {
    /// A committer for the command at `log_position`, or for one that is in no log.
    #[doc(hidden)]
    pub fn committer(&self, durability: Durability, log_position: Option<u64>) -> Committer<'_> {
        Committer { db: self, durability, log_position, appendix: &|| Ok(None) }
    }

    /// The last position that a [`Committer`] has stored, or 0.
    #[doc(hidden)]
    pub fn log_position(&self) -> Result<u64> {
        self.catalog.system.get(LOG_POSITION)?.map_or(Ok(0), decode_log_position)
    }

    /// The keyspace without a name. It has the engine's own records, and under `audit/` a server's.
    #[doc(hidden)]
    pub fn system_keyspace(&self) -> Keyspace {
        self.catalog.system.clone()
    }
}

impl Transaction {
    /// Checks that all that was read still holds, and locks it and all that was written. The commit
    /// cannot conflict after that, so its writes may go into a replicated log.
    #[doc(hidden)]
    pub fn lock_all(&self) -> Result<()> {
        self.shared.with(|state| state.lock_all())
    }

    /// Moves the writes out, each with its keyspace's name, which is empty for the default one. The
    /// transaction may then only be dropped, or given to [`Committer::commit`] with these writes.
    #[doc(hidden)]
    pub fn take_writes(&self, take: impl FnMut(&str, Written)) -> Result<()> {
        self.shared.with(|state| state.take_writes(take))
    }

    /// Does [`lock_all`](Self::lock_all), and moves the writes into a record that also lists the
    /// locks. The transaction may then only be dropped, or given to [`Committer::prepare_if`].
    #[doc(hidden)]
    pub fn take_prepare_record(&self) -> Result<Vec<u8>> {
        self.shared.with(|state| state.take_prepare_record())
    }
}

#[allow(clippy::missing_errors_doc, reason = "they are those of the public calls")]
impl<'a> Committer<'a> {
    /// The same committer, whose commit takes along what `appendix` gives just before it. Preparing
    /// a transaction, rolling one back and resolving a request id take nothing along.
    #[must_use]
    pub fn with_appendix(self, appendix: Source<'a>) -> Self {
        Self { appendix, ..self }
    }

    /// The same committer, whose commit is synced, and stable if the store has witnesses. A command in
    /// a log is as durable already.
    #[must_use]
    pub fn most_durable(self) -> Self {
        let most = if self.db.is_witnessed() { Durability::Stable } else { Durability::Synced };
        if self.log_position.is_some() { self } else { Self { durability: most, ..self } }
    }

    /// The position of the command in its log, if it is in one.
    pub fn log_position(&self) -> Option<u64> {
        self.log_position
    }

    /// Begins a transaction within the command. It stores the position only if it ends in
    /// [`commit`](Self::commit), so its own commit can serve for a step before the last.
    pub fn begin(&self) -> Result<Transaction> {
        self.db.begin(self.options().without_log_position())
    }

    /// Commits `batch`. Even an empty one stores the position.
    pub fn write(&self, batch: Batch) -> Result<Position> {
        self.db.write(self.complete(batch)?, self.durability)
    }

    /// Commits `batch`, unless a commit with the same `request_id` has been applied.
    ///
    /// That is [`Db::write`] or [`Db::write_once`]. With a `transaction`, this is that one's
    /// commit, and `batch` holds only what [`take_writes`](Transaction::take_writes) has moved out
    /// of it. With a log position, the transaction must be one from [`begin`](Self::begin).
    pub fn commit(
        &self,
        batch: Batch,
        request_id: Option<&[u8]>,
        transaction: Option<Transaction>,
    ) -> Result<Committed> {
        let first = |position| Committed { position, is_repeat: false };
        let Some(transaction) = transaction else {
            return match request_id {
                Some(id) => write_once(self.db, self.options(), &batch, id, (self.appendix)()?),
                None => self.write(batch).map(first),
            };
        };
        transaction.shared.with(|state| {
            state.join_command(self.durability, self.log_position);
            state.return_writes(batch.0)
        })?;
        commit(&transaction, request_id, (self.appendix)()?)
    }

    /// Like [`commit`](Self::commit), if none of `new_keys` exists. Otherwise it writes nothing, and
    /// returns the index of one that does.
    pub fn commit_if_absent(
        &self,
        batch: &Batch,
        new_keys: &[(Keyspace, Vec<u8>)],
        request_id: Option<&[u8]>,
    ) -> Result<Result<Committed, usize>> {
        write_if_absent(self.db, self.options(), (batch, new_keys), request_id, (self.appendix)()?)
    }

    /// See [`Keyspace::compare_and_swap`].
    pub fn compare_and_swap(
        &self,
        keyspace: &Keyspace,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap> {
        compare_and_swap(keyspace, self.options(), key, (expected, new), (self.appendix)()?)
    }

    /// Whether a commit with this `id` has been applied, or has been resolved never to be. The
    /// command must be in a log.
    pub fn find_request(&self, id: &[u8]) -> Result<Option<bool>> {
        self.db.engine().transactions().find_request(self.log_position.unwrap_or(0), id)
    }

    /// Has `batch` record `id` as applied, even if it was resolved otherwise. The command must be
    /// in a log.
    pub fn add_request(&self, batch: &mut Batch, id: &[u8]) -> Result<()> {
        self.db.engine().transactions().add_request(
            &mut batch.0,
            self.log_position.unwrap_or(0),
            id,
        )
    }

    /// Fails if `batch` breaks a limit that is the same on every store.
    pub fn check(&self, batch: &Batch) -> Result<()> {
        batch.0.check(self.db.engine().tree().instance())
    }

    /// See [`Db::resolve_request`].
    pub fn resolve_request(&self, id: &[u8]) -> Result<bool> {
        resolve_request(self.db, self.options(), id)
    }

    /// Prepares the transaction that `record` was [taken](Transaction::take_prepare_record) from.
    /// It takes over the locks of that `transaction`. A command with a log position has none, and
    /// takes the locks that the record lists.
    ///
    /// First `check` must pass each of those locks.
    pub fn prepare_if<E: From<Error>>(
        &self,
        name: &str,
        record: &[u8],
        transaction: Option<Transaction>,
        check: impl Fn(Extent<'_>) -> Result<(), E>,
    ) -> Result<Position, E> {
        self.db.check_each_write(&locks_as_deletes(record)?, check)?;
        let has_locks = transaction.is_some();
        let begin = || self.db.begin(self.options().pessimistic(true));
        let prepared = transaction.map_or_else(begin, Ok)?.shared.end(|mut state| {
            state.join_command(self.durability, self.log_position);
            if !has_locks {
                state.lock_as_recorded(record)?;
            }
            state.write_prepare_record(name, record)
        });
        Ok(prepared?)
    }

    /// Commits a prepared transaction, if `check` passes each of its writes.
    pub fn commit_prepared_if<E: From<Error>>(
        &self,
        name: &str,
        check: impl Fn(Extent<'_>) -> Result<(), E>,
    ) -> Result<Position, E> {
        let check_all = |writes: &_| {
            self.db.check_each_write(writes, &check)?;
            Ok((self.appendix)()?)
        };
        let transactions = self.db.engine().transactions();
        transactions.decide(name, Some(&check_all), self.durability, self.log_position)
    }

    /// See [`Db::rollback_prepared`].
    pub fn rollback_prepared(&self, name: &str) -> Result<Position> {
        self.db.engine().transactions().decide(name, None, self.durability, self.log_position)
    }

    /// See [`Db::create_keyspace`]. It returns a position that covers the creation.
    pub fn create_keyspace(&self, name: &str) -> Result<Position> {
        let keyspace = self.db.catalog.create(name, self.complete(Batch::new())?)?;
        Ok(keyspace.snapshot().position())
    }

    /// See [`Db::drop_keyspace`].
    pub fn drop_keyspace(&self, name: &str) -> Result<Position> {
        let mut batch = Batch::new();
        batch.use_reserve();
        self.db.catalog.remove(name, self.complete(batch)?)
    }

    fn complete(&self, mut batch: Batch) -> Result<Batch> {
        batch.0.add_appendix((self.appendix)()?);
        batch.0.store_log_position(self.log_position);
        Ok(batch)
    }

    fn options(&self) -> TransactionOptions {
        TransactionOptions::of_one_call(self.durability).at_log_position(self.log_position)
    }
}
