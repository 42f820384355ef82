//! The gRPC services.

mod kv;
mod lease;
mod maintenance;

use std::sync::Arc;

use backend::{Backend, Member};
use futures_util::future::{BoxFuture, FutureExt, ready};
use machine::etcd::{errors, kv::count_operations};
use rpc::Exchange;
use tonic::Status;

use crate::call::{Call, Caller};
use crate::error::Result;
use crate::settings::Settings;
use crate::store::Store;
use crate::watch;

/// etcd's own limit applies only to writes. This one is above it, and applies to all requests.
const MAX_MESSAGE: usize = 4 << 20;

/// The services of etcd's API.
pub struct Etcd(Arc<Store>);

impl Etcd {
    /// The services on `backend`, which in a cluster is that of `member`. Returns `None` if the
    /// backend was not opened for etcd's API.
    pub fn new(
        backend: Arc<dyn Backend>,
        member: Option<Arc<Member>>,
        settings: Settings,
    ) -> Option<Self> {
        Store::new(backend, member, settings).map(|store| Self(Arc::new(store)))
    }

    /// Hands a call to the handler of the method at `path`.
    pub fn serve(
        &self,
        path: &str,
        caller: Caller,
        mut exchange: Exchange,
    ) -> BoxFuture<'static, Result<()>> {
        let requires_leader = requires_leader(&exchange);
        if requires_leader && let Err(refusal) = self.0.check_leader() {
            return ready(Err(refusal)).boxed();
        }
        exchange.limits().check_size =
            |size| if size <= MAX_MESSAGE { Ok(()) } else { Err(errors::too_large()) };
        // On this status etcd's clients resume their watches, and repeat no write.
        exchange.replies().when_stalled(|why| Status::unavailable(format!("etcdserver: {why}")));

        let call = Call { store: self.0.clone(), caller };
        macro_rules! unary {
            ($handler:path) => {
                return exchange.unary(|request| $handler(call, request)).boxed()
            };
        }
        let stream = match path.strip_prefix("/etcdserverpb.").unwrap_or_default() {
            "KV/Range" => unary!(kv::range),
            "KV/RangeStream" => kv::range_stream(call, exchange).boxed(),
            "KV/Put" => unary!(kv::put),
            "KV/DeleteRange" => unary!(kv::delete_range),
            "KV/Txn" => {
                exchange.limits().count_fields = count_operations;
                unary!(kv::txn)
            }
            "KV/Compact" => unary!(kv::compact),
            "Watch/Watch" => watch::serve(call, exchange).boxed(),
            "Lease/LeaseGrant" => unary!(lease::grant),
            "Lease/LeaseRevoke" => unary!(lease::revoke),
            "Lease/LeaseKeepAlive" => lease::keep_alive(call, exchange).boxed(),
            "Lease/LeaseTimeToLive" => unary!(lease::time_to_live),
            "Lease/LeaseLeases" => unary!(lease::list),
            "Cluster/MemberList" => unary!(maintenance::member_list),
            "Maintenance/Alarm" => unary!(maintenance::alarm),
            "Maintenance/Status" => unary!(maintenance::status),
            _ => {
                return ready(Err(Status::unimplemented("this server has no such method"))).boxed();
            }
        };
        if requires_leader { while_leading(self.0.clone(), stream).boxed() } else { stream }
    }
}

/// Whether the client wants the call refused, and not delayed, while there is no leader.
pub fn requires_leader(exchange: &Exchange) -> bool {
    exchange.has_header("hasleader", "true")
}

/// Ends a stream once the instance is cut off, so that its client can turn to another.
async fn while_leading(store: Arc<Store>, stream: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        ended = stream => ended,
        cause = store.leader_lost() => Err(cause),
    }
}
