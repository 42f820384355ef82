//! The Raft logs on a member's disk.
//!
//! Each replica writes a log of its own, and no replica ever starts on an earlier one's. Old logs
//! are only for a recovery, since one of them may hold the last copy of a commit.

mod files;
mod job;
mod outline;
mod record;
mod segments;
mod stopped;

pub use self::files::LogFiles;
pub(crate) use self::files::is_damage;
pub(crate) use self::job::{Done, Job, Seed};
pub use self::job::{LogDone, LogJob};
pub(crate) use self::outline::Outline;
pub(crate) use self::record::{Append, Owner};
pub use self::stopped::{has_logs, verify_logs};
