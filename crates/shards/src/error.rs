//! Why a call to a shard has failed.

use replication::{Mismatch, Refusal};
use sealstone_proto::v1::Reason;
use tonic::Status;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to a shard has failed.
#[derive(Debug, Clone)]
pub enum Error {
    /// The member that was asked cannot serve the call now, or the shard has other keys than its
    /// caller thought. Nothing was done.
    Elsewhere,
    /// The member has not answered, and may have served the call.
    Lost,
    /// The shard has refused or failed, and this is what a client is told.
    Failed(Status),
}

impl Error {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self::Failed(reason.status(message))
    }

    pub(crate) fn conflict(cause: &str) -> Self {
        Self::new(Reason::Conflict, format!("{cause}; run the transaction again"))
    }

    pub(crate) fn invalid(message: &str) -> Self {
        Self::new(Reason::InvalidInput, message)
    }

    /// The reason that a client is told.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Elsewhere => Reason::NoQuorum,
            Self::Lost => Reason::OutcomeUnknown,
            Self::Failed(status) => Reason::of(status).unwrap_or_default(),
        }
    }

    /// The same failure, of a call that changes nothing and so may simply be made again.
    pub(crate) fn of_read(self) -> Self {
        if self.reason() == Reason::OutcomeUnknown { Self::Elsewhere } else { self }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Elsewhere => status_of(replication::Error::NoQuorum),
            Error::Lost => status_of(replication::Error::OutcomeUnknown),
            Error::Failed(status) => status,
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<lsm::Error> for Error {
    fn from(error: lsm::Error) -> Self {
        machine::Error::from(error).into()
    }
}

impl From<machine::Error> for Error {
    /// A store that is closed has been replaced, and another member or store takes its place.
    fn from(error: machine::Error) -> Self {
        match error {
            machine::Error::Moved => Self::Elsewhere,
            error if error.kind() == Some(lsm::ErrorKind::Closed) => Self::Elsewhere,
            error => Self::Failed(error.into()),
        }
    }
}

impl From<replication::Error> for Error {
    fn from(error: replication::Error) -> Self {
        match error {
            replication::Error::NoReplica => Self::Elsewhere,
            replication::Error::Machine(error) => error.into(),
            error => Self::Failed(status_of(error)),
        }
    }
}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        Self::new(reason_for(mismatch), mismatch.to_string())
    }
}

/// What a client is told of a group's failure.
pub fn status_of(error: replication::Error) -> Status {
    use replication::Error::*;
    let reason = match error {
        Machine(error) => return error.into(),
        NoReplica | NoQuorum => Reason::NoQuorum,
        OutcomeUnknown => Reason::OutcomeUnknown,
        Deposed => Reason::Conflict,
        LockTimeout => Reason::LockTimeout,
        TooLarge { .. } => Reason::LimitExceeded,
        NewerCommand | Declined(_) => Reason::InvalidInput,
        Recovery(Refusal::Alive) => Reason::AlreadyExists,
        Recovery(Refusal::Heartbeat(mismatch)) => reason_for(mismatch),
        Recovery(Refusal::TooFewLogs | Refusal::NoData) => Reason::NoQuorum,
        Recovery(Refusal::NotStarted(_) | Refusal::Interrupted) => Reason::OutcomeUnknown,
        Recovery(Refusal::SeveralClusters | Refusal::SmallBudget(_)) => Reason::InvalidInput,
        _ => Reason::Unspecified,
    };
    reason.status(error.to_string())
}

fn reason_for(mismatch: Mismatch) -> Reason {
    match mismatch {
        Mismatch::RolledBack => Reason::RolledBack,
        Mismatch::Forked | Mismatch::Foreign => Reason::Forked,
        Mismatch::Restored => Reason::Restored,
        Mismatch::TooOld => Reason::HeartbeatTooOld,
        Mismatch::Invalid => Reason::InvalidInput,
    }
}
