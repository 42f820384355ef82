//! What every connection and every call passes before a handler sees it.

mod rules;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use etcd::Etcd;
use machine::ClientId;
use rpc::{Account, Exchange, Party, Pool};
use tonic::{Code, Status};

use self::rules::Rule;
use crate::call::{Call, Node};
use crate::monitor::Metrics;
use crate::net::listener::{Connection, Probation};
use crate::net::{Transport, identity};
use crate::service::Service;

pub(crate) struct Admission {
    pub service: Service,
    pub etcd: Option<Etcd>,
    pub node: Arc<Node>,
    pub metrics: Arc<Metrics>,
    /// The memory that calls are charged to.
    pub account: Account,
    pub connections: Pool,
    /// Numbers the connections that show no certificate. Each counts as a client of its own.
    pub anonymous: AtomicU64,
}

impl Admission {
    /// Serves one connection until it ends.
    pub async fn serve(
        self: Arc<Self>,
        connection: Connection,
        probation: Probation,
        transport: Transport,
    ) {
        let _counted = self.metrics.count_connection();
        let Some(peer) = connection.handshake(transport).await else { return };
        let client = peer.client;
        let party = match (client, self.node.owner) {
            (Some(client), owner) => identity::party(client, owner),
            (None, None) => Party::Client(self.anonymous.fetch_add(1, Relaxed).into()),
            // A call without a client has every right, so there must be none under mutual TLS.
            (None, Some(_)) => return,
        };
        let _slot = match self.connections.take(party, 1) {
            Ok(slot) => slot,
            Err(refusal) => return peer.refuse(refusal).await,
        };
        drop(probation);
        peer.serve(self.account.of(party), |exchange| self.clone().admit(client, exchange)).await;
    }

    /// Serves one call, if its method exists and its client may call that at all.
    async fn admit(
        self: Arc<Self>,
        client: Option<ClientId>,
        mut exchange: Exchange,
    ) -> Result<(), Status> {
        let rule = Rule::find(exchange.uri().path());
        let method = rule.map_or("unknown", |rule| rule.path);
        let metrics = self.metrics.clone();
        let start = Instant::now();
        exchange.replies().observe(move |code| metrics.count_call(method, code, start.elapsed()));

        let unknown = || Status::unimplemented("this server has no such method");
        let rule = rule.ok_or_else(unknown)?;
        let call = Call { node: self.node.clone(), client, share: exchange.share().clone() };
        if let Err(refusal) = check(rule, &call).await {
            let is_etcds_denial = rule.is_etcds() && refusal.code() == Code::PermissionDenied;
            return Err(if is_etcds_denial { etcd::permission_denied() } else { refusal });
        }
        let handler = if rule.is_etcds() {
            let uri = exchange.uri().clone();
            let caller = etcd::Caller { principal: call.principal(), share: call.share, uri };
            self.etcd.as_ref().ok_or_else(unknown)?.serve(rule.path, caller, exchange)
        } else {
            self.service.serve(rule.path, call, exchange)
        };
        handler.await
    }
}

/// A denial says something about the stored rights, so it is made fresh as a read is.
async fn check(rule: Rule, call: &Call) -> Result<(), Status> {
    if rule.check(&*call.rights()?).is_ok() {
        return Ok(());
    }
    call.node.read_barrier().await?;
    let verdict = rule.check(&*call.rights()?);
    call.node.confirm_if_witnessed().await.and(verdict)
}
