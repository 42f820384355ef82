//! Interactive transactions. Between its steps one holds its locks, but no thread.

use std::{sync::Arc, time::Duration};

use lsm::{Db, Durability, Transaction, TransactionOptions};
use sealstone_proto::v1::transact_request::{Begin, Scan, Step, scan::Selection};
use sealstone_proto::v1::{KeyRange, Reason, TransactRequest, TransactResponse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming, codegen::BoxStream};

use super::{cursor::Cursor, write};
use crate::engine::{Engine, Lane, is_an_answer, keyspace};
use crate::error::Failure;
use crate::threads::LOCKERS;

const MAX_OPEN: usize = 1024;
const IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE: Duration = Duration::from_secs(300);
const MAX_LOCK_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Transactions {
    engine: Arc<Engine>,
    open: Arc<Semaphore>,
    pessimistic: Arc<Semaphore>,
}

struct Session {
    /// Absent before the first step and after the last.
    tx: Option<Transaction>,
    options: TransactionOptions,
    scan: Option<Cursor>,
}

impl Transactions {
    pub fn new(engine: Arc<Engine>) -> Arc<Self> {
        let [open, pessimistic] = [MAX_OPEN, LOCKERS].map(Semaphore::new).map(Arc::new);
        Arc::new(Self { engine, open, pessimistic })
    }

    pub fn start(
        self: Arc<Self>,
        requests: Streaming<TransactRequest>,
    ) -> Result<BoxStream<TransactResponse>, Status> {
        let slot = take_slot(&self.open, "transactions")?;
        // Apart from the replies, so that a transaction whose client reads nothing can end.
        let ((replies, replied), (failure, failed)) = (mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(async move {
            let _slot = slot;
            if let Err(status) = self.converse(requests, replies).await {
                let _ = failure.try_send(Err(status));
            }
        });
        Ok(Box::pin(ReceiverStream::new(replied).map(Ok).chain(ReceiverStream::new(failed))))
    }

    /// However this ends, dropping the session rolls back what was not committed or prepared.
    async fn converse(
        &self,
        mut requests: Streaming<TransactRequest>,
        replies: mpsc::Sender<TransactResponse>,
    ) -> Result<(), Status> {
        let engine = &self.engine;
        let Some(mut request) = within(IDLE, requests.message()).await?? else { return Ok(()) };
        let begin =
            request.begin.take().ok_or_else(|| invalid("the first request needs `begin`"))?;
        let (durability, fresh) =
            (engine.durability(begin.durability)?, engine.is_fresh(begin.freshness)?);
        let idle = duration(begin.idle_timeout_ms, MAX_IDLE)?.unwrap_or(IDLE);
        let mut session = Session { tx: None, options: options(&begin, durability)?, scan: None };
        let slot = || take_slot(&self.pessimistic, "pessimistic transactions");
        let _slot = begin.pessimistic.then(slot).transpose()?;
        let mut is_confirmed = !fresh;
        loop {
            let ends = matches!(request.step, Some(Step::Commit(_) | Step::Prepare(_)));
            let reads = request.step.is_some() && !ends;
            let lane = match ends {
                _ if begin.pessimistic => Lane::Locking,
                true => Lane::Write,
                false => Lane::Read,
            };
            let expect = std::mem::take(&mut request.expect);
            let step = move |db: &Db| Ok((session.serve(db, request)?, session));
            let outcome = engine.execute(lane, expect, step).await;
            if outcome
                .as_ref()
                .map_or_else(|it| fresh && is_an_answer(it), |_| reads && !is_confirmed)
            {
                engine.confirm().await?;
                // One round vouches for a snapshot, but only for what has been read under locks.
                is_confirmed = !begin.pessimistic;
            }
            let mut reply;
            (reply, session) = outcome?;
            reply.heartbeat = match ends {
                true => engine.heartbeat(durability == Durability::Stable)?,
                false => engine.usual_heartbeat()?,
            };
            if within(idle, replies.send(reply)).await?.is_err() || ends {
                return Ok(());
            }
            let Some(next) = within(idle, requests.message()).await?? else { return Ok(()) };
            request = next;
        }
    }
}

impl Session {
    fn serve(&mut self, db: &Db, request: TransactRequest) -> Result<TransactResponse, Failure> {
        if request.begin.is_some() {
            return Err(Failure(invalid("only the first request may have `begin`")));
        }
        let tx = self.tx.take().map_or_else(|| db.begin(self.options), Ok)?;
        if !request.operations.is_empty() {
            tx.write(&write::batch(db, "", request.operations)?)?;
        }
        let mut reply = TransactResponse::default();
        let cursor = match request.step {
            None => None,
            Some(Step::Get(get)) => {
                let view = tx.keyspace(&keyspace(db, &get.keyspace)?);
                reply.value =
                    if get.for_update { view.get_for_update(get.key) } else { view.get(get.key) }?;
                None
            }
            Some(Step::Scan(scan)) => Some(open(db, &tx, scan)?),
            Some(Step::NextPage(_)) => {
                Some(self.scan.take().ok_or_else(|| Failure(invalid("no scan is under way")))?)
            }
            Some(Step::Commit(commit)) if commit.request_id.is_empty() => {
                return Ok(TransactResponse { sequence: tx.commit()?.sequence(), ..reply });
            }
            Some(Step::Commit(commit)) => {
                let done = tx.commit_once(write::request_id(&commit.request_id)?)?;
                (reply.sequence, reply.repeat) = (done.position.sequence(), done.is_repeat);
                return Ok(reply);
            }
            Some(Step::Prepare(prepare)) => {
                return Ok(TransactResponse {
                    sequence: tx.prepare(&prepare.name)?.sequence(),
                    ..reply
                });
            }
        };
        if let Some(cursor) = cursor {
            (reply.entries, self.scan) = cursor.read_page()?;
            reply.last = self.scan.is_none();
        }
        self.tx = Some(tx);
        Ok(reply)
    }
}

fn open(db: &Db, tx: &Transaction, scan: Scan) -> Result<Cursor, Failure> {
    let range = match scan.selection {
        Some(Selection::Range(range)) => range,
        Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
        None => KeyRange::default(),
    };
    let (view, bounds) = (tx.keyspace(&keyspace(db, &scan.keyspace)?), range.into_bounds());
    let entries = if scan.for_update { view.range_for_update(bounds) } else { view.range(bounds) };
    Ok(Cursor::new(entries, scan.reverse, scan.limit))
}

fn options(begin: &Begin, durability: Durability) -> Result<TransactionOptions, Status> {
    let options =
        TransactionOptions::default().pessimistic(begin.pessimistic).durability(durability);
    Ok(duration(begin.lock_timeout_ms, MAX_LOCK_WAIT)?
        .map_or(options, |it| options.lock_timeout(it)))
}

fn duration(millis: u32, most: Duration) -> Result<Option<Duration>, Status> {
    match Duration::from_millis(millis.into()) {
        duration if duration > most => {
            Err(invalid(&format!("the timeout may be at most {most:?}")))
        }
        duration => Ok(Some(duration).filter(|duration| !duration.is_zero())),
    }
}

async fn within<T>(idle: Duration, client: impl Future<Output = T>) -> Result<T, Status> {
    timeout(idle, client).await.map_err(|_| {
        Reason::TransactionIdle
            .status(format!("the transaction was rolled back after {idle:?} of silence"))
    })
}

fn take_slot(slots: &Arc<Semaphore>, what: &str) -> Result<OwnedSemaphorePermit, Status> {
    let busy = |_| Reason::Busy.status(format!("too many {what} are open; try again later"));
    slots.clone().try_acquire_owned().map_err(busy)
}

fn invalid(message: &str) -> Status {
    Reason::InvalidInput.status(message)
}
