//! Reaching the leases' timers. In a cluster they are the leader's, so another member asks there.

use backend::Led;
use futures_util::stream;
use machine::etcd::{Reader, errors};
use sealstone_proto::v1::Right;
use tonic::transport::Channel;

use crate::call::Call;
use crate::error::{Result, from_backend};
use crate::login::relaying;
use crate::readers::Breadth;
use crate::wire::lease_client::LeaseClient;
use crate::wire::{LeaseKeepAliveRequest, LeaseLeasesRequest, LeaseTimeToLiveRequest};

/// Gives each lease its whole time to live again. Returns those times, with 0 for a lease that has
/// run out.
pub(crate) async fn renew(call: &Call, ids: &[i64]) -> Result<Vec<i64>> {
    let on_leader = async |leader| {
        let requests: Vec<_> = ids.iter().map(|&id| LeaseKeepAliveRequest { id }).collect();
        let replies = LeaseClient::with_interceptor(leader, relaying(&call.login))
            .lease_keep_alive(stream::iter(requests))
            .await?;
        let mut replies = replies.into_inner();
        let mut times = Vec::with_capacity(ids.len());
        while times.len() < ids.len() {
            times.push(replies.message().await?.ok_or_else(errors::no_leader)?.ttl);
        }
        Ok(times)
    };
    if let Some(times) = ask_leader(call, on_leader).await? {
        return Ok(times);
    }
    call.admit(Right::Write, None).await?;
    check_roles(call, Right::Write, ids).await?;
    Ok(ids.iter().map(|id| call.store.feed.leases().renew(*id).unwrap_or(0)).collect())
}

/// A lease's time to live, and the whole seconds that are left of it. A read barrier has passed
/// when this returns.
pub(crate) async fn time(call: &Call, id: i64) -> Result<Option<(i64, i64)>> {
    let on_leader = async |leader| {
        let request = LeaseTimeToLiveRequest { id, keys: false };
        let reply = LeaseClient::with_interceptor(leader, relaying(&call.login))
            .lease_time_to_live(request)
            .await?
            .into_inner();
        Ok((reply.granted_ttl > 0).then_some((reply.granted_ttl, reply.ttl)))
    };
    let answer = ask_leader(call, on_leader).await?;
    if answer.is_some() {
        // The caller goes on to read the lease's keys here.
        call.store.read_barrier().await?;
    }
    call.admit(Right::Read, None).await?;
    Ok(answer.unwrap_or_else(|| call.store.feed.leases().time(id)))
}

/// The ids of all leases, in the order in which they run out.
pub(crate) async fn ids(call: &Call) -> Result<Vec<i64>> {
    let on_leader = async |leader| {
        let reply = LeaseClient::with_interceptor(leader, relaying(&call.login))
            .lease_leases(LeaseLeasesRequest {})
            .await?;
        Ok(reply.into_inner().leases.into_iter().map(|lease| lease.id).collect())
    };
    if let Some(ids) = ask_leader(call, on_leader).await? {
        return Ok(ids);
    }
    let ids = call.store.feed.leases().ids();
    check_roles(call, Right::Read, &ids).await.map(|()| ids)
}

/// A user whom roles limit needs `right` on all keys of the leases.
async fn check_roles(call: &Call, right: Right, ids: &[i64]) -> Result<()> {
    let standing = call.standing()?;
    if !standing.permit().is_narrowed() {
        return Ok(());
    }
    let ids = ids.to_vec();
    let check = move |reader: Reader<'_>| {
        ids.into_iter().try_for_each(|id| standing.permit().require_on_lease(right, reader, id))
    };
    let history = call.store.feed.current();
    match call.store.read(call.party(), Breadth::Range, &history, check).await {
        Ok(()) => Ok(()),
        denied => call.store.confirm(denied).await,
    }
}

/// Returns the leader's answer, or `None` if this server's own timers count. A read barrier has
/// then passed.
async fn ask_leader<T, F: Future<Output = Result<T>>>(
    call: &Call,
    ask: impl Fn(Channel) -> F,
) -> Result<Option<T>> {
    let Some(group) = call.store.backend.group() else {
        return call.store.read_barrier().await.map(|()| None);
    };
    loop {
        match group.on_leader(&call.caller.arrival, &ask).await.map_err(from_backend)? {
            Led::There(answer) => return answer.map(Some),
            Led::Here(tenure) => {
                // After this, any later leader starts its timers later than the call has arrived.
                call.store.read_barrier().await?;
                if group.leads_in(tenure) {
                    call.store.feed.leases().lead(tenure);
                    return Ok(None);
                }
            }
        }
    }
}
