//! One call, as its handler sees it. It runs the blocking engine on the handler's behalf.

use std::{ops::Deref, sync::Arc};

use lsm::Db;
use rpc::Share;
use sealstone_proto::v1::{Heartbeat, Reason};
use tonic::Status;

use crate::access::{ClientId, Rights};
use crate::engine::{Engine, Lane, is_an_answer};
use crate::error::Failure;

const MAX_EXPECTED: usize = 16;

/// Who is calling, and the memory that the call holds. It dereferences to the engine.
#[derive(Clone)]
pub(crate) struct Call {
    engine: Arc<Engine>,
    pub client: Option<ClientId>,
    pub share: Arc<Share>,
}

impl Call {
    pub fn new(engine: Arc<Engine>, client: Option<ClientId>, share: Arc<Share>) -> Self {
        Self { engine, client, share }
    }

    /// As they are now. A stream asks again for each message.
    pub fn rights(&self) -> Arc<Rights> {
        self.engine.access.of(self.client)
    }

    /// What goes before the client's request ids and names of transactions, to keep others off them.
    pub fn scope(&self) -> String {
        self.client.map(|client| format!("{client}/")).unwrap_or_default()
    }

    /// Checks the `expected` heartbeats, does the `work`, and takes a heartbeat for the reply.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        expected: Vec<String>,
        work: impl FnOnce(&Db, &Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<(T, Option<Heartbeat>), Status> {
        Ok((self.execute(lane, expected, work).await?, self.usual_heartbeat()?))
    }

    /// Like [`run`](Self::run), for a read of this `freshness`. It holds no thread during the round.
    pub async fn read<T: Send + 'static>(
        &self,
        freshness: i32,
        expected: Vec<String>,
        work: impl FnOnce(&Db, &Self) -> Result<T, Failure> + Send + 'static,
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
        work: impl FnOnce(&Db, &Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Status> {
        let turn = self.turn(lane, self.share.party()).await;
        let call = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            // Held here, because the thread stays busy even if the caller goes away.
            let _turn = turn;
            let writes = matches!(lane, Lane::Write | Lane::Decision);
            let _writing = writes.then(|| call.access.begin_write(call.client));
            check(&call.db, &expected)?;
            work(&call.db, &call)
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

impl Deref for Call {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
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
