//! Interactive transactions. Between its steps one holds its locks, but no thread.
//!
//! A transaction runs on this server, and collects its writes. Its last step turns those into a
//! command, which is proposed like any other write. In a cluster it runs on the leader, to which
//! any other member relays it.

use std::{pin::pin, time::Duration};

use backend::Led;
use lsm::{Durability, TransactionOptions};
use machine::{Outcome, View};
use rpc::{Exchange, Pool, Result};
use sealstone_proto::v1::transact_request::{Begin, Step};
use sealstone_proto::v1::{Reason, TransactRequest, TransactResponse};
use tokio::time::timeout;
use tonic::Status;

use super::relay::Upstream;
use super::session::{Session, Stepped};
use crate::call::{Call, Change, Lane};
use crate::error::depends_on_contents;

/// How long a client may be silent between steps, by default and at most.
const IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE: Duration = Duration::from_secs(300);
const MAX_LOCK_WAIT: Duration = Duration::from_secs(60);

/// The slots for open transactions. A pessimistic one takes one of each.
#[derive(Clone)]
pub(super) struct Slots {
    pub open: Pool,
    pub pessimistic: Pool,
}

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Slots) -> Result<()> {
    let party = call.share.party();
    let slot = slots.open.take(party, 1)?;
    let (mut requests, mut replies) = exchange.streams::<TransactRequest>()?;
    let first = timeout(IDLE, requests.next()).await.map_err(|_| rolled_back(IDLE))?;
    let Some(mut request) = first? else { return Ok(()) };
    let missing = || Reason::InvalidInput.status("the first request needs `begin`");
    let begin = request.begin.take().ok_or_else(missing)?;
    let durability = call.node.durability(begin.durability)?;
    let is_fresh = call.node.is_fresh(begin.freshness)?;
    let idle = duration(begin.idle_timeout_ms, MAX_IDLE)?.unwrap_or(IDLE);
    let mut tenure = None;
    if let Some(group) = call.node.backend.group() {
        let begin_there = |leader| Upstream::begin(leader, begin, request.expect.clone());
        match call.node.report(group.on_leader(&call.arrival, begin_there).await).await? {
            Led::Here(own) => tenure = Some(own),
            Led::There(upstream) => {
                return upstream?.relay(&call, request, requests, replies).await;
            }
        }
    }
    if is_fresh {
        call.node.read_barrier().await?;
    }
    let mut session = Session::new(&call, options(&begin)?, begin.pessimistic, tenure)?;
    session.hold([slot, slots.pessimistic.take(party, begin.pessimistic.into())?]);

    let mut needs_confirming = is_fresh;
    loop {
        let is_last = matches!(request.step, Some(Step::Commit(_) | Step::Prepare(_)));
        let is_read = request.step.is_some() && !is_last;
        if is_last && !begin.pessimistic {
            // The step may take locks, so one turn covers both it and its command.
            session.hold(call.node.wait_for_thread(Lane::Write, party).await);
        }
        let lane = if is_last || begin.pessimistic { Lane::Reserved } else { Lane::Read };
        let answer = answer(&call, session, request, lane, durability).await;
        let is_confirmed_now = match &answer {
            Ok(_) => is_read && needs_confirming,
            Err(refusal) => is_fresh && depends_on_contents(refusal),
        };
        if is_confirmed_now {
            call.node.confirm().await?;
            // One round vouches for a whole snapshot. Under locks, each read sees a newer state.
            needs_confirming = begin.pessimistic;
        }
        let (mut reply, rest) = answer?;
        let Some(rest) = rest else {
            // Nothing is left to roll back, however slowly the client takes the news.
            reply.heartbeat = call.heartbeat_after_write(durability == Durability::Stable)?;
            return replies.send(reply).await;
        };
        session = rest;
        reply.heartbeat = call.node.usual_heartbeat()?;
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
        // An optimistic transaction reads the snapshot that it took after the first barrier.
        if is_fresh && begin.pessimistic {
            call.node.read_barrier().await?;
        }
    }
}

/// Answers one request, and hands the session back unless that has ended it.
async fn answer(
    call: &Call,
    mut session: Session,
    mut request: TransactRequest,
    lane: Lane,
    durability: Durability,
) -> Result<(TransactResponse, Option<Session>)> {
    let expected = std::mem::take(&mut request.expect);
    let step = move |view: &View, call: &Call| Ok((session.step(view, call, request)?, session));
    match call.run_blocking(lane, expected, step).await? {
        (Stepped::Replied(reply), session) => Ok((reply, Some(session))),
        (Stepped::Ended(action, transaction), session) => {
            let (transaction, tenure) = (Some(transaction), session.tenure);
            let held = Box::new(session);
            let change = Change { action, durability, lane, transaction, tenure, held };
            let applied = call.propose(&[], change).await?;
            let repeat = applied.outcome == Outcome::AlreadyApplied;
            Ok((
                TransactResponse { sequence: applied.position, repeat, ..Default::default() },
                None,
            ))
        }
    }
}

/// The transaction is charged to its client's memory, so it takes nothing of the engine's budget.
fn options(begin: &Begin) -> Result<TransactionOptions> {
    let options = TransactionOptions::default().outside_budget().pessimistic(begin.pessimistic);
    let lock_timeout = duration(begin.lock_timeout_ms, MAX_LOCK_WAIT)?;
    Ok(lock_timeout.map_or(options, |timeout| options.lock_timeout(timeout)))
}

/// A timeout in a request, where 0 means the default.
fn duration(millis: u32, most: Duration) -> Result<Option<Duration>> {
    let duration = Duration::from_millis(millis.into());
    if duration > most {
        return Err(Reason::InvalidInput.status(format!("the timeout may be at most {most:?}")));
    }
    Ok(Some(duration).filter(|duration| !duration.is_zero()))
}

fn rolled_back(idle: Duration) -> Status {
    Reason::TransactionIdle
        .status(format!("the transaction was rolled back after {idle:?} of silence"))
}
