//! Reads the file that `etcdctl snapshot save` writes, from etcd 3.4 to 3.7.
//!
//! The file is a bbolt database, and then its SHA-256. It is read a page at a time.

mod bolt;
mod checksum;
mod error;
mod snapshot;

pub use self::checksum::check_sum;
pub use self::error::{Error, Result};
pub use self::snapshot::Snapshot;
