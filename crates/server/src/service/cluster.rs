//! The calls of `sealstone.v1.Cluster`. They need no store, as they are how a member gets one.

use std::sync::Arc;
use std::time::Duration;

use backend::Member;
use cluster::TICK;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use lsm::KeyFile;
use machine::Keys;
use machine::audit::{event, event_on};
use machine::shard::Place;
use replication::{KeyStep, MAX_SLOTS, Recovery};
use rpc::{Exchange, Result};
use sealstone_proto::v1::{self, Reason};
use shards::status_of;
use tonic::Status;
use zeroize::Zeroizing;

use super::policy;
use crate::call::Visitor;
use crate::error::{Failure, interrupted};
use crate::limits::MAX_EXPECTED;
use crate::net::check_peer_address;
use crate::sponsor::Sponsor;

/// How long each step of a recovery waits for the members, by default and at most.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RECOVERY_TIMEOUT: Duration = Duration::from_secs(600);

const MAX_COPIES: u32 = 9;
const MIN_SPLIT_BYTES: u64 = 1 << 20;

/// Hands a call to the handler of `method`.
pub(super) fn serve(
    method: &str,
    member: Arc<Member>,
    sponsor: Option<Arc<Sponsor>>,
    visitor: Visitor,
    exchange: Exchange,
) -> BoxFuture<'static, Result<()>> {
    macro_rules! unary {
        ($handler:path) => {
            exchange.unary(|request| $handler(member, visitor, request)).boxed()
        };
    }
    match method {
        "GetMember" => unary!(get_member),
        "ListMembers" => unary!(list_members),
        "ListLeads" => unary!(list_leads),
        "Found" => unary!(found),
        "AddMember" => unary!(add_member),
        "RemoveMember" => unary!(remove_member),
        "Split" => unary!(split),
        "Configure" => unary!(configure),
        "Recover" => unary!(recover),
        "StepKey" => unary!(step_key),
        "SetPolicy" => {
            exchange.unary(|request| policy::set(member, sponsor, visitor, request)).boxed()
        }
        "GetPolicy" => unary!(policy::get),
        _ => async { Err(Status::unimplemented("this server has no such method")) }.boxed(),
    }
}

async fn get_member(
    member: Arc<Member>,
    _: Visitor,
    _: v1::GetMemberRequest,
) -> Result<v1::Member> {
    Ok(member.roster().describe())
}

async fn list_members(
    member: Arc<Member>,
    visitor: Visitor,
    _: v1::ListMembersRequest,
) -> Result<v1::ListMembersResponse> {
    Ok(member.roster().list(&visitor.rights).await)
}

async fn list_leads(
    member: Arc<Member>,
    visitor: Visitor,
    _: v1::ListLeadsRequest,
) -> Result<v1::ListLeadsResponse> {
    Ok(v1::ListLeadsResponse { leads: member.roster().leads(&visitor.rights) })
}

async fn found(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::FoundRequest,
) -> Result<v1::FoundResponse> {
    let most = request.most_operations.try_into().ok().filter(|&most| most > 0);
    let address = peer_address(request.peer_address)?;
    let event = event("found", &address);
    member.group().found(address, most.unwrap_or(usize::MAX)).await.map_err(Failure::from)?;
    visitor.note(event).await;
    Ok(v1::FoundResponse {})
}

async fn add_member(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::AddMemberRequest,
) -> Result<v1::AddMemberResponse> {
    let address = peer_address(request.peer_address)?;
    let event = event("add-member", &address);
    visitor.change(&member, event, member.group().add(address).map_err(status_of)).await?;
    Ok(v1::AddMemberResponse {})
}

async fn remove_member(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::RemoveMemberRequest,
) -> Result<v1::RemoveMemberResponse> {
    let address = peer_address(request.peer_address)?;
    let event = event("remove-member", &address);
    visitor.change(&member, event, member.group().remove(address).map_err(status_of)).await?;
    Ok(v1::RemoveMemberResponse {})
}

async fn split(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::SplitRequest,
) -> Result<v1::SplitResponse> {
    let place = Place::new(&request.keyspace, &request.key);
    let event = event_on("split", &place.keyspace, Keys::One(&place.key));
    // The split goes on if the owner leaves.
    let task = tokio::spawn(async move {
        visitor.change(&member, event, member.shards().split(&place).err_into()).await
    });
    task.await.map_err(|_| interrupted())??;
    Ok(v1::SplitResponse {})
}

async fn configure(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::ConfigureRequest,
) -> Result<v1::ConfigureResponse> {
    let v1::ConfigureRequest { copies, split_bytes } = request;
    if copies.is_some_and(|it| !(1..=MAX_COPIES).contains(&it))
        || split_bytes.is_some_and(|it| it < MIN_SPLIT_BYTES)
    {
        return Err(
            Reason::InvalidInput.status("a shard has 1 to 9 copies, and splits at 1 MiB or more")
        );
    }
    let settings = [("copies", copies.map(u64::from)), ("split-bytes", split_bytes)];
    let given = settings.iter().filter_map(|(name, value)| Some(format!("{name} {}", (*value)?)));
    let event = event("configure", Vec::from_iter(given).join(", "));
    visitor
        .change(&member, event, member.shards().configure(copies, split_bytes).err_into())
        .await?;
    Ok(v1::ConfigureResponse {})
}

async fn recover(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::RecoverRequest,
) -> Result<v1::RecoverResponse> {
    let v1::RecoverRequest { peer_address: own, peers, accept_loss, timeout_ms, expect } = request;
    let timeout = match timeout_ms {
        0 => RECOVERY_TIMEOUT,
        millis => Duration::from_millis(millis.into()),
    };
    if timeout > MAX_RECOVERY_TIMEOUT || peers.len() > 2 * MAX_SLOTS || expect.len() > MAX_EXPECTED
    {
        let message = "a recovery takes up to ten minutes a step, 32 peers and 16 heartbeats";
        return Err(Reason::LimitExceeded.status(message));
    }
    let recovery = Recovery {
        address: peer_address(own)?,
        peers: peers.into_iter().map(peer_address).collect::<Result<_>>()?,
        heartbeats: expect,
        accept_loss,
        patience: timeout.div_duration_f64(TICK).ceil() as u64,
        ..Recovery::default()
    };
    // A recovery that had begun only some of its groups would leave the rest to the next one.
    let task = tokio::spawn(async move {
        let (generation, lost) = member.shards().recover(recovery).await?;
        let loss = if lost { ", with a loss" } else { "" };
        visitor.note(event("recover", format!("generation {generation}{loss}"))).await;
        Ok::<_, Status>((generation, lost))
    });
    let (generation, lost) = task.await.map_err(|_| interrupted())??;
    Ok(v1::RecoverResponse { generation, lost })
}

async fn step_key(
    member: Arc<Member>,
    visitor: Visitor,
    request: v1::StepKeyRequest,
) -> Result<v1::StepKeyResponse> {
    let step = request.step();
    let key = KeyFile::parse(&Zeroizing::new(request.key_file)).map_err(Failure::from)?;
    let (step, name) = match step {
        v1::KeyStep::Accept => (KeyStep::Accept, "accept the new key"),
        v1::KeyStep::Use => (KeyStep::Use, "use the new key"),
        v1::KeyStep::Forget => (KeyStep::Forget, "forget the old key"),
        v1::KeyStep::Unspecified => {
            return Err(Reason::InvalidInput.status("this member knows no such step"));
        }
    };
    let event =
        event("rotate-key", format!("{name} at {}", member.roster().describe().peer_address));
    let step = member.rotation().step(step, key).map_err(|cause| Failure::from(cause).into());
    visitor.change(&member, event, step).await?;
    Ok(v1::StepKeyResponse {})
}

fn peer_address(text: String) -> Result<String> {
    check_peer_address(&text).map_err(|why| Reason::InvalidInput.status(why))?;
    Ok(text)
}
