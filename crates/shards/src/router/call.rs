//! One client's call, and the way of its requests to the shards.

use std::sync::Arc;

use machine::Principal;
use machine::audit::Origin;
use machine::command::{Action, Command};
use machine::shard::ShardId;
use parking_lot::Mutex;
use replication::FIRST_GROUP;
use rpc::Party;
use sealstone_proto::v1::Actor;

use super::retry::Retry;
use super::seen::{Covered, Seen};
use crate::context::Context;
use crate::driver::State;
use crate::error::{Error, Result};
use crate::participant::Participant;
use crate::peers::Route;
use crate::request::{Ask, Caller, Reply, Request};

/// What the calls through one member share.
pub(crate) struct Router {
    pub cx: Arc<Context>,
    pub participant: Arc<Participant>,
    pub(super) covered: Mutex<Covered>,
}

impl Router {
    pub fn new(cx: Arc<Context>) -> Self {
        Self { participant: Arc::new(Participant::new(cx.clone())), cx, covered: Mutex::default() }
    }

    pub fn call(self: &Arc<Self>, principal: Principal, party: Party) -> Call {
        Call {
            router: self.clone(),
            principal,
            party,
            actor: Actor::default(),
            seen: Arc::default(),
        }
    }

    /// A call in the member's own name.
    pub fn own_call(self: &Arc<Self>) -> Call {
        self.call(Principal::Owner, Party::Server)
    }
}

/// One client's call to the cluster. It keeps what the call's heartbeat must cover. Clones are the
/// same call.
#[derive(Clone)]
pub struct Call {
    pub(super) router: Arc<Router>,
    pub(super) principal: Principal,
    pub(super) party: Party,
    actor: Actor,
    pub(super) seen: Arc<Mutex<Seen>>,
}

impl Call {
    /// The same call, which the audit trail has as that of `actor`.
    #[must_use]
    pub fn by(self, actor: Actor) -> Self {
        Self { actor, ..self }
    }

    /// A command with the call's rights.
    pub(super) fn command(&self, action: Action) -> Command {
        Command::new(self.principal, action).by(self.origin())
    }

    fn origin(&self) -> Origin {
        Origin { time_micros: self.cx().runtime.time_micros(), actor: self.actor.clone() }
    }

    pub(crate) fn cx(&self) -> &Arc<Context> {
        &self.router.cx
    }

    /// The address of a member that any call to the shard may go to. That is this one if it can be.
    pub(super) fn nearest(&self, route: &Route) -> Result<String> {
        let can_serve = |state: &State| {
            let is_current =
                state.replica.as_ref().is_some_and(|it| it.generation == route.generation);
            // A member that cannot write its first group says so, and its clients go to another.
            is_current && state.is_ready && (!state.is_stalled || route.id == FIRST_GROUP)
        };
        match self.cx().handles.get(route.id).is_some_and(|group| group.inspect(can_serve)) {
            true => Ok(self.cx().identity.read().address.clone()),
            false => self.leader(route),
        }
    }

    pub(super) fn leader(&self, route: &Route) -> Result<String> {
        self.cx().directory.leader(route.id).ok_or(Error::Elsewhere)
    }

    /// Makes one request of the replica at `address`.
    pub(super) async fn send_to(&self, route: &Route, address: &str, ask: Ask) -> Result<Reply> {
        let request = Request {
            shard: route.id,
            generation: route.generation,
            range_version: route.range.version,
            caller: Caller::new(self.principal, self.party, self.origin()),
            expected: self.seen.lock().point_in(route.id),
            ask: Some(ask),
        };
        let reply = match self.cx().is_own(address) {
            true => self.router.participant.serve(request).await,
            false => self.cx().call_peer(address, request).await,
        }?;
        self.note_reply(route.id, &reply);
        Ok(reply)
    }

    /// Makes one request of any replica.
    pub(crate) async fn send(&self, route: &Route, ask: Ask) -> Result<Reply> {
        self.send_to(route, &self.nearest(route)?, ask).await
    }

    /// Makes one request of the leader.
    pub(crate) async fn send_to_leader(&self, route: &Route, ask: Ask) -> Result<Reply> {
        self.send_to(route, &self.leader(route)?, ask).await
    }

    /// Makes a request that needs no answer.
    pub(super) fn tell(&self, route: Arc<Route>, address: String, ask: Ask) {
        let call = self.clone();
        self.cx().spawn(async move { drop(call.send_to(&route, &address, ask).await) });
    }

    /// Has `action` applied to the shard as `route` has it, at most once.
    pub(crate) async fn propose(&self, route: &Route, action: Action) -> Result<Reply> {
        let command = self.command(action).for_range(route.range.version);
        self.send(route, Ask::Propose(command)).await
    }

    /// Makes a request that does no harm if it is served twice, of the shard `id` whatever keys it
    /// has, until it is answered.
    pub(crate) async fn insist(&self, id: ShardId, ask: Ask) -> Result<Reply> {
        let mut retry = Retry::new(self.cx());
        loop {
            let attempt = async { self.send(&*self.cx().directory.route(id)?, ask.clone()).await };
            if let Some(reply) = retry.settle(attempt.await.map_err(Error::of_read)).await {
                return reply;
            }
        }
    }
}
