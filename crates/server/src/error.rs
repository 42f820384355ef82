//! Failures to start, and the failures of a call as gRPC statuses.

use std::{io, net::SocketAddr};

use lsm::ErrorKind;
use replication::{Mismatch, Refusal};
use sealstone_proto::v1::Reason;
use tonic::Status;

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A certificate or key is unusable.
    #[error("{0}")]
    Tls(String),
    /// The address is taken or not allowed.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address asked for.
        address: SocketAddr,
        /// What the system said.
        #[source]
        cause: io::Error,
    },
    /// The store cannot be read, or the system has refused something else that the server needs.
    #[error("cannot start the server: {0}")]
    Start(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// One of a member's threads has failed, or its store has not closed cleanly.
    #[error(transparent)]
    Member(#[from] cluster::Error),
}

impl Error {
    pub(crate) fn start(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Start(Box::new(cause))
    }
}

/// Lets a handler use `?` on the engine's errors and on its own refusals alike.
pub(crate) struct Failure(pub Status);

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self(reason.status(message))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Failure> for Status {
    fn from(Failure(status): Failure) -> Self {
        status
    }
}

impl From<backend::Error> for Failure {
    fn from(error: backend::Error) -> Self {
        match error {
            backend::Error::Machine(error) => error.into(),
            backend::Error::OutcomeUnknown => Self::new(Reason::OutcomeUnknown, error.to_string()),
            backend::Error::Stopped | backend::Error::System(_) => {
                Self::new(Reason::Closed, error.to_string())
            }
            backend::Error::Stalled => Self::new(Reason::NoQuorum, error.to_string()),
            backend::Error::Cluster(error) => error.into(),
            backend::Error::Heartbeat(mismatch) => {
                Self::new(reason_for(mismatch), error.to_string())
            }
        }
    }
}

impl From<replication::Error> for Failure {
    fn from(error: replication::Error) -> Self {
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
        Self::new(reason, error.to_string())
    }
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

impl From<machine::Error> for Failure {
    fn from(error: machine::Error) -> Self {
        match error {
            machine::Error::Refused(status) => Self(status),
            machine::Error::Engine(error) => error.into(),
            machine::Error::ReplyTooLarge(_) => Self::new(Reason::Busy, error.to_string()),
            machine::Error::Moved | machine::Error::CatalogChanging => {
                Self::new(Reason::NoQuorum, error.to_string())
            }
            machine::Error::Unreadable(_) | machine::Error::StalePosition(_) => {
                Self::new(Reason::Unspecified, error.to_string())
            }
        }
    }
}

impl From<lsm::Error> for Failure {
    fn from(error: lsm::Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::Tampered => Reason::Tampered,
            ErrorKind::RolledBack => Reason::RolledBack,
            ErrorKind::Forked => Reason::Forked,
            ErrorKind::HeartbeatTooOld => Reason::HeartbeatTooOld,
            ErrorKind::Restored => Reason::Restored,
            ErrorKind::Fenced => Reason::Fenced,
            ErrorKind::NoQuorum => Reason::NoQuorum,
            ErrorKind::LimitExceeded => Reason::LimitExceeded,
            ErrorKind::InvalidInput => Reason::InvalidInput,
            ErrorKind::NoSuchKeyspace => Reason::NoSuchKeyspace,
            ErrorKind::Conflict => Reason::Conflict,
            ErrorKind::LockTimeout => Reason::LockTimeout,
            ErrorKind::NotPrepared => Reason::NotPrepared,
            ErrorKind::AlreadyExists => Reason::AlreadyExists,
            ErrorKind::WrongKey => Reason::WrongKey,
            ErrorKind::ReadOnly => Reason::ReadOnly,
            ErrorKind::OutOfMemory => Reason::Busy,
            ErrorKind::OutOfSpace => Reason::OutOfSpace,
            ErrorKind::Io => Reason::Io,
            ErrorKind::OutcomeUnknown => Reason::OutcomeUnknown,
            ErrorKind::WritesHalted => Reason::WritesHalted,
            ErrorKind::Closed => Reason::Closed,
            _ => Reason::Unspecified,
        };
        Self::new(reason, error.to_string())
    }
}

/// Whether a refusal says something about the store's contents. It may then be stale, as a read may.
pub(crate) fn depends_on_contents(refusal: &Status) -> bool {
    matches!(Reason::of(refusal), Some(Reason::NoSuchKeyspace | Reason::PermissionDenied))
}

/// The status for work that has panicked. The panic's own message stays out of the reply.
pub(crate) fn interrupted() -> Status {
    Reason::OutcomeUnknown.status("the call was interrupted inside the server")
}
