//! The messages and stubs of etcd's interface. They are no part of the stable API.

pub use sealstone_proto::etcd::*;
