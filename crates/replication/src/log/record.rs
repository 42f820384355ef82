//! The records in a log's files, and the files' names.
//!
//! A replica's log is a series of segments, each a `hashchain` log named
//! `<replica id>-<number>.raft`. A segment's first record is a [`Link`], and the others are
//! [`Append`]s. Only the replica's own process ever writes under these names, and each name once.

use bytes::Bytes;
use hashchain::End;
use prost::Message;
use raft::eraftpb::Entry;

use crate::state::{Generation, GroupId, Point, ReplicaId, encoded_commands, new_entry};

const EXTENSION: &str = ".raft";
pub(super) const VERSION: u32 = 1;

pub(super) fn file_name(replica: ReplicaId, number: u64) -> String {
    format!("{replica:016x}-{number:06}{EXTENSION}")
}

/// The replica and the number of the segment, if `name` is just what [`file_name`] gives.
pub(super) fn parse_name(name: &str) -> Option<(ReplicaId, u64)> {
    let (replica, number) = name.strip_suffix(EXTENSION)?.split_once('-')?;
    let (replica, number) = (u64::from_str_radix(replica, 16).ok()?, number.parse().ok()?);
    (file_name(replica, number) == name).then_some((replica, number))
}

/// Whose log this is.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Owner {
    #[prost(fixed64, tag = 1)]
    pub cluster: u64,
    #[prost(uint64, tag = 2)]
    pub group: GroupId,
    #[prost(message, required, tag = 3)]
    pub generation: Generation,
    #[prost(fixed64, tag = 4)]
    pub replica: ReplicaId,
    /// The member takes part in no recovery to a generation up to this number. Each new log carries
    /// the promise on, so that it outlives the log in which it was made.
    #[prost(uint64, tag = 5)]
    pub promised: u64,
    /// Whether the log was made for a shard that this disk had never had a store of.
    #[prost(bool, tag = 6)]
    pub is_unborn: bool,
}

/// The first record of a segment.
#[derive(Message)]
pub(super) struct Link {
    /// The version that a release must understand to read the segment.
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(message, required, tag = 2)]
    pub owner: Owner,
    /// The number of the segment before, or 0. A segment whose first sync failed is passed over.
    #[prost(uint64, tag = 3)]
    pub previous: u64,
    /// Where the synced part of that segment ends. What follows there is from a failed write.
    #[prost(uint64, tag = 4)]
    pub previous_len: u64,
    #[prost(bytes, tag = 5)]
    pub previous_tag: Vec<u8>,
}

impl Link {
    pub fn previous_end(&self) -> Option<End> {
        Some(End { len: self.previous_len, tag: self.previous_tag.as_slice().try_into().ok()? })
    }
}

/// Entries that replace all after `previous`. If the log does not have `previous`, as after a
/// snapshot, it begins anew there.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Append {
    #[prost(message, required, tag = 1)]
    pub previous: Point,
    #[prost(message, repeated, tag = 2)]
    entries: Vec<StoredEntry>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct StoredEntry {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(bytes = "bytes", tag = 2)]
    commands: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    change: Bytes,
}

impl Append {
    pub fn new(previous: Point, entries: &[Entry]) -> Self {
        let stored = |entry: &Entry| StoredEntry {
            term: entry.term,
            commands: encoded_commands(entry),
            change: entry.context.clone(),
        };
        Self { previous, entries: entries.iter().map(stored).collect() }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().zip(self.previous.index + 1..).map(|(stored, index)| {
            new_entry(index, stored.term, stored.commands.clone(), stored.change.clone())
        })
    }

    pub fn last_index(&self) -> u64 {
        self.previous.index + self.entries.len() as u64
    }
}
