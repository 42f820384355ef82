//! Serializable transactions. The order of commits in the log is the serial order.
//!
//! - An optimistic transaction reads a snapshot. The commit leader refuses it if anything that it
//!   read has changed since.
//! - A pessimistic one locks what it reads and writes, until its commit is visible.
//! - While anyone holds locks, every other writer locks what it writes, for its commit only.
//! - A prepared transaction is a record in the system keyspace, and the locks that it lists.

mod command;
mod deadlock;
mod gate;
mod iter;
mod key_set;
mod lock_table;
mod locks;
mod manager;
mod memory;
mod once;
mod options;
mod prepared;
mod registry;
mod shared;
mod state;
mod waiting;
mod write_set;

pub use self::command::Written;
pub use self::iter::TransactionIter;
pub(crate) use self::lock_table::{Mode, Span};
pub(crate) use self::locks::Locks;
pub(crate) use self::manager::TransactionManager;
pub use self::once::Committed;
pub use self::options::TransactionOptions;
pub use self::prepared::prepared_operations;
pub(crate) use self::prepared::{PREFIX as PREPARED_PREFIX, extent, locks_as_deletes, unreadable};
pub(crate) use self::shared::Shared;
pub(crate) use self::state::State;
