//! The five keyspaces of the history.

use lsm::{Db, ErrorKind, Keyspace};
use prost::Message;

use super::records::{State, UNREADABLE};
use crate::error::Result;
use crate::etcd::config::Config;

const NAMES: [&str; 5] = [".etcd.keys", ".etcd.log", ".etcd.leases", ".etcd.state", ".etcd.past"];
/// The keys in `.etcd.state`, beside the empty one of the [`State`].
pub(super) const CONFIG: &[u8] = b"config";
pub(super) const IMPORTING: &[u8] = b"importing";

pub(crate) struct Keyspaces {
    pub(super) keys: Keyspace,
    pub(super) log: Keyspace,
    pub(super) past: Keyspace,
    pub(super) leases: Keyspace,
    pub(super) state: Keyspace,
    /// Once an edit holds this much memory, it commits what it has so far.
    pub(super) piece_bytes: usize,
}

impl Keyspaces {
    /// Creates those that the store lacks.
    pub fn create(db: &Db) -> lsm::Result<Self> {
        NAMES.iter().try_for_each(|name| db.create_keyspace_on_reserve(name).map(drop))?;
        Self::find(db)
    }

    /// Changes nothing, so it also works on a store that is open for reading.
    pub fn find(db: &Db) -> lsm::Result<Self> {
        let [keys, log, leases, state, past] = NAMES.map(|name| db.keyspace(name));
        let past = match past {
            // A store of format 1 lacks this one. The state's keyspace stands in for it in reads,
            // as it has no such keys either.
            Err(error) if error.kind() == ErrorKind::NoSuchKeyspace => state.clone(),
            past => past,
        };
        Ok(Self {
            keys: keys?,
            log: log?,
            past: past?,
            leases: leases?,
            state: state?,
            piece_bytes: piece_size(db),
        })
    }

    /// Whether no keyspace stands in for another, so that they may be written.
    pub fn are_complete(&self) -> bool {
        self.past.name() != self.state.name()
    }

    pub fn hold_any_key(&self) -> lsm::Result<bool> {
        Ok(self.keys.iter().chain(self.log.iter()).next().transpose()?.is_some())
    }

    pub fn is_importing(&self) -> lsm::Result<bool> {
        Ok(self.state.get(IMPORTING)?.is_some())
    }

    pub fn stored_state(&self) -> Result<Option<State>> {
        self.state.get([])?.map(|it| State::decode(&*it).map_err(|_| UNREADABLE)).transpose()
    }

    pub fn stored_config(&self) -> Result<Config> {
        Config::decode(&*self.state.get(CONFIG)?.unwrap_or_default()).map_err(|_| UNREADABLE)
    }
}

/// The size of commit that suits the memory budget of `db`, for work that is done in pieces.
pub fn piece_size(db: &Db) -> usize {
    (db.stats().memory_budget / 128).min(2 << 20) as usize
}
