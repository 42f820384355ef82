//! The Election service.

use machine::etcd::Span;
use rpc::{Exchange, Replies};
use tonic::Status;

use super::kv;
use super::queue::{self, Place};
use crate::call::Call;
use crate::error::Result;
use crate::watch::Follower;
use crate::wire::{KeyValue, PutRequest, ResponseHeader};
use crate::wire::{election::*, event::EventType, request_op::Request};

pub(super) async fn campaign(call: Call, request: CampaignRequest) -> Result<CampaignResponse> {
    let CampaignRequest { name, lease, value } = request;
    let mut place = Place::take(&call, &name, lease, Some(&value)).await?;
    let leader =
        LeaderKey { name, key: place.key.clone(), rev: place.revision, lease: place.lease };
    let leader = Some(leader);
    if place.old_value.take().is_some_and(|old| old != value) {
        proclaim(call, ProclaimRequest { leader: leader.clone(), value }).await?;
    }
    let front = place.reach_front().await;
    // After an error, the candidate can campaign again and has the same place.
    place.is_kept = true;
    front?.ok_or_else(not_leader)?;
    Ok(CampaignResponse { header: place.header, leader })
}

pub(super) async fn proclaim(call: Call, request: ProclaimRequest) -> Result<ProclaimResponse> {
    let LeaderKey { key, rev, lease, .. } = request.leader.ok_or_else(no_leader_key)?;
    let lease = queue::lease_or_new(&call, lease).await?;
    let put = PutRequest { key: key.clone(), value: request.value, lease, ..Default::default() };
    let reply = kv::txn(call, queue::if_created_at(&key, rev, Request::RequestPut(put))).await?;
    if reply.succeeded { Ok(ProclaimResponse { header: reply.header }) } else { Err(not_leader()) }
}

pub(super) async fn resign(call: Call, request: ResignRequest) -> Result<ResignResponse> {
    let LeaderKey { key, rev, .. } = request.leader.ok_or_else(no_leader_key)?;
    Ok(ResignResponse { header: queue::leave(call, key, rev).await?.header })
}

pub(super) async fn leader(call: Call, request: LeaderRequest) -> Result<LeaderResponse> {
    let (kv, header) = queue::first(&call, queue::front(&request.name)).await?;
    let kv = kv.ok_or_else(|| Status::unknown("election: no leader"))?;
    Ok(LeaderResponse { header: Some(header), kv: Some(kv) })
}

/// Sends each leader's key, and again whenever that proclaims a value.
pub(super) async fn observe(call: Call, exchange: Exchange) -> Result<()> {
    let (LeaderRequest { name }, mut replies) = exchange.only_request().await?;
    loop {
        let (mut leader, mut header) = queue::first(&call, queue::front(&name)).await?;
        replies.begin()?;
        if leader.is_none() {
            let mut puts = Follower::new(queue::line(&name), header, &[EventType::Put]);
            leader = puts.next(&call).await?.into_iter().find_map(|event| event.kv);
            header.revision = leader.as_ref().map_or(0, |kv| kv.mod_revision);
        }
        if let Some(leader) = leader {
            follow_leader(&call, &mut replies, leader, header).await?;
        }
    }
}

/// Returns once the leader's key has been deleted, or compaction has overtaken the call.
async fn follow_leader(
    call: &Call,
    replies: &mut Replies,
    leader: KeyValue,
    header: ResponseHeader,
) -> Result<()> {
    let mut changes =
        Follower::new(Span::key(&leader.key), header, &[EventType::Put, EventType::Delete]);
    replies.send(LeaderResponse { header: Some(header), kv: Some(leader) }).await?;
    while let events = changes.next(call).await?
        && !events.is_empty()
    {
        // The events stay charged until the last of them has been sent.
        let _memory = call.caller.share.take_reply();
        for event in events {
            let is_put = event.r#type() == EventType::Put;
            let Some(kv) = event.kv.filter(|_| is_put) else { return Ok(()) };
            let header = call.store.header(kv.mod_revision);
            replies.send(LeaderResponse { header, kv: Some(kv) }).await?;
        }
    }
    Ok(())
}

fn not_leader() -> Status {
    Status::unknown("election: not leader")
}

fn no_leader_key() -> Status {
    Status::unknown("\"leader\" field must be provided")
}
