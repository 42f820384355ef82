//! What all calls share: the backend, the threads, and the store's heartbeats.

use std::sync::Arc;

use backend::Backend;
use lsm::{Db, Durability};
use machine::{ClientId, Principal};
use rpc::{Charge, Party, Pool};
use sealstone_proto::v1::{self, Heartbeat, Reason};
use tonic::Status;

use super::prepared::PreparedShares;
use crate::error::{Error, Failure};
use crate::limits::{DECIDERS, MAINTAINERS, READERS, WRITERS};
use crate::monitor::Health;

/// How many heartbeats one request may expect.
const MAX_EXPECTED: usize = 16;

/// A kind of blocking work. Each has its own share of the threads, so that none starves another.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Read,
    Write,
    /// A compaction or a verification that a client has asked for.
    Maintenance,
    /// Work whose caller already holds a turn, or a pessimistic transaction's slot, which stands
    /// for a thread. Whoever holds locks must not queue behind the threads that wait for them.
    Reserved,
    /// The decision on a prepared transaction, for whose locks all writers may be waiting.
    Decision,
}

/// A server that has its store open.
pub(crate) struct Node {
    pub backend: Arc<dyn Backend>,
    /// The engine, for what is this server's own: heartbeats, health, backups and upkeep. The
    /// store's contents are read and changed through the backend.
    pub db: Arc<Db>,
    /// This is absent if clients have no certificates, and so all have every right.
    pub owner: Option<ClientId>,
    pub prepared: Arc<PreparedShares>,
    /// A random number that tells this run of the server from all others.
    pub run_id: u64,
    health: Arc<Health>,
    readers: Pool,
    writers: Pool,
    maintainers: Pool,
    deciders: Pool,
}

impl Node {
    pub fn new(
        backend: Arc<dyn Backend>,
        db: Arc<Db>,
        health: Arc<Health>,
        owner: Option<ClientId>,
    ) -> Result<Self, Error> {
        if let Some(owner) = owner {
            // The first view of a client reads the stored rights. No call should have to.
            backend.view(Principal::Client(owner)).map_err(Error::start)?;
        }
        Ok(Self {
            backend,
            prepared: Arc::new(PreparedShares::load(db.clone(), owner)),
            db,
            owner,
            run_id: getrandom::u64().map_err(Error::start)?,
            health,
            readers: Pool::new(READERS),
            writers: Pool::new(WRITERS),
            maintainers: Pool::new(MAINTAINERS),
            deciders: Pool::new(DECIDERS),
        })
    }

    /// Waits until `party` may use a thread of `lane`, for as long as it keeps the charge.
    pub async fn wait_for_thread(&self, lane: Lane, party: Party) -> Option<Charge> {
        let threads = match lane {
            Lane::Read => &self.readers,
            Lane::Write => &self.writers,
            Lane::Maintenance => &self.maintainers,
            Lane::Decision => &self.deciders,
            Lane::Reserved => return None,
        };
        Some(threads.wait_for_one(party).await)
    }

    /// Turns a failure into its status. The health service learns of it before the client does.
    pub async fn report<T>(&self, result: Result<T, impl Into<Failure>>) -> Result<T, Status> {
        let Failure(status) = match result.map_err(Into::into) {
            Ok(output) => return Ok(output),
            Err(failure) => failure,
        };
        self.health.refresh().await;
        Err(status)
    }

    /// The first step of a fresh read. See [`Backend::read_barrier`].
    pub async fn read_barrier(&self) -> Result<(), Status> {
        self.report(self.backend.read_barrier().await).await
    }

    /// The last step of a fresh read. See [`Backend::confirm`]. It fails on a store without witnesses.
    pub async fn confirm(&self) -> Result<(), Status> {
        self.report(self.backend.confirm().await).await
    }

    /// Like [`confirm`](Self::confirm), but does nothing on a store without witnesses.
    pub async fn confirm_if_witnessed(&self) -> Result<(), Status> {
        if self.db.is_witnessed() { self.confirm().await } else { Ok(()) }
    }

    /// Checks that the store holds all that it held when it issued each of these heartbeats.
    pub fn check_expected(&self, expected: &[String]) -> Result<(), Failure> {
        if expected.len() > MAX_EXPECTED {
            let message = format!("a request may expect at most {MAX_EXPECTED} heartbeats");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        Ok(expected.iter().try_for_each(|token| self.db.check_heartbeat(&token.parse()?))?)
    }

    /// The newest synced heartbeat, or the newest `stable` one. A client that holds only stable
    /// ones raises no alarm when another instance takes over.
    pub fn heartbeat(&self, stable: bool) -> Result<Option<Heartbeat>, Status> {
        let newest = if stable { self.db.stable_heartbeat() } else { self.db.synced_heartbeat() };
        let newest = newest.map_err(Failure::from)?;
        let token = newest.to_string();
        Ok(Some(Heartbeat { token, sequence: newest.sequence(), run: self.run_id }))
    }

    /// The heartbeat for a reply whose request has asked for no level of durability.
    pub fn usual_heartbeat(&self) -> Result<Option<Heartbeat>, Status> {
        self.heartbeat(self.db.is_witnessed())
    }

    /// The durability that a request means. An unknown level is refused, as it may promise more
    /// than this release can.
    pub fn durability(&self, level: i32) -> Result<Durability, Status> {
        match v1::Durability::try_from(level) {
            Ok(v1::Durability::Unspecified) if self.db.is_witnessed() => Ok(Durability::Stable),
            Ok(v1::Durability::Unspecified | v1::Durability::Synced) => Ok(Durability::Synced),
            Ok(v1::Durability::Buffered) => Ok(Durability::Buffered),
            Ok(v1::Durability::Stable) => Ok(Durability::Stable),
            Err(_) => Err(Reason::InvalidInput.status(format!("durability {level} is unknown"))),
        }
    }

    /// Whether a request's level of freshness means a fresh read.
    pub fn is_fresh(&self, level: i32) -> Result<bool, Status> {
        match v1::Freshness::try_from(level) {
            Ok(v1::Freshness::Unspecified) => Ok(self.db.is_witnessed()),
            Ok(level) => Ok(level == v1::Freshness::Fresh),
            Err(_) => Err(Reason::InvalidInput.status(format!("freshness {level} is unknown"))),
        }
    }
}
