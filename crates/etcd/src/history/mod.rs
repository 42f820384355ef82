//! Keys and their revisions, in five keyspaces. Nothing about a key is kept in memory.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `.etcd.keys` | A key | The [`Version`] that is its newest, a deletion included |
//! | `.etcd.log` | A revision and a number within it | The [`Change`] made there, with the value |
//! | `.etcd.past` | A key's fingerprint, and the place of a change to it | The [`Version`] that this replaced |
//! | `.etcd.leases` | A lease's id; or that and a key | Its time to live; or nothing |
//! | `.etcd.state` | Empty | The [`State`] |
//!
//! A key's version at a past revision is the one that its next change replaced, which one seek finds.

mod clean;
mod edit;
mod read;
#[cfg(test)]
mod tests;
mod undo;

use lsm::{Db, ErrorKind, Keyspace};
use prost::Message;

pub(crate) use self::edit::{Changes, Edit, LeaseEvent};
pub(crate) use self::read::{Reader, Source};
pub(crate) use self::undo::undo;
use crate::wire::KeyValue;

/// A key follows its lease's id in one of the engine's keys.
pub(crate) const MAX_KEY_LEN: usize = lsm::MAX_KEY_LEN - 8;

pub(crate) struct Keyspaces {
    keys: Keyspace,
    log: Keyspace,
    past: Keyspace,
    leases: Keyspace,
    state: Keyspace,
    /// The memory from which an edit commits what it has so far.
    piece_bytes: usize,
}

impl Keyspaces {
    pub fn create(db: &Db) -> lsm::Result<Self> {
        let [keys, log, leases, state, past] = ["keys", "log", "leases", "state", "past"]
            .map(|name| db.create_keyspace_on_reserve(&format!(".etcd.{name}")));
        let past = match past {
            // A store of format 1 lacks it. The state's keyspace has no such keys either.
            Err(error) if error.kind() == ErrorKind::ReadOnly => state.clone(),
            past => past,
        };
        Ok(Self {
            keys: keys?,
            log: log?,
            past: past?,
            leases: leases?,
            state: state?,
            piece_bytes: (db.stats().memory_budget / 128).min(2 << 20) as usize,
        })
    }

    pub fn hold_any_key(&self) -> lsm::Result<bool> {
        Ok(self.keys.iter().chain(self.log.iter()).next().transpose()?.is_some())
    }

    /// Tells the engine that cleaning has deleted `bytes` of the log before `place`.
    pub fn reclaim(&self, place: Place, bytes: usize) {
        self.log.reclaim(..place.key(), bytes as u64);
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct State {
    #[prost(int64, tag = 1)]
    pub revision: i64,
    /// Earlier revisions are refused. -1 before the first compaction.
    #[prost(int64, tag = 2)]
    pub compacted: i64,
    /// Earlier revisions may be gone from the log. It follows `compacted` after a moment.
    #[prost(int64, tag = 3)]
    pub discarded: i64,
    /// The first change whose leftovers have not been removed.
    #[prost(message, required, tag = 4)]
    pub uncleaned: Place,
    /// Whether that is where `discarded` leaves it.
    #[prost(bool, tag = 5)]
    pub is_clean: bool,
    /// Changes from this revision on are in `.etcd.past`. Format 1 has 0 here, and none there.
    #[prost(int64, tag = 6)]
    pub indexed_from: i64,
    /// Whether pieces of the next revision have been committed, which must be finished or undone.
    #[prost(bool, tag = 7)]
    pub is_unfinished: bool,
}

impl State {
    pub const NEW: Self = Self {
        revision: 1,
        compacted: -1,
        discarded: -1,
        uncleaned: Place::start_of(0),
        is_clean: true,
        indexed_from: 0,
        is_unfinished: false,
    };
}

/// Where in the log a change is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct Place {
    #[prost(int64, tag = 1)]
    pub revision: i64,
    #[prost(uint32, tag = 2)]
    pub number: u32,
}

impl Place {
    pub const fn start_of(revision: i64) -> Self {
        Self { revision, number: 0 }
    }

    pub fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }

    fn key(self) -> Vec<u8> {
        [&self.revision.max(0).to_be_bytes()[..], &self.number.to_be_bytes()].concat()
    }
}

/// All of a version of a key but its value.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Version {
    #[prost(message, required, tag = 1)]
    pub place: Place,
    #[prost(int64, tag = 2)]
    pub created: i64,
    /// How often the key has been put since it was created. 0 for a deletion.
    #[prost(int64, tag = 3)]
    pub count: i64,
    #[prost(int64, tag = 4)]
    pub lease: i64,
}

impl Version {
    pub fn is_live(&self) -> bool {
        self.count > 0
    }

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

#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Change {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(message, required, tag = 2)]
    pub version: Version,
    #[prost(message, optional, tag = 3)]
    pub previous: Option<Version>,
    #[prost(bytes, tag = 4)]
    pub value: Vec<u8>,
}

fn lease_key(id: i64, key: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), key].concat()
}

/// A fingerprint stands for the key, which may be too long to be followed by a place.
fn past_key(key: &[u8], place: Place) -> Vec<u8> {
    [&authcrypto::fingerprint(key)[..], &place.key()].concat()
}
