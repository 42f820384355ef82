//! What all calls share: the store, the rights, and the threads.

use std::sync::Arc;

use lsm::{Db, Durability};
use rpc::{Charge, Party, Pool};
use sealstone_proto::v1::{self, Heartbeat, Reason};
use tonic::Status;

use crate::access::{Access, ClientId};
use crate::limits::{DECIDERS, MAINTAINERS, READERS, WRITERS};
use crate::{Error, error::Failure, health::Health, prepared::Prepared};

/// Each kind of work has its own share of the threads, so that none starves another.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Read,
    Write,
    Maintenance,
    /// For a step of a pessimistic transaction, whose slot stands for a thread.
    Locking,
    Decision,
}

pub(crate) struct Engine {
    pub db: Arc<Db>,
    pub health: Arc<Health>,
    pub access: Access,
    pub prepared: Prepared,
    pub run: u64,
    readers: Pool,
    writers: Pool,
    maintainers: Pool,
    deciders: Pool,
}

impl Engine {
    pub fn new(db: Arc<Db>, health: Arc<Health>, owner: Option<ClientId>) -> Result<Self, Error> {
        let unreadable = |Failure(status)| Error::start(status.message());
        Ok(Self {
            access: Access::load(&db, owner).map_err(unreadable)?,
            prepared: Prepared::load(&db, owner),
            db,
            health,
            run: getrandom::u64().map_err(Error::start)?,
            readers: Pool::new(READERS),
            writers: Pool::new(WRITERS),
            maintainers: Pool::new(MAINTAINERS),
            deciders: Pool::new(DECIDERS),
        })
    }

    /// Waits until `party` may use a thread of `lane`, for as long as it keeps the charge.
    pub async fn turn(&self, lane: Lane, party: Party) -> Option<Charge> {
        let threads = match lane {
            Lane::Read => &self.readers,
            Lane::Write => &self.writers,
            Lane::Maintenance => &self.maintainers,
            Lane::Decision => &self.deciders,
            Lane::Locking => return None,
        };
        Some(threads.wait_for_one(party).await)
    }

    pub async fn confirm(&self) -> Result<(), Status> {
        self.db.confirm().await.map_err(|error| Failure::from(error).0)
    }

    /// With witnesses, makes sure that a refusal is not that of a stale instance.
    pub async fn confirm_refusal(&self, refusal: Status) -> Status {
        if self.db.is_witnessed() && is_an_answer(&refusal) {
            return self.confirm().await.err().unwrap_or(refusal);
        }
        refusal
    }

    /// The newest synced heartbeat, or the newest `stable` one. A client that holds only stable
    /// ones raises no alarm when another instance takes over.
    pub fn heartbeat(&self, stable: bool) -> Result<Option<Heartbeat>, Status> {
        let newest = if stable { self.db.stable_heartbeat() } else { self.db.synced_heartbeat() };
        let newest = newest.map_err(|error| Failure::from(error).0)?;
        Ok(Some(Heartbeat {
            token: newest.to_string(),
            sequence: newest.sequence(),
            run: self.run,
        }))
    }

    pub fn usual_heartbeat(&self) -> Result<Option<Heartbeat>, Status> {
        self.heartbeat(self.db.is_witnessed())
    }

    /// An unknown level is refused, as it may promise more than this release can.
    pub fn durability(&self, level: i32) -> Result<Durability, Status> {
        match v1::Durability::try_from(level) {
            Ok(v1::Durability::Unspecified) if self.db.is_witnessed() => Ok(Durability::Stable),
            Ok(v1::Durability::Unspecified | v1::Durability::Synced) => Ok(Durability::Synced),
            Ok(v1::Durability::Buffered) => Ok(Durability::Buffered),
            Ok(v1::Durability::Stable) => Ok(Durability::Stable),
            Err(_) => Err(Reason::InvalidInput.status(format!("durability {level} is unknown"))),
        }
    }

    pub fn is_fresh(&self, level: i32) -> Result<bool, Status> {
        match v1::Freshness::try_from(level) {
            Ok(v1::Freshness::Unspecified) => Ok(self.db.is_witnessed()),
            Ok(level) => Ok(level == v1::Freshness::Fresh),
            Err(_) => Err(Reason::InvalidInput.status(format!("freshness {level} is unknown"))),
        }
    }
}

/// Whether a refusal says something of the store's contents, and so may be stale as a read may.
pub(crate) fn is_an_answer(refusal: &Status) -> bool {
    matches!(Reason::of(refusal), Some(Reason::NoSuchKeyspace | Reason::PermissionDenied))
}
