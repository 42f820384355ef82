//! The keys and values in the history's keyspaces.

use prost::Message;
use sealstone_proto::etcd::KeyValue;

use crate::error::Error;

/// A key must leave room for a lease's id before it, in one of the engine's keys.
pub(super) const MAX_KEY_LEN: usize = lsm::MAX_KEY_LEN - 8;

pub(super) const UNREADABLE: Error =
    Error::Unreadable("a record of etcd's keyspaces is in a newer format, or was edited");

/// The newest revision, and how far the older ones have been compacted and cleaned.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct State {
    /// The newest revision.
    #[prost(int64, tag = 1)]
    pub revision: i64,
    /// Reads of earlier revisions are refused. It is -1 before the first compaction.
    #[prost(int64, tag = 2)]
    pub compacted: i64,
    /// Earlier revisions may be gone from the log. It follows `compacted` after a moment.
    #[prost(int64, tag = 3)]
    pub discarded: i64,
    /// The first change whose leftovers have not been removed.
    #[prost(message, required, tag = 4)]
    pub uncleaned: Place,
    /// Whether cleaning has got as far as `discarded`.
    #[prost(bool, tag = 5)]
    pub is_clean: bool,
    /// Changes from this revision on are listed in `.etcd.past`. Format 1 listed none, and has 0.
    #[prost(int64, tag = 6)]
    pub indexed_from: i64,
    /// Whether pieces of the next revision have been committed, which must be finished or undone.
    #[prost(bool, tag = 7)]
    pub is_unfinished: bool,
    /// No revision is further ahead of the store's sequence number, or in a cluster of the log's
    /// position. It is 0 unless the history was imported.
    #[prost(int64, tag = 8)]
    pub lead: i64,
}

impl State {
    /// The state of a history that has no record yet.
    pub const NEW: Self = Self {
        revision: 1,
        compacted: -1,
        discarded: -1,
        uncleaned: Place::start_of(0),
        is_clean: true,
        indexed_from: 0,
        is_unfinished: false,
        lead: 0,
    };

    /// The state in which clients may be served.
    ///
    /// `restored_at` is the sequence number to which the last restore has jumped. If that has lost
    /// revisions, the history goes on past all of them, and all earlier ones count as compacted, so
    /// that watchers list again.
    #[must_use]
    pub fn started(mut self, restored_at: i64) -> Self {
        let restored_at = restored_at.saturating_add(self.lead);
        if restored_at > self.revision {
            self.revision = restored_at;
            self.compacted = restored_at;
        }
        if self.indexed_from == 0 {
            self.indexed_from = self.revision + 1;
        }
        self
    }
}

/// Where in the log a change is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Place {
    /// The revision that the change belongs to.
    #[prost(int64, tag = 1)]
    pub revision: i64,
    /// Its number within that revision, from 0.
    #[prost(uint32, tag = 2)]
    pub number: u32,
}

impl Place {
    /// The place of a revision's first change.
    pub const fn start_of(revision: i64) -> Self {
        Self { revision, number: 0 }
    }

    /// The place after this one, in the same revision.
    #[must_use]
    pub fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }

    pub(super) fn key(self) -> Vec<u8> {
        [&self.revision.max(0).to_be_bytes()[..], &self.number.to_be_bytes()].concat()
    }
}

/// One version of a key, without its value.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Version {
    /// Where the log has the change that made this version.
    #[prost(message, required, tag = 1)]
    pub place: Place,
    /// The revision in which the key was created.
    #[prost(int64, tag = 2)]
    pub created: i64,
    /// How often the key has been put since it was created. A deletion has 0.
    #[prost(int64, tag = 3)]
    pub count: i64,
    /// The id of the key's lease, or 0.
    #[prost(int64, tag = 4)]
    pub lease: i64,
}

impl Version {
    /// Whether this version is a put, and not a deletion.
    pub fn is_live(&self) -> bool {
        self.count > 0
    }

    /// This version as a client gets it.
    pub fn with(self, key: Vec<u8>, value: Vec<u8>) -> KeyValue {
        let Self { place, created, count, lease } = self;
        KeyValue {
            key,
            create_revision: created,
            mod_revision: place.revision,
            version: count,
            value,
            lease,
        }
    }
}

/// One put or delete of one key.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Change {
    /// The key that was changed.
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    /// The version that the change made.
    #[prost(message, required, tag = 2)]
    pub version: Version,
    /// The version that it replaced.
    #[prost(message, optional, tag = 3)]
    pub previous: Option<Version>,
    /// The new value, which is empty for a deletion.
    #[prost(bytes, tag = 4)]
    pub value: Vec<u8>,
}

/// A lease, without its keys. When it runs out is not stored, as only a clock can tell.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    /// The time to live with which it was granted, in seconds.
    #[prost(int64, tag = 1)]
    pub ttl: i64,
    /// The position of the command that granted it, or 0 if that was in no log.
    #[prost(uint64, tag = 2)]
    pub granted_at: u64,
}

pub(super) fn lease_key(id: i64, key: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), key].concat()
}

/// A fingerprint stands for the key, which may be too long to be followed by a place.
pub(super) fn past_key(key: &[u8], place: Place) -> Vec<u8> {
    [&authcrypto::fingerprint(key)[..], &place.key()].concat()
}
