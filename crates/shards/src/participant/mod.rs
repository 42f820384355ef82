//! Serves the calls to this member's replicas, from this member and from the others.

mod cursor;
mod ending;
mod exporting;
mod reshaping;
mod room;
mod serving;
mod session;
mod sessions;
mod shard;
mod working;

pub use self::cursor::{Cursor, Entries, PAGE_SIZE};
pub(crate) use self::serving::Participant;
