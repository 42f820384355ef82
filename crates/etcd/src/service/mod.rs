//! The gRPC services.

mod kv;
mod lease;
mod maintenance;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::{BoxFuture, FutureExt, ready};
use rpc::{Exchange, Party};
use tonic::Status;

use crate::error::{self, Result};
use crate::history::Edit;
use crate::store::Store;
use crate::wire::ResponseHeader;
use crate::{Caller, Right, Settings, watch};

/// etcd's limit applies to writes. This one is above it, and applies to all requests.
const MAX_MESSAGE: usize = 4 << 20;

/// etcd's services on a store. Their thread ends when this and its calls are dropped.
pub struct Etcd(Arc<Store>);

/// One call, as its handler sees it.
struct Call {
    store: Arc<Store>,
    caller: Arc<dyn Caller>,
}

impl Etcd {
    /// Opens etcd's keyspaces, or creates them. One client may have `most_leases`.
    pub fn open(db: Arc<lsm::Db>, settings: Settings, most_leases: usize) -> Result<Self> {
        Store::open(db, settings, most_leases).map(Self)
    }

    /// Counts the failed tries to expire a lease, to compact or to clean.
    pub fn chore_failures(&self) -> Arc<AtomicU64> {
        self.0.chore_failures.clone()
    }

    /// Hands a call to the handler of the method at `path`.
    pub fn serve(
        &self,
        path: &str,
        caller: Arc<dyn Caller>,
        mut exchange: Exchange,
    ) -> BoxFuture<'static, Result<()>> {
        let requires_leader = exchange.has_header("hasleader", "true");
        if requires_leader && let Err(refusal) = self.0.check_leader() {
            return ready(Err(refusal)).boxed();
        }
        exchange.limits().check_size =
            |size| if size <= MAX_MESSAGE { Ok(()) } else { Err(error::too_large()) };
        // On this status etcd's clients resume their watches, and repeat no write.
        exchange.replies().when_stalled(|why| Status::unavailable(format!("etcdserver: {why}")));

        let call = Call { store: self.0.clone(), caller };
        macro_rules! unary {
            ($handler:ident) => {
                return exchange.unary(|request| call.$handler(request)).boxed()
            };
        }
        let stream = match path.strip_prefix("/etcdserverpb.").unwrap_or_default() {
            "KV/Range" => unary!(range),
            "KV/RangeStream" => call.range_stream(exchange).boxed(),
            "KV/Put" => unary!(put),
            "KV/DeleteRange" => unary!(delete_range),
            "KV/Txn" => {
                exchange.limits().count_fields = crate::kv::count_operations;
                unary!(txn)
            }
            "KV/Compact" => unary!(compact),
            "Watch/Watch" => call.watch(exchange).boxed(),
            "Lease/LeaseGrant" => unary!(lease_grant),
            "Lease/LeaseRevoke" => unary!(lease_revoke),
            "Lease/LeaseKeepAlive" => call.lease_keep_alive(exchange).boxed(),
            "Lease/LeaseTimeToLive" => unary!(lease_time_to_live),
            "Lease/LeaseLeases" => unary!(lease_leases),
            "Cluster/MemberList" => unary!(member_list),
            "Maintenance/Alarm" => unary!(alarm),
            "Maintenance/Status" => unary!(status),
            _ => {
                return ready(Err(Status::unimplemented("this server has no such method"))).boxed();
            }
        };
        if requires_leader { while_leading(self.0.clone(), stream).boxed() } else { stream }
    }
}

/// Ends a stream once the instance is cut off, so that its client can turn to another.
async fn while_leading(store: Arc<Store>, stream: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        ended = stream => ended,
        cause = store.leader_lost() => Err(cause),
    }
}

impl Call {
    /// Fails unless the caller has `right` on any key.
    async fn admit(&self, right: Right) -> Result<()> {
        self.allow(self.caller.require(right, None)).await
    }

    /// Refuses new data on a full disk before it takes the writer's time.
    fn check_room(&self) -> Result<()> {
        if self.store.is_out_of_space() { Err(error::no_space()) } else { Ok(()) }
    }

    /// A denial is an answer, and must not be stale.
    async fn allow(&self, verdict: Result<()>) -> Result<()> {
        if verdict.is_ok() { verdict } else { self.store.fresh(verdict).await }
    }

    /// Makes an edit. `work` checks the caller's rights, which may have changed while it waited.
    async fn edit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Edit<'_>, &(dyn Caller + 'static)) -> Result<T> + Send + 'static,
    ) -> Result<(T, Option<ResponseHeader>)> {
        let caller = self.caller.clone();
        let edited = self.store.write(self.party(), move |edit| {
            let writing = caller.begin_write();
            Ok((work(edit, &*caller)?, writing))
        });
        let ((output, _writing), revision) = edited.await?;
        Ok((output, self.store.header(revision)))
    }

    fn party(&self) -> Party {
        self.caller.share().party()
    }

    /// With the newest revision.
    fn header(&self) -> Option<ResponseHeader> {
        self.store.header(self.store.current().state.revision)
    }

    async fn watch(self, exchange: Exchange) -> Result<()> {
        self.admit(Right::Read).await?;
        let (requests, replies) = exchange.streams()?;
        watch::serve(self.store, self.caller, requests, replies).await
    }
}
