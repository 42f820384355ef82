//! Why a backend could not answer.

use std::sync::Arc;

/// The result of a call to a backend.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a proposal or a read has failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The state machine has refused the command, or the store has failed.
    #[error(transparent)]
    Machine(#[from] machine::Error),
    /// The command may or may not take effect.
    #[error("the write was not confirmed, and may or may not take effect")]
    OutcomeUnknown,
    /// The backend takes no commands of this kind, or no more. Nothing was done.
    #[error("the server has stopped")]
    Stopped,
    /// This member cannot write, and so could not learn what became of a command. Nothing was done.
    #[error("this member cannot write to its disk; use another")]
    Stalled,
    /// The cluster has not taken the call. A command has had no effect, and never will.
    #[error(transparent)]
    Cluster(replication::Error),
    /// The cluster's history does not satisfy a heartbeat.
    #[error(transparent)]
    Heartbeat(#[from] replication::Mismatch),
    /// The system has refused the backend a thread, or randomness.
    #[error(transparent)]
    System(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) const NO_QUORUM: Self = Self::Cluster(replication::Error::NoQuorum);
    pub(crate) const NO_REPLICA: Self = Self::Cluster(replication::Error::NoReplica);

    pub(crate) fn system(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::System(Arc::new(cause))
    }
}

impl From<replication::Error> for Error {
    fn from(error: replication::Error) -> Self {
        match error {
            replication::Error::Machine(error) => Self::Machine(error),
            replication::Error::OutcomeUnknown => Self::OutcomeUnknown,
            error => Self::Cluster(error),
        }
    }
}

impl From<lsm::Error> for Error {
    fn from(error: lsm::Error) -> Self {
        Self::Machine(error.into())
    }
}
