//! The calls of `sealstone.v1.Cluster`. They need no store, as they are how a member gets one.

use std::sync::Arc;
use std::time::Duration;

use backend::Member;
use cluster::TICK;
use futures_util::future::{BoxFuture, FutureExt};
use lsm::KeyFile;
use replication::{KeyStep, MAX_SLOTS, Recovery};
use rpc::{Exchange, Result};
use sealstone_proto::v1::{self, Reason};
use tonic::Status;
use zeroize::Zeroizing;

use crate::error::Failure;
use crate::limits::MAX_EXPECTED;
use crate::net::check_peer_address;

/// How long each step of a recovery waits for the members, by default and at most.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RECOVERY_TIMEOUT: Duration = Duration::from_secs(600);

/// Hands a call to the handler of `method`.
pub(super) fn serve(
    method: &str,
    member: Arc<Member>,
    exchange: Exchange,
) -> BoxFuture<'static, Result<()>> {
    macro_rules! unary {
        ($handler:path) => {
            exchange.unary(|request| $handler(member, request)).boxed()
        };
    }
    match method {
        "GetMember" => unary!(get_member),
        "ListMembers" => unary!(list_members),
        "Found" => unary!(found),
        "AddMember" => unary!(add_member),
        "RemoveMember" => unary!(remove_member),
        "Recover" => unary!(recover),
        "StepKey" => unary!(step_key),
        _ => async { Err(Status::unimplemented("this server has no such method")) }.boxed(),
    }
}

async fn get_member(member: Arc<Member>, _: v1::GetMemberRequest) -> Result<v1::Member> {
    Ok(member.roster().describe())
}

async fn list_members(
    member: Arc<Member>,
    _: v1::ListMembersRequest,
) -> Result<v1::ListMembersResponse> {
    let entries = member.roster().list().await;
    Ok(v1::ListMembersResponse { member: Some(member.roster().describe()), entries })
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

async fn recover(member: Arc<Member>, request: v1::RecoverRequest) -> Result<v1::RecoverResponse> {
    let v1::RecoverRequest { peer_address: own, peers, accept_loss, timeout_ms, expect } = request;
    let timeout = match timeout_ms {
        0 => RECOVERY_TIMEOUT,
        millis => Duration::from_millis(millis.into()),
    };
    if timeout > MAX_RECOVERY_TIMEOUT || peers.len() > 2 * MAX_SLOTS || expect.len() > MAX_EXPECTED
    {
        let message = "a recovery takes up to ten minutes a step, 18 peers and 16 heartbeats";
        return Err(Reason::LimitExceeded.status(message));
    }
    let recovery = Recovery {
        address: peer_address(own)?,
        peers: peers.into_iter().map(peer_address).collect::<Result<_>>()?,
        heartbeats: expect,
        accept_loss,
        patience: timeout.div_duration_f64(TICK).ceil() as u64,
    };
    let (generation, lost) = member.group().recover(recovery).await.map_err(Failure::from)?;
    Ok(v1::RecoverResponse { generation: generation.number, lost })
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
