//! What every call passes before its handler: its rule, and the budget of memory.

mod budget;
mod upload;

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming};
use tonic::{Code, Status, body::Body, codegen::Service, service::Routes};

pub(crate) use self::budget::{Budget, Share};
use self::upload::Upload;
use crate::access::{ClientId, Rule};
use crate::{call::Call, engine::Engine, etcd_caller::EtcdCaller, metrics::Metrics};

pub(crate) struct Admission {
    routes: Routes,
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    budget: Budget,
}

/// The admission of one connection.
#[derive(Clone)]
pub(crate) struct Door {
    admission: Arc<Admission>,
    own: Budget,
}

impl Admission {
    pub fn new(routes: Routes, engine: Arc<Engine>, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { routes, engine, metrics, budget: Budget::shared() })
    }

    pub fn budget(&self) -> Budget {
        self.budget.clone()
    }

    pub fn door(self: &Arc<Self>) -> Door {
        Door { admission: self.clone(), own: Budget::of_a_connection() }
    }
}

impl Door {
    pub async fn serve(
        self,
        client: Option<ClientId>,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let (start, rule) = (Instant::now(), Rule::find(request.uri().path()));
        let response = match rule {
            Some(rule) => self.admit(rule, client, request).await,
            None => Err(Status::unimplemented("this server has no such method")),
        };
        let response = response.unwrap_or_else(Status::into_http);
        let code = response
            .headers()
            .get(Status::GRPC_STATUS)
            .map_or(Code::Ok, |it| Code::from_bytes(it.as_bytes()));
        self.admission.metrics.count_call(
            rule.map_or("unknown", |rule| rule.path),
            code,
            start.elapsed(),
        );
        response
    }

    async fn admit(
        &self,
        rule: Rule,
        client: Option<ClientId>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Status> {
        let Admission { routes, engine, budget, .. } = &*self.admission;
        let share = Arc::new(Share::new(&self.own, budget)?);
        let call = Call::new(engine.clone(), client, share.clone());
        if let Err(denial) = rule.check(&call.rights()) {
            let refusal = engine.confirm_refusal(denial).await;
            let is_denial = refusal.code() == Code::PermissionDenied;
            return Err(if rule.is_etcds() && is_denial {
                etcd::permission_denied()
            } else {
                refusal
            });
        }
        let (mut head, body) = request.into_parts();
        let upload = Upload::new(body, share.clone(), rule.path == "/etcdserverpb.KV/Txn");
        let body = if rule.streams { upload.into_stream() } else { upload.into_message().await? };
        if rule.is_etcds() {
            head.extensions.insert::<Arc<dyn etcd::Caller>>(Arc::new(EtcdCaller {
                call,
                uri: head.uri.clone(),
            }));
        } else {
            head.extensions.insert(call);
        }
        let Ok(response) = routes.clone().call(Request::from_parts(head, body)).await;
        let hold = move |bytes| Bytes::from_owner(Unsent { bytes, _share: share.clone() });
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
    }
}

/// Bytes of a reply, which keep their room for as long as the connection keeps them.
struct Unsent {
    bytes: Bytes,
    _share: Arc<Share>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
