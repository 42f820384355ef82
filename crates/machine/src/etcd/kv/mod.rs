//! Ranges, puts, deletes and transactions.

mod check;
mod range;
mod reply;
mod txn;
mod write;

pub use self::check::{Checked, count_operations};
pub use self::range::{PAGE_BYTES, is_in_key_order, page, range};
pub use self::reply::{ReplySize, returned_ranges};
pub use self::txn::{any_operation, is_read_only, puts, read_only_txn};
pub(crate) use self::write::Operations;
