//! How a transaction runs.

use std::time::Duration;

use crate::Durability;

/// Settings for [`Db::begin`](crate::Db::begin) and
/// [`Db::transact_with`](crate::Db::transact_with). The default is an optimistic transaction with a
/// [`Buffered`](Durability::Buffered) commit.
#[derive(Debug, Default, Clone, Copy)]
#[non_exhaustive]
#[must_use]
pub struct TransactionOptions {
    pub(super) pessimistic: bool,
    /// Every read locks as one for update does, so no two transactions deadlock over one key.
    pub(super) exclusive_reads: bool,
    pub(super) durability: Durability,
    pub(super) lock_timeout: Option<Duration>,
    pub(crate) max_attempts: Option<u32>,
    pub(super) outside_budget: bool,
    /// Whether it is part of a command from a replicated log. It then has no limit on its size,
    /// and waits for no lock.
    pub(super) is_replicated: bool,
    /// The position that its commit stores, and by which request ids age.
    pub(super) log_position: Option<u64>,
    /// Only a test of the history checker sets this.
    pub(super) skips_validation: bool,
}

impl TransactionOptions {
    /// Whether the transaction locks what it reads and writes. An optimistic one instead checks its
    /// reads at its commit.
    pub fn pessimistic(self, pessimistic: bool) -> Self {
        Self { pessimistic, ..self }
    }

    /// When the commit is acknowledged. A commit with no writes makes what was read equally
    /// durable.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// How long to wait for each lock. Default: [the store's](crate::Options::lock_timeout).
    pub fn lock_timeout(self, timeout: Duration) -> Self {
        Self { lock_timeout: Some(timeout), ..self }
    }

    /// Takes nothing from the store's memory budget, for a caller that bounds its transactions
    /// itself. The limit on one transaction stays. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn outside_budget(self) -> Self {
        Self { outside_budget: true, ..self }
    }

    /// The options of a single call that runs as a transaction, such as a compare-and-swap. It
    /// holds only a copy of its arguments, so it is kept outside the budget, where open
    /// transactions cannot make it fail.
    pub(crate) fn of_one_call(durability: Durability) -> Self {
        Self::default().durability(durability).outside_budget()
    }

    /// Adapts these options to the command at `log_position` of a replicated log, if there is one.
    pub(crate) fn at_log_position(self, log_position: Option<u64>) -> Self {
        Self { is_replicated: log_position.is_some(), log_position, ..self }
    }

    /// These options for a commit that comes before the one which completes a command.
    pub(crate) fn without_log_position(self) -> Self {
        Self { log_position: None, ..self }
    }

    /// These options for a transaction that has conflicted too often. It then locks all that it
    /// reads, so that it cannot starve.
    pub(crate) fn locking_all(self) -> Self {
        Self { pessimistic: true, exclusive_reads: true, ..self }
    }

    /// Commits without checking the reads, which shows that a history checker notices. For the
    /// simulator; no part of the stable API.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn without_validation(self) -> Self {
        Self { skips_validation: true, ..self }
    }

    /// How often `transact_with` runs its closure before it returns the conflict. Default: 100.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }
}
