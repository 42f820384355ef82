//! What a program that uses the library sees. Each call is handed on to a part of the engine.

pub(crate) mod backup;
mod batch;
mod catalog;
mod claims;
mod committer;
mod db;
mod db_backup;
mod iter;
mod keyspace;
mod leave;
mod member;
mod prepared;
mod proposal;
pub(crate) mod salvage;
mod snapshot;
mod stats;
mod transact;
mod transaction;

pub use self::batch::Batch;
pub use self::claims::Claim;
pub use self::committer::Committer;
pub use self::db::Db;
pub use self::iter::{Iter, Keys};
pub use self::keyspace::Keyspace;
pub use self::prepared::Extent;
pub use self::proposal::{Locks, most_operations};
pub use self::snapshot::Snapshot;
pub use self::stats::{LevelStats, Stats};
pub use self::transact::Swap;
pub use self::transaction::{Transaction, TransactionKeyspace};
