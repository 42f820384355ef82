//! etcd's errors. Clients match on their text.

use lsm::ErrorKind;
use tonic::{Code, Status};

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

macro_rules! errors {
    ($($name:ident: $code:ident $text:literal;)*) => {$(
        pub(crate) fn $name() -> Status {
            Status::new(Code::$code, concat!("etcdserver: ", $text))
        }
    )*};
}

errors! {
    empty_key: InvalidArgument "key is not provided";
    key_not_found: InvalidArgument "key not found";
    value_provided: InvalidArgument "value is provided";
    lease_provided: InvalidArgument "lease is provided";
    too_many_operations: InvalidArgument "too many operations in txn request";
    duplicate_key: InvalidArgument "duplicate key given in txn request";
    invalid_sort: InvalidArgument "invalid sort option";
    too_large: InvalidArgument "request is too large";
    compacted: OutOfRange "mvcc: required revision has been compacted";
    future_revision: OutOfRange "mvcc: required revision is a future revision";
    too_many_requests: ResourceExhausted "too many requests";
    no_space: ResourceExhausted "mvcc: database space exceeded";
    lease_not_found: NotFound "requested lease not found";
    lease_exists: FailedPrecondition "lease already exists";
    ttl_too_large: OutOfRange "too large lease TTL";
    no_leader: Unavailable "no leader";
    stopped: Unavailable "server stopped";
    timed_out: Unavailable "request timed out";
    corrupt: DataLoss "corrupt cluster";
}

/// What etcd says to a client that lacks a right.
pub fn permission_denied() -> Status {
    Status::permission_denied("etcdserver: permission denied")
}

/// etcd's error for memory that is taken now. What can never fit keeps the message that says so.
pub(crate) fn from_share(refusal: Status) -> Status {
    if refusal.code() == Code::ResourceExhausted { too_many_requests() } else { refusal }
}

/// The nearest of etcd's errors to one of the engine's, which has logged any that is lasting.
pub(crate) fn from_store(error: lsm::Error) -> Status {
    match error.kind() {
        ErrorKind::Tampered => corrupt(),
        ErrorKind::NoQuorum | ErrorKind::Fenced | ErrorKind::WritesHalted => no_leader(),
        ErrorKind::OutcomeUnknown => timed_out(),
        ErrorKind::Closed => stopped(),
        ErrorKind::LimitExceeded => too_large(),
        ErrorKind::OutOfMemory => too_many_requests(),
        ErrorKind::OutOfSpace => no_space(),
        _ => Status::internal(error.to_string()),
    }
}

pub(crate) fn is_no_space(refusal: &Status) -> bool {
    refusal.message() == no_space().message()
}

pub(crate) fn unreadable(_: impl Sized) -> Status {
    Status::internal("a record of etcd's keyspaces is in a newer format, or was edited")
}
