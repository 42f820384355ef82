//! Runs the blocking engine on behalf of async calls.

use std::sync::Arc;

use lsm::{Db, Keyspace};
use sealstone_proto::v1::{Heartbeat, Reason};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::threads::{MAINTAINERS, READERS, WRITERS};
use crate::{Error, error::Failure, health::Health};

const MAX_EXPECTED: usize = 16;

/// Each kind of work has its own share of the threads, so that none starves another.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Read,
    Write,
    Maintenance,
}

pub(crate) struct Engine {
    db: Arc<Db>,
    health: Arc<Health>,
    run: u64,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    maintainers: Arc<Semaphore>,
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
        })
    }

    /// Checks the `expected` heartbeats, does the `work`, and takes a heartbeat for the reply.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        expected: Vec<String>,
        work: impl FnOnce(&Db) -> Result<T, Failure> + Send + 'static,
    ) -> Result<(T, Option<Heartbeat>), Status> {
        let lane = match lane {
            Lane::Read => &self.readers,
            Lane::Write => &self.writers,
            Lane::Maintenance => &self.maintainers,
        };
        let turn = lane.clone().acquire_owned().await.map_err(|_| interrupted())?;
        let (db, run) = (self.db.clone(), self.run);
        let task = tokio::task::spawn_blocking(move || {
            // Held here, because the thread stays busy even if the caller goes away.
            let _turn = turn;
            check(&db, &expected)?;
            let output = work(&db)?;
            let newest = db.synced_heartbeat()?;
            let heartbeat =
                Heartbeat { token: newest.to_string(), sequence: newest.sequence(), run };
            Ok((output, Some(heartbeat)))
        });
        match task.await.map_err(|_| interrupted())? {
            Ok(output) => Ok(output),
            Err(Failure(status)) => {
                self.health.refresh().await;
                Err(status)
            }
        }
    }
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
