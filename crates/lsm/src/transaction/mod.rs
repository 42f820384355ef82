//! Serializable transactions. The order of commits in the log is the serial order.
//!
//! - An optimistic transaction reads a snapshot. The commit leader refuses it if anything that it
//!   read has changed since.
//! - A pessimistic one locks what it reads and writes, until its commit is visible.
//! - While anyone holds locks, every other writer locks what it writes, for its commit only.
//! - A prepared transaction is a record in the system keyspace, and the locks that it lists.

mod deadlock;
mod gate;
mod handle;
mod iter;
mod key_set;
mod lock_table;
mod locks;
mod memory;
mod once;
mod options;
mod prepared;
mod reads;
mod retry;
mod state;
mod writes;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use self::handle::{Transaction, TransactionKeyspace};
pub use self::iter::TransactionIter;
use self::lock_table::LockTable;
pub use self::once::Committed;
pub(crate) use self::once::is_request;
pub use self::options::TransactionOptions;
use self::prepared::Registry;
pub(crate) use self::reads::Reads;
pub use self::retry::Swap;

/// What the transactions of one store share.
#[derive(Default)]
pub(crate) struct Transactions {
    table: Arc<LockTable>,
    prepared: Registry,
    /// Request ids of generations before this one are known to be deleted.
    oldest_requests: AtomicU64,
}
