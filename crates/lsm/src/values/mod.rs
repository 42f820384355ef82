//! Values that are kept apart from their keys, so that compaction moves only pointers.
//!
//! - A large value is sealed alone in the write-ahead log. After the flush, that log stays as a
//!   *value log*.
//! - A *value table* holds values by their sequence numbers. Garbage collection writes one in the
//!   place of value files with much garbage, and a flush does where the log cannot stay.
//! - Each value file covers a range of sequence numbers, and no two ranges overlap. So an entry's
//!   sequence number names its file, and no table changes when its values are moved.
//! - The MANIFEST counts, for each file, the weight of the pointers into it that tables hold. The
//!   file goes when that reaches zero. Every pointer in a live table can therefore be read.

mod attachment;
mod commits;
mod file;
mod follower;
mod log;
mod record;
mod set;
mod table;
mod tally;

pub(crate) use self::attachment::ValueEncoder;
pub(crate) use self::commits::LogSource;
pub(crate) use self::file::{DataFile, DataFileMeta};
pub(crate) use self::follower::Follower;
pub(crate) use self::log::ValueLogMeta;
pub(crate) use self::record::Record;
pub(crate) use self::set::{ValueFile, ValueFileMeta, ValueFiles};
pub(crate) use self::table::ValueTableBuilder;
pub(crate) use self::tally::{Tally, miscounted};
