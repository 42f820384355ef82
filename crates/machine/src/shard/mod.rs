//! What a store keeps as one shard of a cluster: its range of keys, and its share of the
//! transactions that span shards. All of it is plain data, and `sharding/` applies it.

mod command;
mod map;
mod range;
mod span;
mod transaction;

pub use self::command::{Action, Command, Commit, Finish, Fit, Forget, Split};
pub use self::map::{Admission, Listed, Map};
pub use self::range::{Place, Range, ShardId};
pub use self::span::{KEYSPACE, Span};
pub use self::transaction::{Decision, Part, TransactionId};
pub use crate::keys::canonical;
