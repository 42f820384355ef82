//! The Lease service.

use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{Reply, Service, stream};
use crate::error::{self, Result};
use crate::history::Reader;
use crate::wire::{lease_server::Lease, *};
use crate::{Right, Span};

/// In seconds, as with etcd's default timeouts.
const MIN_TTL: i64 = 2;
const MAX_TTL: i64 = 9_000_000_000;

#[tonic::async_trait]
impl Lease for Service {
    async fn lease_grant(&self, request: Request<LeaseGrantRequest>) -> Reply<LeaseGrantResponse> {
        let (_, LeaseGrantRequest { ttl, mut id }) = self.admit(request, Right::Write).await?;
        if ttl > MAX_TTL {
            return Err(error::ttl_too_large());
        }
        if self.0.leases.lock().is_full() {
            return Err(error::no_space());
        }
        while id == 0 {
            id = (getrandom::u64().map_err(|cause| Status::internal(cause.to_string()))? >> 1)
                .cast_signed();
        }
        let ttl = ttl.max(MIN_TTL);
        let ((), revision) = self.0.write(move |edit| edit.grant(id, ttl)).await?;
        Ok(Response::new(LeaseGrantResponse { header: self.0.header(revision), id, ttl }))
    }

    async fn lease_revoke(
        &self,
        request: Request<LeaseRevokeRequest>,
    ) -> Reply<LeaseRevokeResponse> {
        let (caller, LeaseRevokeRequest { id }) = self.admit(request, Right::Write).await?;
        let may_delete = move |key: &[u8]| caller.require(Right::Write, Some(&Span::key(key)));
        let ((), revision) =
            self.0.write(move |edit| edit.revoke(id, usize::MAX, may_delete)).await?;
        Ok(Response::new(LeaseRevokeResponse { header: self.0.header(revision) }))
    }

    type LeaseKeepAliveStream = BoxStream<LeaseKeepAliveResponse>;

    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<LeaseKeepAliveRequest>>,
    ) -> Reply<Self::LeaseKeepAliveStream> {
        let ((caller, mut requests), store) =
            (self.admit(request, Right::Write).await?, self.0.clone());
        stream(|replies| async move {
            while let Some(LeaseKeepAliveRequest { id }) = requests.message().await? {
                let header = store.header(store.current().state.revision);
                let ttl = caller
                    .require(Right::Write, None)
                    .map(|()| store.leases.lock().renew(id).unwrap_or(0));
                replies
                    .send(LeaseKeepAliveResponse { header, id, ttl: store.fresh(ttl).await? })
                    .await?;
            }
            Ok(())
        })
    }

    async fn lease_time_to_live(
        &self,
        request: Request<LeaseTimeToLiveRequest>,
    ) -> Reply<LeaseTimeToLiveResponse> {
        let (caller, LeaseTimeToLiveRequest { id, keys: wants_keys }) =
            self.admit(request, Right::Read).await?;
        let (time, view) = (self.0.leases.lock().time(id), self.0.current());
        let list = move |reader: Reader<'_>| {
            let mut size = 0;
            let allowed = |key: Result<Vec<u8>>| {
                let key = key?;
                size += size_of_val(&key) + key.len();
                caller
                    .require(Right::Read, Some(&Span::key(&key)))
                    .and_then(|()| caller.reserve(size))
                    .map(|()| key)
            };
            reader.keys_of_lease(id).map(allowed).collect()
        };
        let keys = if wants_keys && time.is_some() {
            self.0.read(&view, list).await
        } else {
            Ok(Vec::new())
        };
        let (keys, (granted_ttl, ttl)) = (self.0.fresh(keys).await?, time.unwrap_or((0, -1)));
        Ok(Response::new(LeaseTimeToLiveResponse {
            header: self.0.header(view.state.revision),
            id,
            ttl,
            granted_ttl,
            keys,
        }))
    }

    /// Whoever knows a lease's id can keep it alive, so the list takes the right to read everything.
    async fn lease_leases(
        &self,
        request: Request<LeaseLeasesRequest>,
    ) -> Reply<LeaseLeasesResponse> {
        let (caller, _) = self.admit(request, Right::Read).await?;
        let ids =
            caller.require(Right::Read, Some(&Span::all())).map(|()| self.0.leases.lock().ids());
        let ids = self
            .0
            .fresh(ids.and_then(|ids| caller.reserve(size_of_val(&*ids)).map(|()| ids)))
            .await?;
        let leases = ids.into_iter().map(|id| LeaseStatus { id }).collect();
        Ok(Response::new(LeaseLeasesResponse {
            header: self.0.header(self.0.current().state.revision),
            leases,
        }))
    }
}
