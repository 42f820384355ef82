//! The calls of `sealstone.v1.Cluster`. They need no store, as they are how a member gets one.

use std::sync::Arc;
use std::time::Duration;

use backend::Member;
use cluster::TICK;
use futures_util::future::{BoxFuture, FutureExt};
use lsm::KeyFile;
use machine::Rights;
use machine::shard::Place;
use replication::{KeyStep, MAX_SLOTS, Recovery};
use rpc::{Exchange, Result};
use sealstone_proto::v1::{self, Reason};
use tonic::Status;
use zeroize::Zeroizing;

use super::policy;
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
    rights: Arc<Rights>,
    exchange: Exchange,
) -> BoxFuture<'static, Result<()>> {
    macro_rules! unary {
        ($handler:path) => {
            exchange.unary(|request| $handler(member, request)).boxed()
        };
    }
    match method {
        "GetMember" => unary!(get_member),
        "ListMembers" => exchange.unary(|request| list_members(member, rights, request)).boxed(),
        "ListLeads" => exchange.unary(|request| list_leads(member, rights, request)).boxed(),
        "Found" => unary!(found),
        "AddMember" => unary!(add_member),
        "RemoveMember" => unary!(remove_member),
        "Split" => unary!(split),
        "Configure" => unary!(configure),
        "Recover" => unary!(recover),
        "StepKey" => unary!(step_key),
        "SetPolicy" => exchange.unary(|request| policy::set(member, sponsor, request)).boxed(),
        "GetPolicy" => unary!(policy::get),
        _ => async { Err(Status::unimplemented("this server has no such method")) }.boxed(),
    }
}

async fn get_member(member: Arc<Member>, _: v1::GetMemberRequest) -> Result<v1::Member> {
    Ok(member.roster().describe())
}

async fn list_members(
    member: Arc<Member>,
    rights: Arc<Rights>,
    _: v1::ListMembersRequest,
) -> Result<v1::ListMembersResponse> {
    Ok(member.roster().list(&rights).await)
}

async fn list_leads(
    member: Arc<Member>,
    rights: Arc<Rights>,
    _: v1::ListLeadsRequest,
) -> Result<v1::ListLeadsResponse> {
    Ok(v1::ListLeadsResponse { leads: member.roster().leads(&rights) })
}

async fn found(member: Arc<Member>, request: v1::FoundRequest) -> Result<v1::FoundResponse> {
    let most = request.most_operations.try_into().ok().filter(|&most| most > 0);
    let address = peer_address(request.peer_address)?;
    member.group().found(address, most.unwrap_or(usize::MAX)).await.map_err(Failure::from)?;
    Ok(v1::FoundResponse {})
}

async fn add_member(
    member: Arc<Member>,
    request: v1::AddMemberRequest,
) -> Result<v1::AddMemberResponse> {
    member.group().add(peer_address(request.peer_address)?).await.map_err(Failure::from)?;
    Ok(v1::AddMemberResponse {})
}

async fn remove_member(
    member: Arc<Member>,
    request: v1::RemoveMemberRequest,
) -> Result<v1::RemoveMemberResponse> {
    member.group().remove(request.peer_address).await.map_err(Failure::from)?;
    Ok(v1::RemoveMemberResponse {})
}

async fn split(member: Arc<Member>, request: v1::SplitRequest) -> Result<v1::SplitResponse> {
    let place = Place::new(&request.keyspace, &request.key);
    // The split goes on if the owner leaves.
    let task = tokio::spawn(async move { member.shards().split(&place).await });
    task.await.map_err(|_| interrupted())??;
    Ok(v1::SplitResponse {})
}

async fn configure(
    member: Arc<Member>,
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
    member.shards().configure(copies, split_bytes).await?;
    Ok(v1::ConfigureResponse {})
}

async fn recover(member: Arc<Member>, request: v1::RecoverRequest) -> Result<v1::RecoverResponse> {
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
    let task = tokio::spawn(async move { member.shards().recover(recovery).await });
    let (generation, lost) = task.await.map_err(|_| interrupted())??;
    Ok(v1::RecoverResponse { generation, lost })
}

async fn step_key(member: Arc<Member>, request: v1::StepKeyRequest) -> Result<v1::StepKeyResponse> {
    let step = request.step();
    let key = KeyFile::parse(&Zeroizing::new(request.key_file)).map_err(Failure::from)?;
    let step = match step {
        v1::KeyStep::Accept => KeyStep::Accept,
        v1::KeyStep::Use => KeyStep::Use,
        v1::KeyStep::Forget => KeyStep::Forget,
        v1::KeyStep::Unspecified => {
            return Err(Reason::InvalidInput.status("this member knows no such step"));
        }
    };
    member.rotation().step(step, key).await.map_err(Failure::from)?;
    Ok(v1::StepKeyResponse {})
}

fn peer_address(text: String) -> Result<String> {
    check_peer_address(&text).map_err(|why| Reason::InvalidInput.status(why))?;
    Ok(text)
}
