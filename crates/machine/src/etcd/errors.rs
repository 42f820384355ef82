//! etcd's errors. Clients match on their text.

use tonic::{Code, Status};

macro_rules! errors {
    ($($name:ident: $code:ident $text:literal;)*) => {$(
        #[doc = concat!("etcd's error `", $text, "`.")]
        pub fn $name() -> Status {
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
    permission_denied: PermissionDenied "permission denied";
}
