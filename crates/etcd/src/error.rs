//! The nearest of etcd's errors to each of the server's own.

use lsm::ErrorKind;
use machine::etcd::errors;
use replication::Error::{NoQuorum, NoReplica, TooLarge};
use tonic::{Code, Status};

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

/// Memory that is taken now gets etcd's error. What can never fit keeps the message that says so.
pub(crate) fn from_share(refusal: Status) -> Status {
    if refusal.code() == Code::ResourceExhausted { errors::too_many_requests() } else { refusal }
}

pub(crate) fn from_backend(error: backend::Error) -> Status {
    match error {
        backend::Error::Machine(error) => from_machine(error),
        backend::Error::OutcomeUnknown => errors::timed_out(),
        backend::Error::Stopped | backend::Error::System(_) => errors::stopped(),
        backend::Error::Cluster(NoReplica | NoQuorum) | backend::Error::Stalled => {
            errors::no_leader()
        }
        backend::Error::Cluster(TooLarge { .. }) => errors::too_large(),
        backend::Error::Cluster(_) | backend::Error::Heartbeat(_) => {
            Status::internal(error.to_string())
        }
    }
}

pub(crate) fn from_machine(error: machine::Error) -> Status {
    match error {
        machine::Error::Refused(refusal) => refusal,
        machine::Error::ReplyTooLarge(_) => errors::too_many_requests(),
        machine::Error::Engine(error) => from_engine(error),
        machine::Error::CatalogChanging => errors::too_many_requests(),
        machine::Error::Unreadable(_)
        | machine::Error::StalePosition(_)
        | machine::Error::Moved => Status::internal(error.to_string()),
    }
}

/// The cause is lost to the client, but the engine has logged any that lasts.
pub(crate) fn from_engine(error: lsm::Error) -> Status {
    match error.kind() {
        ErrorKind::Tampered => errors::corrupt(),
        ErrorKind::NoQuorum | ErrorKind::Fenced | ErrorKind::WritesHalted => errors::no_leader(),
        ErrorKind::OutcomeUnknown => errors::timed_out(),
        ErrorKind::Closed => errors::stopped(),
        ErrorKind::LimitExceeded => errors::too_large(),
        ErrorKind::OutOfMemory => errors::too_many_requests(),
        ErrorKind::OutOfSpace => errors::no_space(),
        _ => Status::internal(error.to_string()),
    }
}
