//! Sending a call, and sending it again to another endpoint when that is safe.
//!
//! - With one endpoint, a call is sent once and its error is returned as it is.
//! - A try has had no effect if no connection could be opened for it, or if the answer is `Closed`
//!   or `NoQuorum`. Any call is then sent again.
//! - After a try that may have had an effect, the call's [`Effect`] decides.
//! - Once a write is in doubt, only a success settles it. A later refusal says nothing about the
//!   earlier try, so the call fails with `OutcomeUnknown`.

use std::{error::Error as _, iter, sync::Arc, time::Duration};

use tonic::{ConnectError, Response, Status};

use crate::backoff::Backoff;
use crate::endpoints::{Endpoints, HEAD_START, Peer, Route, Rpc, is_endpoints_fault};
use crate::{Client, Error, Freshness, Reason, Result};

/// For how long after its first failure a call starts new tries.
pub(crate) const FAIL_OVER_FOR: Duration = Duration::from_secs(15);
/// The time that a search for an endpoint gets, even if the call has less left.
const SHORTEST_SEARCH: Duration = Duration::from_secs(5);
const LONGEST_HEAD_START: Duration = Duration::from_secs(1);

/// Where a client's calls go.
#[derive(Clone)]
pub(crate) enum Target {
    One(Arc<Peer>),
    Several(Arc<Endpoints>),
}

/// What a call does to the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing.
    Read,
    /// It carries a request id, or does no harm if it is applied twice.
    Repeatable,
    /// It must not be applied twice, and the store could not tell a repeat.
    Once,
}

pub(crate) type Reply<T> = std::result::Result<Response<T>, Status>;

impl Client {
    pub(crate) fn fails_over(&self) -> bool {
        matches!(self.target, Target::Several(_))
    }

    /// A clone whose calls try the leader of this key first.
    pub(crate) fn near(&self, keyspace: &str, key: &[u8]) -> Self {
        let Target::Several(endpoints) = &self.target else { return self.clone() };
        let keyspace = if keyspace.is_empty() { &self.keyspace } else { keyspace };
        Self { leader: endpoints.leader_of(keyspace, key), ..self.clone() }
    }

    /// The same for a read. One that need not be fresh is served by any copy, and so stays where it is.
    pub(crate) fn reading_near(&self, key: &[u8]) -> Self {
        if self.freshness == i32::from(Freshness::Local) {
            self.clone()
        } else {
            self.near("", key)
        }
    }

    /// Has `rpc` send `request`, as often as `effect` allows.
    pub(crate) async fn send<R: Clone, T, F: Future<Output = Reply<T>>>(
        &self,
        effect: Effect,
        request: R,
        rpc: impl Fn(Rpc, R) -> F,
    ) -> Result<T> {
        Ok(self.send_routed(effect, request, rpc).await?.0)
    }

    /// Like [`send`](Self::send), and says which of several endpoints has answered.
    pub(crate) async fn send_routed<R: Clone, T, F: Future<Output = Reply<T>>>(
        &self,
        effect: Effect,
        request: R,
        rpc: impl Fn(Rpc, R) -> F,
    ) -> Result<(T, Option<Route>)> {
        let endpoints = match &self.target {
            Target::Several(endpoints) => endpoints,
            Target::One(peer) => {
                let reply = rpc(peer.rpc(), request).await.map_err(Error::from_status)?;
                return Ok((reply.into_inner(), None));
            }
        };
        let mut failures = Failures { effect, doubt: None, telling: None };
        // The time counts from the first failure, so a long call has as much of it as a short one.
        let mut backoff = None;
        loop {
            let (error, was_sent) = match self.route(endpoints, backoff.as_ref()).await {
                Ok(route) => {
                    let reply = rpc(route.peer.rpc(), request.clone());
                    match wait_for(reply, &route, effect).await {
                        Ok(reply) => return Ok((reply, Some(route))),
                        Err(failure) => failure,
                    }
                }
                Err(error) => (error, false),
            };
            let backoff = backoff.get_or_insert_with(|| Backoff::new(self.fail_over_for));
            if !failures.allow_another_try(&error, was_sent) {
                return Err(failures.conclude(error));
            }
            if !backoff.pause().await {
                let telling = failures.telling.take();
                return Err(failures.conclude(telling.unwrap_or(error)));
            }
        }
    }

    async fn route(&self, endpoints: &Arc<Endpoints>, backoff: Option<&Backoff>) -> Result<Route> {
        if let Some(leader) = self.leader.as_ref().filter(|_| backoff.is_none()) {
            return Ok(leader.clone());
        }
        let spent = backoff.map_or(Duration::ZERO, Backoff::elapsed);
        let left = backoff.map_or(self.fail_over_for, Backoff::time_left);
        // The head start grows, or a near endpoint that refuses would always beat a far one.
        endpoints
            .route(spent.clamp(HEAD_START, LONGEST_HEAD_START), left.max(SHORTEST_SEARCH))
            .await
    }
}

/// Waits for one try. A failure comes with whether the request may have left the client.
async fn wait_for<T>(
    reply: impl Future<Output = Reply<T>>,
    route: &Route,
    effect: Effect,
) -> std::result::Result<T, (Error, bool)> {
    // A channel tries to connect for each queued call in turn, and each try may take seconds. So
    // the calls that can be sent again leave the queue when the first try fails.
    let (error, was_sent) = tokio::select! {
        biased;
        reply = reply => match reply {
            Ok(reply) => return Ok(reply.into_inner()),
            Err(status) => {
                let was_sent = !failed_to_connect(&status);
                (Error::from_status(status), was_sent)
            }
        },
        () = route.peer.unreachable.notified(), if effect != Effect::Once => {
            (Error::Connection("it cannot be reached".into()), true)
        }
    };
    route.report(&error);
    if !was_sent {
        route.peer.unreachable.notify_waiters();
    }
    Err((route.peer.name_in(error), was_sent))
}

/// tonic gives a `ConnectError` only to a request that it has not handed to any connection.
fn failed_to_connect(status: &Status) -> bool {
    iter::successors(status.source(), |&cause| cause.source()).any(|it| it.is::<ConnectError>())
}

/// What the failed tries of one call have shown.
struct Failures {
    effect: Effect,
    /// The first failure after which the write may have been applied.
    doubt: Option<Error>,
    /// The latest of the failures that say most about why the store is not available.
    telling: Option<Error>,
}

impl Failures {
    /// Records a failure, and says whether the call may be sent again.
    fn allow_another_try(&mut self, error: &Error, was_sent: bool) -> bool {
        let may_have_applied = self.effect != Effect::Read
            && was_sent
            && matches!(error.reason(), None | Some(Reason::OutcomeUnknown));
        if may_have_applied {
            self.doubt.get_or_insert_with(|| error.clone());
        }
        if self.telling.as_ref().is_none_or(|old| weight(old) <= weight(error)) {
            self.telling = Some(error.clone());
        }
        if may_have_applied {
            return self.effect == Effect::Repeatable;
        }
        // A write in doubt is worth waiting for, and its lost try may hold the client's share.
        is_endpoints_fault(error) || (self.doubt.is_some() && error.reason() == Some(Reason::Busy))
    }

    /// The error for a call that ends with `error`.
    fn conclude(self, error: Error) -> Error {
        match (self.doubt, error.reason()) {
            // These leave a write's outcome open already, and tampering must not be hidden.
            (None, _) | (_, Some(Reason::OutcomeUnknown | Reason::Tampered)) => error,
            (Some(doubt), _) if self.effect == Effect::Once => outcome_unknown(doubt),
            (Some(doubt), _) => outcome_unknown(format_args!("{doubt}; and then: {error}")),
        }
    }
}

/// A server's answer says more than its absence, and a lost quorum more than one shutdown.
fn weight(error: &Error) -> u8 {
    match error.reason() {
        None => 0,
        Some(Reason::Closed) => 1,
        Some(_) => 2,
    }
}

pub(crate) fn outcome_unknown(cause: impl std::fmt::Display) -> Error {
    let message = format!("the write may or may not have been applied: {cause}");
    Error::store(Reason::OutcomeUnknown, message)
}
