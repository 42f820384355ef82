//! The Lease service.

use futures_util::FutureExt;
use rpc::{Exchange, Requests};
use tonic::Status;

use super::Call;
use crate::error::{self, Result};
use crate::history::Reader;
use crate::wire::*;
use crate::{Right, Span};

/// In seconds, as with etcd's default timeouts.
const MIN_TTL: i64 = 2;
const MAX_TTL: i64 = 9_000_000_000;
/// So many keep-alives of one stream share a witness round.
const RENEWED_AT_ONCE: usize = 4096;

impl Call {
    pub async fn lease_grant(self, request: LeaseGrantRequest) -> Result<LeaseGrantResponse> {
        let LeaseGrantRequest { ttl, mut id } = request;
        self.admit(Right::Write).await?;
        if ttl > MAX_TTL {
            return Err(error::ttl_too_large());
        }
        self.check_room()?;
        let slot = self.store.lease_slots.take(self.party(), 1).map_err(|refusal| {
            Status::resource_exhausted(format!("etcdserver: {}", refusal.message()))
        })?;
        while id == 0 {
            id = (getrandom::u64().map_err(|cause| Status::internal(cause.to_string()))? >> 1)
                .cast_signed();
        }
        let ttl = ttl.max(MIN_TTL);
        let granted = self.edit(move |edit, caller| {
            caller.require(Right::Write, None)?;
            edit.grant(id, ttl, slot)
        });
        Ok(LeaseGrantResponse { header: granted.await?.1, id, ttl })
    }

    pub async fn lease_revoke(self, request: LeaseRevokeRequest) -> Result<LeaseRevokeResponse> {
        self.admit(Right::Write).await?;
        let revoked = self.edit(move |edit, caller| {
            caller.require(Right::Write, None)?;
            edit.revoke(request.id, |key| caller.require(Right::Write, Some(&Span::key(key))))
        });
        Ok(LeaseRevokeResponse { header: revoked.await?.1 })
    }

    pub async fn lease_keep_alive(self, exchange: Exchange) -> Result<()> {
        self.admit(Right::Write).await?;
        let (mut requests, mut replies) = exchange.streams()?;
        while let Some(LeaseKeepAliveRequest { id }) = requests.next().await? {
            let ids = with_those_waiting(id, &mut requests)?;
            self.allow(self.caller.require(Right::Write, None)).await?;
            let header = self.header();
            let renew = |id| (id, self.store.leases.lock().renew(id).unwrap_or(0));
            let renewed: Vec<_> = ids.into_iter().map(renew).collect();
            let size = renewed.len() * size_of::<LeaseKeepAliveResponse>();
            self.caller.share().wait_for_reply(size).await.map_err(error::from_share)?;
            self.store.fresh(Ok(())).await?;
            let reply = |(id, ttl)| LeaseKeepAliveResponse { header, id, ttl };
            replies.send_all(renewed.into_iter().map(reply)).await?;
        }
        Ok(())
    }

    pub async fn lease_time_to_live(
        self,
        request: LeaseTimeToLiveRequest,
    ) -> Result<LeaseTimeToLiveResponse> {
        let LeaseTimeToLiveRequest { id, keys: wants_keys } = request;
        self.admit(Right::Read).await?;
        let time = self.store.leases.lock().time(id);
        let view = self.store.current();
        let caller = self.caller.clone();
        let list = move |reader: Reader<'_>| {
            // Pieces that there is no room to undo have moved keys between leases.
            if reader.state.is_unfinished {
                return Err(error::no_space());
            }
            let mut size = 0;
            let allowed = |key: Result<Vec<u8>>| {
                let key = key?;
                size += size_of_val(&key) + key.len();
                caller
                    .require(Right::Read, Some(&Span::key(&key)))
                    .and_then(|()| caller.reserve(size))
                    .map(|()| key)
            };
            reader.keys_of_lease(id, &[]).map(allowed).collect()
        };
        let keys = if wants_keys && time.is_some() {
            self.store.read(self.party(), &view, list).await
        } else {
            Ok(Vec::new())
        };
        let keys = self.store.fresh(keys).await?;
        let (granted_ttl, ttl) = time.unwrap_or((0, -1));
        let header = self.store.header(view.state.revision);
        Ok(LeaseTimeToLiveResponse { header, id, ttl, granted_ttl, keys })
    }

    /// Whoever knows a lease's id can keep it alive, so the list takes the right to read everything.
    pub async fn lease_leases(self, _: LeaseLeasesRequest) -> Result<LeaseLeasesResponse> {
        self.allow(self.caller.require(Right::Read, Some(&Span::all()))).await?;
        let count = self.store.leases.lock().count();
        self.caller.reserve(2 * count * size_of::<LeaseStatus>())?;
        let ids = self.store.leases.lock().ids();
        self.store.fresh(Ok(())).await?;
        let leases = ids.into_iter().map(|id| LeaseStatus { id }).collect();
        Ok(LeaseLeasesResponse { header: self.header(), leases })
    }
}

/// `first`, and the leases of the keep-alives that have arrived behind it.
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
