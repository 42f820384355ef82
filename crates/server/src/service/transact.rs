//! Interactive transactions. Between its steps one holds its locks, but no thread.
//!
//! A transaction runs on this server, and collects its writes. Its last step turns those into a
//! command, which is proposed like any other write. In a cluster that happens on the leaders of its
//! shards.

use std::{pin::pin, time::Duration};

use cluster::TICK;
use lsm::{Durability, TransactionOptions};
use machine::View;
use rpc::{Charge, Exchange, Pool, Result};
use sealstone_proto::v1::transact_request::{Begin, Step};
use sealstone_proto::v1::{Reason, TransactRequest, TransactResponse};
use tokio::time::timeout;
use tonic::Status;

use super::routed_session::RoutedSession;
use super::session::{Session, Stepped, reply_to_end};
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

/// A transaction that has begun.
enum Open {
    Own(Box<Own>),
    Routed(Box<RoutedSession>),
}

/// A transaction on a single server.
struct Own {
    session: Session,
    durability: Durability,
    is_fresh: bool,
    is_pessimistic: bool,
    /// Whether its next read needs a round of the witnesses.
    needs_confirming: bool,
}

pub(super) async fn serve(call: Call, exchange: Exchange, slots: Slots) -> Result<()> {
    let party = call.share.party();
    let slot = slots.open.take(party, 1)?;
    let (mut requests, mut replies) = exchange.streams::<TransactRequest>()?;
    let first = timeout(IDLE, requests.next()).await.map_err(|_| rolled_back(IDLE))?;
    let Some(mut request) = first? else { return Ok(()) };
    let missing = || Reason::InvalidInput.status("the first request needs `begin`");
    let begin = request.begin.take().ok_or_else(missing)?;
    let idle = duration(begin.idle_timeout_ms, MAX_IDLE)?.unwrap_or(IDLE);
    let slots = [slot, slots.pessimistic.take(party, begin.pessimistic.into())?];
    let mut open = Open::begin(&call, &begin, slots).await?;
    loop {
        if request.begin.is_some() {
            return Err(Reason::InvalidInput.status("only the first request may have `begin`"));
        }
        let (mut reply, rest) = open.answer(&call, request).await?;
        // Without a rest nothing is left to roll back, however slowly the client takes the news.
        let Some(rest) = rest else { return replies.send(reply).await };
        open = rest;
        reply.heartbeat = call.usual_heartbeat()?;
        let mut sent = pin!(replies.send(reply));
        let Ok(outcome) = timeout(idle, &mut sent).await else {
            // The locks go at once, and the client learns of it after the whole reply.
            open.roll_back().await;
            return sent.await.and(Err(rolled_back(idle)));
        };
        outcome?;
        let next = timeout(idle, requests.next()).await.map_err(|_| rolled_back(idle))?;
        let Some(next) = next? else {
            // The end of this call tells the client that its locks are gone.
            open.roll_back().await;
            return Ok(());
        };
        request = next;
    }
}

impl Open {
    async fn begin(call: &Call, begin: &Begin, slots: [Charge; 2]) -> Result<Self> {
        let durability = call.node.durability(begin.durability)?;
        let (is_fresh, is_pessimistic) = (call.node.is_fresh(begin.freshness)?, begin.pessimistic);
        let lock_timeout = duration(begin.lock_timeout_ms, MAX_LOCK_WAIT)?;
        if let Some(routed) = &call.routed {
            // The first tick may come at once, so it does not count.
            let lock_ticks =
                lock_timeout.map(|timeout| timeout.div_duration_f64(TICK).ceil() as u64 + 1);
            let options = shards::TransactionOptions { is_pessimistic, is_fresh, lock_ticks };
            let transaction = call.node.report(Box::pin(routed.begin(options)).await).await?;
            return Ok(Self::Routed(RoutedSession { transaction, slots }.into()));
        }
        // The transaction is charged to its client's memory, so it takes nothing of the engine's budget.
        let options = TransactionOptions::default().outside_budget().pessimistic(is_pessimistic);
        let options = lock_timeout.map_or(options, |timeout| options.lock_timeout(timeout));
        let mut session = Session::new(call, options, is_pessimistic)?;
        session.hold(slots);
        Ok(Self::Own(
            Own { session, durability, is_fresh, is_pessimistic, needs_confirming: is_fresh }
                .into(),
        ))
    }

    /// Answers one request, and hands the transaction back unless that has ended it.
    async fn answer(
        self,
        call: &Call,
        request: TransactRequest,
    ) -> Result<(TransactResponse, Option<Self>)> {
        match self {
            Self::Own(own) => {
                let (reply, rest) = own.answer(call, request).await?;
                Ok((reply, rest.map(|own| Self::Own(own.into()))))
            }
            Self::Routed(routed) => {
                let (reply, rest) = Box::pin(routed.answer(call, request)).await?;
                Ok((reply, rest.map(|routed| Self::Routed(routed.into()))))
            }
        }
    }

    /// Returns once the locks are gone.
    async fn roll_back(self) {
        if let Self::Routed(routed) = self {
            Box::pin(routed.transaction.roll_back()).await;
        }
    }
}

impl Own {
    async fn answer(
        self,
        call: &Call,
        request: TransactRequest,
    ) -> Result<(TransactResponse, Option<Self>)> {
        let Self { mut session, durability, is_fresh, is_pessimistic, mut needs_confirming } = self;
        let is_last = matches!(request.step, Some(Step::Commit(_) | Step::Prepare(_)));
        let is_read = request.step.is_some() && !is_last;
        if is_last && !is_pessimistic {
            // The step may take locks, so one turn covers both it and its command.
            session.hold(call.node.wait_for_thread(Lane::Write, call.share.party()).await);
        }
        let lane = if is_last || is_pessimistic { Lane::Reserved } else { Lane::Read };
        let answer = take_step(call, session, request, lane, durability).await;
        let is_confirmed_now = match &answer {
            Ok(_) => is_read && needs_confirming,
            Err(refusal) => is_fresh && depends_on_contents(refusal),
        };
        if is_confirmed_now {
            call.node.confirm().await?;
            // One round vouches for a whole snapshot. Under locks, each read sees a newer state.
            needs_confirming = is_pessimistic;
        }
        let (reply, rest) = answer?;
        Ok((
            reply,
            rest.map(|session| Self {
                session,
                durability,
                is_fresh,
                is_pessimistic,
                needs_confirming,
            }),
        ))
    }
}

async fn take_step(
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
            let (transaction, held) = (Some(transaction), Box::new(session));
            let change = Change { action, durability, lane, transaction, held };
            Ok((reply_to_end(call.propose(&[], change).await?), None))
        }
    }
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
