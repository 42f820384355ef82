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
    not_leader: FailedPrecondition "not leader";
    bad_transferee: FailedPrecondition "bad leader transferee";
    transfer_timed_out: Unknown "request timed out, leader transfer took too long";
    permission_denied: PermissionDenied "permission denied";
    auth_not_enabled: FailedPrecondition "authentication is not enabled";
    auth_failed: InvalidArgument "authentication failed, invalid user ID or password";
    invalid_token: Unauthenticated "invalid auth token";
    invalid_auth_management: InvalidArgument "invalid auth management";
    no_root_user: FailedPrecondition "root user does not exist";
    no_root_role: FailedPrecondition "root user does not have root role";
    empty_user: InvalidArgument "user name is empty";
    user_exists: FailedPrecondition "user name already exists";
    user_not_found: FailedPrecondition "user name not found";
    empty_role: InvalidArgument "role name is empty";
    role_exists: FailedPrecondition "role name already exists";
    role_not_found: FailedPrecondition "role name not found";
    role_not_granted: FailedPrecondition "role is not granted to the user";
    permission_not_given: InvalidArgument "permission not given";
    permission_not_granted: FailedPrecondition "permission is not granted to the role";
}

pub(crate) fn ensure(holds: bool, error: fn() -> Status) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(error()) }
}
