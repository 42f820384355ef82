//! How a request to a group ends.

use std::sync::Arc;

use lsm::backup::Export;
use machine::Applied;

use crate::state::{Generation, GroupId, Mismatch, ReplicaId};

/// Names a request until its answer comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// The answer to a request that has succeeded.
pub enum Answer {
    /// The command is committed, and this member has applied it.
    Applied(Applied),
    /// The read barrier has passed, or the group was founded, or its members or keys were changed.
    Done,
    /// This process has set this id aside for a shard that is going to be split off.
    Reserved(ReplicaId),
    /// The store, for a backup.
    Exported(Arc<Export>),
    /// A recovery that only looks has found that it could begin a generation.
    Surveyed {
        /// The least number that the generation could have.
        number: u64,
        /// The group whose keys follow, as far as the best store knows.
        next: Option<GroupId>,
    },
    /// A recovery has begun this generation.
    Recovered {
        /// The new generation.
        generation: Generation,
        /// Whether it has had to accept a loss.
        is_loss: bool,
    },
}

/// Why a request has failed. Unless it is [`OutcomeUnknown`](Self::OutcomeUnknown), a command has
/// had no effect and never will.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The state machine has refused the command, or this member's store has failed.
    #[error(transparent)]
    Machine(#[from] machine::Error),
    /// This process has no replica of the group now.
    #[error("this member is not in a cluster yet, or is rejoining it")]
    NoReplica,
    /// No leader with a quorum was in reach in time, or it was too busy for all that time.
    #[error("this member has found no leader that has a quorum and can take the call")]
    NoQuorum,
    /// The command was sent to a leader, and may or may not be committed.
    #[error("the write was sent to the cluster's leader, and may or may not take effect")]
    OutcomeUnknown,
    /// The transaction's locks have died with the term in which it ran.
    #[error("the cluster's leader has changed during the transaction; run it again")]
    Deposed,
    /// A transaction has held one of the command's keys for too long.
    #[error("a transaction has held a lock on one of the keys for too long")]
    LockTimeout,
    /// The command is larger than the cluster takes.
    #[error("a write to this cluster may have at most {operations} operations and {bytes} bytes")]
    TooLarge {
        /// The most operations in a command.
        operations: u64,
        /// The largest encoded command.
        bytes: usize,
    },
    /// Some member runs a release that does not understand the command.
    #[error("this kind of write needs a newer release on every member")]
    NewerCommand,
    /// The group cannot be founded, or its members or keys cannot be changed. The text says why.
    #[error("{0}")]
    Declined(String),
    /// A recovery has refused, or has not finished.
    #[error(transparent)]
    Recovery(#[from] Refusal),
}

/// Why a recovery has begun no generation.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// A quorum is running, so there is nothing to recover. Nothing was changed.
    #[error("a majority of the members is still running, so the cluster needs no recovery")]
    Alive,
    /// None of the members that have answered has an intact store.
    #[error("no member that has answered holds the cluster's data; restore a backup")]
    NoData,
    /// The members that have answered are not all of one cluster.
    #[error("the members that have answered hold the data of different clusters")]
    SeveralClusters,
    /// Too few disks have their voters' logs to rule a loss out.
    #[error(
        "too few members have their logs to show that no write is lost; start the others, or \
         accept the loss"
    )]
    TooFewLogs,
    /// The most complete history fails one of the owner's heartbeats.
    #[error(transparent)]
    Heartbeat(Mismatch),
    /// The member at this address could not hold the cluster's largest command.
    #[error("the member at {0} has a smaller memory budget than the cluster was made with")]
    SmallBudget(String),
    /// The new generation has not committed in time. The member at this address was to lead it.
    #[error(
        "the new generation has not begun in time; look at the log of the member at {0}, and run \
         the recovery again"
    )]
    NotStarted(String),
    /// Members have stopped answering, or another recovery has come in between.
    #[error("the recovery was interrupted, and may have stopped the cluster; run it again")]
    Interrupted,
}
