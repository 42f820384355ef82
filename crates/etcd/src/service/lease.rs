//! The Lease service.

use futures_util::FutureExt;
use machine::etcd::{Action, GrantLease, Reader, Span, errors};
use rpc::{Exchange, Requests};
use sealstone_proto::v1::Right;
use tonic::Status;

use crate::call::{Call, reserve_reply};
use crate::error::{Result, from_share};
use crate::readers::Breadth;
use crate::timers;
use crate::wire::*;

/// The bounds of a time to live, in seconds. They are those of etcd with its default timeouts.
const MIN_TTL: i64 = 2;
const MAX_TTL: i64 = 9_000_000_000;
/// Up to this many keep-alives of one stream share a witness round.
const RENEWED_AT_ONCE: usize = 4096;

pub(super) async fn grant(call: Call, request: LeaseGrantRequest) -> Result<LeaseGrantResponse> {
    let LeaseGrantRequest { ttl, mut id } = request;
    call.admit(Right::Write, None).await?;
    if ttl > MAX_TTL {
        return Err(errors::ttl_too_large());
    }
    call.check_space(size_of::<LeaseGrantRequest>()).await?;
    let slot = call.store.feed.leases().take_slot(call.party()).map_err(|refusal| {
        Status::resource_exhausted(format!("etcdserver: {}", refusal.message()))
    })?;
    while id == 0 {
        let random = getrandom::u64().map_err(|cause| Status::internal(cause.to_string()))?;
        id = (random >> 1).cast_signed();
    }
    let ttl = ttl.max(MIN_TTL);
    let outcome = call.propose(Action::GrantLease(GrantLease { id, ttl }), Some(slot)).await?;
    Ok(LeaseGrantResponse { header: call.store.header(outcome.state.revision), id, ttl })
}

pub(super) async fn revoke(call: Call, request: LeaseRevokeRequest) -> Result<LeaseRevokeResponse> {
    call.admit(Right::Write, None).await?;
    let outcome = call.propose(Action::RevokeLease(request.id), None).await?;
    Ok(LeaseRevokeResponse { header: call.store.header(outcome.state.revision) })
}

/// Renewing a lease only restarts its timer, so it is no command.
pub(super) async fn keep_alive(call: Call, exchange: Exchange) -> Result<()> {
    // As in etcd, the user is checked with each request.
    call.admit_if(|permit| permit.grants_only().require(Right::Write, None)).await?;
    let (mut requests, mut replies) = exchange.streams()?;
    while let Some(LeaseKeepAliveRequest { id }) = requests.next().await? {
        let ids = with_those_waiting(id, &mut requests)?;
        let times = timers::renew(&call, &ids).await?;
        let header = call.header();
        let size = ids.len() * size_of::<LeaseKeepAliveResponse>();
        call.caller.share.wait_for_reply(size).await.map_err(from_share)?;
        call.store.confirm(Ok(())).await?;
        let reply = |(id, ttl)| LeaseKeepAliveResponse { header, id, ttl };
        replies.send_all(ids.into_iter().zip(times).map(reply)).await?;
    }
    Ok(())
}

pub(super) async fn time_to_live(
    call: Call,
    request: LeaseTimeToLiveRequest,
) -> Result<LeaseTimeToLiveResponse> {
    let LeaseTimeToLiveRequest { id, keys: wants_keys } = request;
    let time = timers::time(&call, id).await?;
    let history = call.store.feed.current();
    let standing = call.standing()?;
    let share = call.caller.share.clone();
    let list = move |reader: Reader<'_>| {
        // The pieces of an edit that there is no room to undo have moved keys between leases.
        if reader.state.is_unfinished {
            return Err(errors::no_space().into());
        }
        let mut keys = Vec::new();
        let mut size = 0;
        for key in reader.keys_of_lease(id, &[]) {
            let key = key?;
            standing.permit().require(Right::Read, Some(&Span::key(&key)))?;
            size += size_of_val(&key) + key.len();
            reserve_reply(&share, size)?;
            keys.push(key);
        }
        Ok(keys)
    };
    let keys = match wants_keys && time.is_some() {
        true => call.store.read(call.party(), Breadth::Range, &history, list).await,
        false => Ok(Vec::new()),
    };
    let keys = call.store.confirm(keys).await?;
    let reads = call.audited(|add| keys.iter().for_each(|key| add("list-lease", &Span::key(key))));
    call.record(reads?).await?;
    let (granted_ttl, ttl) = time.unwrap_or((0, -1));
    let header = call.store.header(history.state.revision);
    Ok(LeaseTimeToLiveResponse { header, id, ttl, granted_ttl, keys })
}

/// Whoever knows a lease's id can keep it alive, so the list takes a grant to read everything.
pub(super) async fn list(call: Call, _: LeaseLeasesRequest) -> Result<LeaseLeasesResponse> {
    call.store.read_barrier().await?;
    call.admit_if(|permit| permit.grants_only().require(Right::Read, Some(&Span::all()))).await?;
    call.admit(Right::Read, None).await?;
    let count = call.store.feed.leases().count();
    call.caller.share.reserve_reply(2 * count * size_of::<LeaseStatus>()).map_err(from_share)?;
    let ids = timers::ids(&call).await?;
    call.store.confirm(Ok(())).await?;
    let leases = ids.into_iter().map(|id| LeaseStatus { id }).collect();
    Ok(LeaseLeasesResponse { header: call.header(), leases })
}

/// Returns `first`, and the leases of the keep-alives that have already arrived behind it.
fn with_those_waiting(
    first: i64,
    requests: &mut Requests<LeaseKeepAliveRequest>,
) -> Result<Vec<i64>> {
    let mut ids = vec![first];
    while ids.len() < RENEWED_AT_ONCE
        && let Some(Some(request)) = requests.next().now_or_never().transpose()?
    {
        ids.push(request.id);
    }
    Ok(ids)
}
