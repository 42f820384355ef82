//! The services, and the way from a method's name to its handler.

mod auth;
mod election;
mod kv;
mod lease;
mod lock;
mod maintenance;
mod members;
mod queue;

use std::sync::Arc;

use backend::{Backend, Member};
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, ready};
use machine::etcd::{Permit, Settings, errors, kv::count_operations};
use rpc::Exchange;
use tonic::Status;

pub use self::maintenance::{VERSION, alarms};
use crate::call::{Call, Caller};
use crate::error::Result;
use crate::store::Store;
use crate::{login, watch};

/// etcd's own limit applies only to writes. This one applies to all requests.
const MAX_MESSAGE: usize = 4 << 20;

/// The services of etcd's API.
pub struct Etcd(Arc<Store>);

/// An admin of etcd's API, or one who may back up, in a call that takes more of the server than this
/// crate knows.
pub struct Admin(Call, Demand);

/// The check of a right.
pub type Demand = fn(Permit<'_>) -> Result<()>;

impl Etcd {
    /// The services on `backend`, which in a cluster is that of `member`. Returns `None` if the
    /// backend was not opened for etcd's API.
    pub fn new(backend: Arc<dyn Backend>, member: Option<Arc<Member>>) -> Option<Self> {
        Store::new(backend, member).map(|store| Self(Arc::new(store)))
    }

    /// Serves a call to the method at `path`.
    ///
    /// # Errors
    ///
    /// The status with which the call ends.
    pub async fn serve(&self, path: &str, caller: Caller, mut exchange: Exchange) -> Result<()> {
        let call = self.begin(caller, &mut exchange).await?;
        dispatch(path, call, exchange).await
    }

    /// Begins a call that the server answers itself.
    ///
    /// # Errors
    ///
    /// etcd's refusal, if the caller does not meet `demand`.
    pub async fn admit_admin(
        &self,
        caller: Caller,
        exchange: &mut Exchange,
        demand: Demand,
    ) -> Result<Admin> {
        let call = self.begin(caller, exchange).await?;
        call.read_config(|standing| demand(standing.permit())).await.map(|()| Admin(call, demand))
    }

    async fn begin(&self, caller: Caller, exchange: &mut Exchange) -> Result<Call> {
        let store = self.0.clone();
        if requires_leader(exchange) {
            store.check_leader()?;
        }
        exchange.limits().check_size = match store.feed.settings().request_limit() {
            ..=MAX_MESSAGE => check_size::<MAX_MESSAGE>,
            _ => check_size::<{ Settings::MOST_REQUEST_BYTES }>,
        };
        // On this status etcd's clients resume their watches, and repeat no write.
        exchange.replies().when_stalled(|why| Status::unavailable(format!("etcdserver: {why}")));
        let headers = exchange.headers();
        let login = login::find(&store, headers, &caller.arrival, &caller.common_name).await?;
        Ok(Call { store, caller, login })
    }
}

impl Admin {
    /// Checks that the caller still has its right.
    ///
    /// # Errors
    ///
    /// etcd's refusal.
    pub fn check(&self) -> Result<()> {
        self.1(self.0.standing()?.permit())
    }

    /// Waits until all history that has been compacted so far is removed.
    ///
    /// # Errors
    ///
    /// Fails if the store does first.
    pub async fn cleaned(&self) -> Result<()> {
        self.0.store.cleaned(self.0.store.feed.current().state.compacted).await
    }
}

fn check_size<const MOST: usize>(size: usize) -> Result<()> {
    if size <= MOST { Ok(()) } else { Err(errors::too_large()) }
}

fn dispatch(path: &str, call: Call, mut exchange: Exchange) -> BoxFuture<'static, Result<()>> {
    let leading = requires_leader(&exchange).then(|| call.store.clone());
    macro_rules! unary {
        ($handler:path) => {
            return exchange.unary(|request| $handler(call, request)).boxed()
        };
    }
    macro_rules! queued {
        ($handler:path) => {
            exchange.unary(|request| $handler(call, request).map_err(queue::without_code)).boxed()
        };
    }
    let lasting = match path.split_once('.').unwrap_or_default().1 {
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
        "Cluster/MemberList" => return members::list(call, exchange).boxed(),
        "Maintenance/Alarm" => unary!(maintenance::alarm),
        "Maintenance/Status" => unary!(maintenance::status),
        "Maintenance/Hash" => unary!(maintenance::hash),
        "Maintenance/HashKV" => unary!(maintenance::hash_kv),
        "Maintenance/MoveLeader" => unary!(members::move_leader),
        "Auth/AuthEnable" => unary!(auth::enable),
        "Auth/AuthDisable" => unary!(auth::disable),
        "Auth/AuthStatus" => unary!(auth::status),
        "Auth/Authenticate" => unary!(auth::authenticate),
        "Auth/UserAdd" => unary!(auth::add_user),
        "Auth/UserGet" => unary!(auth::user),
        "Auth/UserList" => unary!(auth::users),
        "Auth/UserDelete" => unary!(auth::delete_user),
        "Auth/UserChangePassword" => unary!(auth::change_password),
        "Auth/UserGrantRole" => unary!(auth::grant_role),
        "Auth/UserRevokeRole" => unary!(auth::revoke_role),
        "Auth/RoleAdd" => unary!(auth::add_role),
        "Auth/RoleGet" => unary!(auth::role),
        "Auth/RoleList" => unary!(auth::roles),
        "Auth/RoleDelete" => unary!(auth::delete_role),
        "Auth/RoleGrantPermission" => unary!(auth::grant_permission),
        "Auth/RoleRevokePermission" => unary!(auth::revoke_permission),
        "Lock/Lock" => queued!(lock::lock),
        "Lock/Unlock" => return queued!(lock::unlock),
        "Election/Campaign" => queued!(election::campaign),
        "Election/Proclaim" => return queued!(election::proclaim),
        "Election/Leader" => return queued!(election::leader),
        "Election/Observe" => election::observe(call, exchange).boxed(),
        "Election/Resign" => return queued!(election::resign),
        _ => return ready(Err(Status::unimplemented("this server has no such method"))).boxed(),
    };
    match leading {
        Some(store) => while_leading(store, lasting).boxed(),
        None => lasting,
    }
}

/// Whether the client wants the call refused, and not delayed, while there is no leader.
pub fn requires_leader(exchange: &Exchange) -> bool {
    ["hasleader", "grpc-metadata-hasleader"].iter().any(|name| exchange.has_header(name, "true"))
}

/// Ends a call that may last once the instance is cut off, so that its client can turn to another.
async fn while_leading(store: Arc<Store>, call: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        ended = call => ended,
        cause = store.leader_lost() => Err(cause),
    }
}
