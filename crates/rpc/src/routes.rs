//! Choosing among services that `tonic` has generated, by the name in a call's path.
//!
//! `tonic` has a router of its own, but that would bring a web framework into the enclave.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, Response};
use tonic::codegen::Service;
use tonic::{Status, body::Body, server::NamedService};

type Answer = BoxFuture<'static, Result<Response<Body>, Infallible>>;
type Handler = Arc<dyn Fn(Request<Body>) -> Answer + Send + Sync>;

/// A set of generated services. Generated services are always ready, so none is polled first.
#[derive(Clone, Default)]
pub struct Routes(Vec<(&'static str, Handler)>);

impl Routes {
    /// Adds a service, under the name that its `.proto` file gives it.
    #[must_use]
    pub fn add_service<S>(mut self, service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        self.0.push((S::NAME, Arc::new(move |request| service.clone().call(request).boxed())));
        self
    }

    /// Has the service that the request names answer it. Any other name gets `UNIMPLEMENTED`.
    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let named = request.uri().path().split('/').nth(1);
        let Some((_, handler)) = self.0.iter().find(|(name, _)| Some(*name) == named) else {
            return Status::unimplemented("").into_http();
        };
        let Ok(response) = handler(request).await;
        response
    }
}
