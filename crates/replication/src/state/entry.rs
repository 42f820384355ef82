//! What an entry of the log holds: commands, a change of membership, or nothing.
//!
//! Commands are in the entry's data, and a change is in its context. A leader's first entry holds
//! nothing, so an entry with commands always has the term of the one before it.

use bytes::Bytes;
use prost::Message;
use raft::eraftpb::{Entry, EntryType};

use super::lineage::Point;
use super::membership::{Change, ReplicaId};

/// An entry is authentic, so one that cannot be read was written by a later release.
pub(crate) const UNREADABLE: machine::Error =
    machine::Error::Unreadable("an entry of the log is from a newer release");

/// A command on its way through the log. It has no `Debug` output, because it holds users' data.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(crate) struct Proposed {
    /// The replica whose client waits for it.
    #[prost(fixed64, tag = 1)]
    pub origin: ReplicaId,
    /// It rises with each command that the origin sends, and with each new try.
    #[prost(uint64, tag = 2)]
    pub tag: u64,
    /// The term of the leader that it was sent to, in which it has its locks. In an entry of any
    /// other term it is skipped. So its fate is known once a later term has begun.
    #[prost(uint64, tag = 3)]
    pub term: u64,
    /// Whether it takes locks that it does not have. The leader takes them, unless the command
    /// looks bound to be refused. It then gets that refusal if it still holds, or is skipped.
    #[prost(bool, tag = 4)]
    pub lacks_locks: bool,
    /// The encoded `Command`.
    #[prost(bytes = "bytes", tag = 5)]
    pub command: Bytes,
}

impl Proposed {
    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.command.len()
    }
}

/// The commands of one entry, or of one message to the leader.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(crate) struct Batch {
    #[prost(message, repeated, tag = 1)]
    pub commands: Vec<Proposed>,
}

/// A change as a message of its own.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ChangeRecord {
    #[prost(oneof = "Change", tags = "1, 2, 3, 4, 5, 6")]
    pub change: Option<Change>,
}

impl From<Change> for ChangeRecord {
    fn from(change: Change) -> Self {
        Self { change: Some(change) }
    }
}

/// Puts an entry together from its encoded `commands` and `change`, of which one at most is there.
pub(crate) fn new_entry(index: u64, term: u64, commands: Bytes, change: Bytes) -> Entry {
    let entry_type = match change.is_empty() {
        true => EntryType::EntryNormal,
        false => EntryType::EntryConfChangeV2,
    };
    Entry { entry_type, index, term, data: commands, context: change, ..Entry::default() }
}

/// The entry's encoded commands. The data of a change is only for Raft, when it is proposed.
pub(crate) fn encoded_commands(entry: &Entry) -> Bytes {
    if entry.context.is_empty() { entry.data.clone() } else { Bytes::new() }
}

pub(crate) fn commands_of(entry: &Entry) -> machine::Result<Vec<Proposed>> {
    Ok(Batch::decode(encoded_commands(entry)).map_err(|_| UNREADABLE)?.commands)
}

pub(crate) fn change_of(entry: &Entry) -> machine::Result<Option<Change>> {
    if entry.context.is_empty() {
        return Ok(None);
    }
    let record = ChangeRecord::decode(entry.context.clone()).map_err(|_| UNREADABLE)?;
    record.change.map(Some).ok_or(UNREADABLE)
}

/// Names `entry`, which follows the one at `previous`.
pub(crate) fn point_of(entry: &Entry, previous: Point) -> Point {
    let generation = match change_of(entry) {
        Ok(Some(Change::Begin(begin))) => begin.generation,
        _ => previous.generation,
    };
    Point { generation, term: entry.term, index: entry.index }
}

/// About the memory that `entry` takes.
pub(crate) fn size_of_entry(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len() + entry.context.len()
}
