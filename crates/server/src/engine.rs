//! Runs the blocking engine on behalf of async calls.

use std::sync::Arc;

use lsm::{Db, Durability, Keyspace};
use sealstone_proto::v1::{self, Heartbeat, Reason};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::threads::{DECIDERS, LOCKERS, MAINTAINERS, READERS, WRITERS};
use crate::{Error, error::Failure, health::Health};

const MAX_EXPECTED: usize = 16;

/// Each kind of work has its own share of the threads, so that none starves another.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Read,
    Write,
    Maintenance,
    Locking,
    Decision,
}

pub(crate) struct Engine {
    db: Arc<Db>,
    health: Arc<Health>,
    pub run: u64,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    maintainers: Arc<Semaphore>,
    lockers: Arc<Semaphore>,
    deciders: Arc<Semaphore>,
}

impl Engine {
    pub fn new(db: Arc<Db>, health: Arc<Health>) -> Result<Self, Error> {
        Ok(Self {
            db,
            health,
            run: getrandom::u64().map_err(Error::start)?,
            readers: Arc::new(Semaphore::new(READERS)),
            writers: Arc::new(Semaphore::new(WRITERS)),
            maintainers: Arc::new(Semaphore::new(MAINTAINERS)),
            lockers: Arc::new(Semaphore::new(LOCKERS)),
            deciders: Arc::new(Semaphore::new(DECIDERS)),
        })
    }

    /// Checks the `expected` heartbeats, does the `work`, and takes a heartbeat for the reply.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        expected: Vec<String>,
        work: impl FnOnce(&Db) -> Result<T, Failure> + Send + 'static,
    ) -> Result<(T, Option<Heartbeat>), Status> {
        Ok((self.execute(lane, expected, work).await?, self.usual_heartbeat()?))
    }

    /// Like [`run`](Self::run), for a read of this `freshness`. It holds no thread during the round.
    pub async fn read<T: Send + 'static>(
        &self,
        freshness: i32,
        expected: Vec<String>,
        work: impl FnOnce(&Db) -> Result<T, Failure> + Send + 'static,
    ) -> Result<(T, Option<Heartbeat>), Status> {
        let fresh = self.is_fresh(freshness)?;
        let output = self.execute(Lane::Read, expected, work).await;
        if fresh && (output.is_ok() || output.as_ref().is_err_and(is_an_answer)) {
            self.confirm().await?;
        }
        Ok((output?, self.usual_heartbeat()?))
    }

    pub async fn execute<T: Send + 'static>(
        &self,
        lane: Lane,
        expected: Vec<String>,
        work: impl FnOnce(&Db) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Status> {
        let lane = match lane {
            Lane::Read => &self.readers,
            Lane::Write => &self.writers,
            Lane::Maintenance => &self.maintainers,
            Lane::Locking => &self.lockers,
            Lane::Decision => &self.deciders,
        };
        let turn = lane.clone().acquire_owned().await.map_err(|_| interrupted())?;
        let db = self.db.clone();
        let task = tokio::task::spawn_blocking(move || {
            // Held here, because the thread stays busy even if the caller goes away.
            let _turn = turn;
            check(&db, &expected)?;
            work(&db)
        });
        match task.await.map_err(|_| interrupted())? {
            Ok(output) => Ok(output),
            Err(Failure(status)) => {
                self.health.refresh().await;
                Err(status)
            }
        }
    }

    pub async fn confirm(&self) -> Result<(), Status> {
        self.db.confirm().await.map_err(|error| Failure::from(error).0)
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
    Reason::of(refusal) == Some(Reason::NoSuchKeyspace)
}

/// The keyspace that a request names.
pub(crate) fn keyspace(db: &Db, name: &str) -> lsm::Result<Keyspace> {
    if name.is_empty() { Ok(Keyspace::clone(db)) } else { db.keyspace(name) }
}

fn check(db: &Db, expected: &[String]) -> Result<(), Failure> {
    if expected.len() > MAX_EXPECTED {
        let message = format!("a request may expect at most {MAX_EXPECTED} heartbeats");
        return Err(Failure::new(Reason::LimitExceeded, message));
    }
    Ok(expected.iter().try_for_each(|token| db.check_heartbeat(&token.parse()?))?)
}

/// A panic's own message stays out of the reply.
fn interrupted() -> Status {
    Reason::OutcomeUnknown.status("the call was interrupted inside the server")
}
