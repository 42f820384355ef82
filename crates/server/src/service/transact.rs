//! Interactive transactions. Between its steps one holds its locks, but no thread.

use std::{pin::pin, sync::Arc, time::Duration};

use lsm::{Db, Durability, Transaction, TransactionOptions};
use rpc::{Charge, Exchange, Pool};
use sealstone_proto::v1::transact_request::{Begin, Scan, Step, scan::Selection};
use sealstone_proto::v1::{KeyRange, Reason, Right, TransactRequest, TransactResponse};
use tokio::time::timeout;
use tonic::Status;

use super::cursor::{Cursor, Query};
use super::{Reply, write};
use crate::engine::{Lane, is_an_answer};
use crate::{access::Rights, call::Call, error::Failure};

const IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE: Duration = Duration::from_secs(300);
const MAX_LOCK_WAIT: Duration = Duration::from_secs(60);

/// Slots for open transactions.
#[derive(Clone)]
pub(super) struct Slots {
    pub open: Pool,
    pub pessimistic: Pool,
}

/// Dropping it rolls back what was not committed or prepared.
struct Session {
    /// Absent before the first step and after the last.
    tx: Option<Transaction>,
    options: TransactionOptions,
    pessimistic: bool,
    rights: Arc<Rights>,
    /// Why it may not be prepared, which would lock all that it has read.
    unlockable: Option<Status>,
    scan: Option<Cursor>,
    /// For its writes, reads and locks.
    memory: Charge,
    /// They are kept here because a step goes on, on its thread, after its client has left.
    _slots: (Charge, Charge),
}

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Slots) -> Reply<()> {
    let party = call.share.party();
    let slot = slots.open.take(party, 1)?;
    let (mut requests, mut replies) = exchange.streams::<TransactRequest>()?;
    let first = timeout(IDLE, requests.next()).await.map_err(|_| rolled_back(IDLE))?;
    let Some(mut request) = first? else { return Ok(()) };
    let begin = request.begin.take().ok_or_else(|| invalid("the first request needs `begin`"))?;
    let durability = call.durability(begin.durability)?;
    let fresh = call.is_fresh(begin.freshness)?;
    let idle = duration(begin.idle_timeout_ms, MAX_IDLE)?.unwrap_or(IDLE);
    let rights = call.rights();
    let may_write = rights.require_anywhere(Right::Write);
    if begin.pessimistic {
        may_write.clone()?;
    }
    let mut session = Session {
        tx: None,
        options: options(&begin, durability)?,
        pessimistic: begin.pessimistic,
        rights,
        unlockable: may_write.err(),
        scan: None,
        memory: call.share.charge(),
        _slots: (slot, slots.pessimistic.take(party, begin.pessimistic.into())?),
    };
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
        let step = move |db: &Db, call: &Call| {
            let _writing = ends.then(|| call.access.begin_write(call.client));
            Ok((session.serve(db, call, request)?, session))
        };
        let outcome = call.execute(lane, expect, step).await;
        if outcome.as_ref().map_or_else(|it| fresh && is_an_answer(it), |_| reads && !is_confirmed)
        {
            call.confirm().await?;
            // One round vouches for a snapshot, but only for what has been read under locks.
            is_confirmed = !begin.pessimistic;
        }
        let mut reply;
        (reply, session) = outcome?;
        if ends {
            // Nothing is left to roll back, however slowly the client takes the news.
            drop(session);
            reply.heartbeat = call.heartbeat(durability == Durability::Stable)?;
            return replies.send(reply).await;
        }
        reply.heartbeat = call.usual_heartbeat()?;
        let mut sent = pin!(replies.send(reply));
        let Ok(outcome) = timeout(idle, &mut sent).await else {
            // The locks go at once, and the client learns of it after the whole reply.
            drop(session);
            return sent.await.and(Err(rolled_back(idle)));
        };
        outcome?;
        let next = timeout(idle, requests.next()).await.map_err(|_| rolled_back(idle))?;
        let Some(next) = next? else { return Ok(()) };
        request = next;
    }
}

impl Session {
    fn serve(
        &mut self,
        db: &Db,
        call: &Call,
        request: TransactRequest,
    ) -> Result<TransactResponse, Failure> {
        if request.begin.is_some() {
            return Err(invalid("only the first request may have `begin`").into());
        }
        // What was buffered under the old rights must not be committed under the new.
        if !Arc::ptr_eq(&self.rights, &call.rights()) {
            call.rights().require_anywhere(Right::Read)?;
            return Err(Failure::new(
                Reason::Conflict,
                "the client's rights have changed; begin again",
            ));
        }
        let tx = self.tx.take().map_or_else(|| db.begin(self.options), Ok)?;
        if !request.operations.is_empty() {
            tx.write(&write::batch(db, &self.rights, "", request.operations)?)?;
        }
        let mut reply = TransactResponse::default();
        let cursor = match request.step {
            None => None,
            Some(Step::Get(get)) => {
                let view =
                    tx.keyspace(&self.rights.key(db, &get.keyspace, Right::Read, &get.key)?);
                self.note_lockable(
                    self.rights.require(&get.keyspace, Right::Write, |it| get.key.starts_with(it)),
                )?;
                reply.value =
                    if get.for_update { view.get_for_update(get.key) } else { view.get(get.key) }?;
                call.share.reserve_reply(reply.value.as_ref().map_or(0, Vec::len))?;
                None
            }
            Some(Step::Scan(scan)) => Some(self.open(db, call, &tx, scan)?),
            Some(Step::NextPage(_)) => {
                Some(self.scan.take().ok_or_else(|| invalid("no scan is under way"))?)
            }
            Some(Step::Commit(commit)) if commit.request_id.is_empty() => {
                return Ok(TransactResponse { sequence: tx.commit()?.sequence(), ..reply });
            }
            Some(Step::Commit(commit)) => {
                let done = tx.commit_once(write::request_id(call, &commit.request_id)?)?;
                (reply.sequence, reply.repeat) = (done.position.sequence(), done.is_repeat);
                return Ok(reply);
            }
            Some(Step::Prepare(prepare)) => {
                self.unlockable.take().map_or(Ok(()), Err)?;
                let position = call.prepared.prepare(db, tx, &(call.scope() + &prepare.name))?;
                return Ok(TransactResponse { sequence: position.sequence(), ..reply });
            }
        };
        if let Some(cursor) = cursor {
            (reply.entries, self.scan) = cursor.read_page(call)?;
            reply.last = self.scan.is_none();
        }
        self.memory.resize(tx.memory())?;
        self.tx = Some(tx);
        Ok(reply)
    }

    /// A lock keeps others from writing, so it takes the right to write.
    fn note_lockable(&mut self, may_write: Reply<()>) -> Reply<()> {
        if self.pessimistic {
            return may_write;
        }
        self.unlockable = self.unlockable.take().or(may_write.err());
        Ok(())
    }

    fn open(
        &mut self,
        db: &Db,
        call: &Call,
        tx: &Transaction,
        scan: Scan,
    ) -> Result<Cursor, Failure> {
        let Scan { keyspace, selection, reverse, limit, for_update } = scan;
        let range = match selection {
            Some(Selection::Range(range)) => range,
            Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
            None => KeyRange::default(),
        };
        let view = tx.keyspace(&self.rights.range(db, &keyspace, Right::Read, &range)?);
        self.note_lockable(self.rights.require(&keyspace, Right::Write, |it| range.is_within(it)))?;
        let bounds = range.clone().into_bounds();
        let entries = if for_update { view.range_for_update(bounds) } else { view.range(bounds) };
        Ok(Cursor::new(call, Query { keyspace, range, reverse, limit }, entries))
    }
}

fn options(begin: &Begin, durability: Durability) -> Result<TransactionOptions, Status> {
    let options = TransactionOptions::default()
        .outside_budget()
        .pessimistic(begin.pessimistic)
        .durability(durability);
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

fn rolled_back(idle: Duration) -> Status {
    Reason::TransactionIdle
        .status(format!("the transaction was rolled back after {idle:?} of silence"))
}

fn invalid(message: &str) -> Status {
    Reason::InvalidInput.status(message)
}
