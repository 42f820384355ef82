//! The gRPC services.

mod kv;
mod lease;
mod maintenance;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming, service::Routes};

use crate::error::{Result, permission_denied};
use crate::store::Store;
use crate::wire::{self, WatchRequest, WatchResponse};
use crate::{Caller, Right, watch};

/// Past etcd's own limit, so that a request which is a little too large gets etcd's error.
const MAX_MESSAGE: usize = 4 << 20;

type Reply<T> = Result<Response<T>>;

#[derive(Clone)]
struct Service(Arc<Store>);

pub(crate) fn add(routes: Routes, store: Arc<Store>) -> Routes {
    let service = Service(store);
    routes
        .add_service(
            wire::kv_server::KvServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE),
        )
        .add_service(wire::watch_server::WatchServer::new(service.clone()))
        .add_service(wire::lease_server::LeaseServer::new(service.clone()))
        .add_service(wire::cluster_server::ClusterServer::new(service.clone()))
        .add_service(wire::maintenance_server::MaintenanceServer::new(service))
}

impl Service {
    /// Takes a request apart, if its caller has `right` on any key.
    async fn admit<T>(&self, request: Request<T>, right: Right) -> Result<(Arc<dyn Caller>, T)> {
        let (_, mut extensions, message) = request.into_parts();
        let caller: Arc<dyn Caller> = extensions.remove().ok_or_else(permission_denied)?;
        self.allow(caller.require(right, None)).await.map(|()| (caller, message))
    }

    /// A denial is an answer, and must not be stale.
    async fn allow(&self, verdict: Result<()>) -> Result<()> {
        if verdict.is_ok() { verdict } else { self.0.fresh(verdict).await }
    }
}

#[tonic::async_trait]
impl wire::watch_server::Watch for Service {
    type WatchStream = BoxStream<WatchResponse>;

    async fn watch(&self, request: Request<Streaming<WatchRequest>>) -> Reply<Self::WatchStream> {
        let ((caller, requests), store) = (self.admit(request, Right::Read).await?, self.0.clone());
        stream(|replies| watch::serve(store, caller, requests, replies))
    }
}

/// Where a task sends a stream's messages. It waits until the client has taken the one before.
pub(crate) struct Replies<T>(mpsc::Sender<Result<T>>);

impl<T> Replies<T> {
    pub async fn send(&self, reply: T) -> Result<()> {
        self.0.send(Ok(reply)).await.map_err(|_| crate::error::stopped())
    }
}

/// Runs a task for as long as its client listens.
fn stream<T: Send + 'static, F>(task: impl FnOnce(Replies<T>) -> F) -> Reply<BoxStream<T>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let task = task(Replies(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            ended = task => if let Err(status) = ended {
                let _ = sender.send(Err(status)).await;
            }
        }
    });
    Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
}
