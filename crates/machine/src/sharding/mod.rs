//! Applying the commands of [`shard`](crate::shard), and what is kept of them in memory.
//!
//! A command may take several commits. Only the last stores its position, and those before it
//! change nothing when they are made again after a crash.

mod ranges;
mod records;
mod state;
mod two_phase;

pub(crate) use self::ranges::{become_shard, check_split};
pub(crate) use self::records::holders_of;
pub use self::state::Shard;
pub(crate) use self::state::{ShardMachine, Step};
