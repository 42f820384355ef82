//! Turning MemTables into tables, merging tables down the levels, and collecting the garbage of
//! value files.
//!
//! - New tables are synced before the MANIFEST names them, and old ones are removed only after it
//!   has dropped them. A step that fails removes what it wrote, and can be tried again.
//! - Everything that is read is verified, even what is then thrown away, so that damaged data is
//!   never sealed again as if it were good.
//! - Every merge is bounded, and how much it may rewrite depends on how much it brings down or
//!   frees.

mod apart;
mod collection;
mod compactor;
mod due;
mod flusher;
mod garbage;
mod hidden_values;
mod job;
mod lower_runs;
mod new_files;
mod output;
mod partitioner;
mod plan;
mod planner;
mod retention;
mod shape;
mod split;
mod stacks;
mod sweep;

pub(crate) use self::compactor::{CompactionState, Compactor};
pub(crate) use self::flusher::Flusher;
