//! What every connection and every call passes before a handler sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use etcd::Etcd;
use rpc::{Account, Exchange, Party, Pool};
use tonic::{Code, Status};

use crate::access::{ClientId, Rule};
use crate::listener::{Connection, Probation};
use crate::{Transport, call::Call, engine::Engine, etcd_caller::EtcdCaller};
use crate::{metrics::Metrics, service::Service};

pub(crate) struct Admission {
    pub service: Service,
    pub etcd: Option<Etcd>,
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub account: Account,
    pub connections: Pool,
    /// Numbers the connections that show no certificate. Each counts as a client.
    pub anonymous: AtomicU64,
}

impl Admission {
    pub async fn serve(
        self: Arc<Self>,
        connection: Connection,
        probation: Probation,
        transport: Transport,
    ) {
        let _counted = self.metrics.count_connection();
        let Some(peer) = connection.greet(transport).await else { return };
        let client = peer.client;
        let party = match client {
            Some(client) => client.party(self.engine.access.owner),
            None => Party::Client(self.anonymous.fetch_add(1, Relaxed).into()),
        };
        let _slot = match self.connections.take(party, 1) {
            Ok(slot) => slot,
            Err(refusal) => return peer.refuse(refusal).await,
        };
        drop(probation);
        peer.serve(self.account.of(party), |exchange| self.clone().admit(client, exchange)).await;
    }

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
        let call = Call::new(self.engine.clone(), client, exchange.share().clone());
        if let Err(denial) = rule.check(&call.rights()) {
            let refusal = self.engine.confirm_refusal(denial).await;
            let is_etcds_denial = rule.is_etcds() && refusal.code() == Code::PermissionDenied;
            return Err(if is_etcds_denial { etcd::permission_denied() } else { refusal });
        }
        let handler = if rule.is_etcds() {
            let caller = Arc::new(EtcdCaller { call, uri: exchange.uri().clone() });
            self.etcd.as_ref().ok_or_else(unknown)?.serve(rule.path, caller, exchange)
        } else {
            self.service.serve(rule.path, call, exchange)
        };
        handler.await
    }
}
