//! The read path: point reads, scans and snapshots. None of it waits for a commit.

mod pin;
mod read_set;
mod reader;
mod scan;

pub(crate) use self::pin::Pin;
pub(crate) use self::read_set::ReadSet;
pub(crate) use self::reader::Reader;
pub(crate) use self::scan::Scan;
