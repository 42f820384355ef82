//! The pages in plain HTTP. They are served on the clients' port, and on the port for metrics.

use std::{convert::Infallible, future::pending, sync::Arc};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::time::timeout;

use super::metrics::Metrics;
use super::probes;
use crate::net::listener::{Connection, HANDSHAKE_TIMEOUT, Listener, accept_until};

const MAX_SCRAPERS: usize = 8;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

impl Metrics {
    /// Serves the port for metrics, which has no TLS and asks for no rights.
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        let scraper = |connection: Connection| {
            let metrics = self.clone();
            let service = service_fn(move |request: Request<_>| {
                let (metrics, (head, _)) = (metrics.clone(), request.into_parts());
                async move {
                    let page = metrics.page(&head.method, &head.uri).await;
                    Ok::<_, Infallible>(page.map(Full::<Bytes>::from))
                }
            });
            let served = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(connection.socket), service);
            async { drop(timeout(HANDSHAKE_TIMEOUT, served).await) }
        };
        match listener.join_runtime() {
            Ok(listener) => {
                drop(accept_until(&listener, MAX_SCRAPERS, pending::<()>(), scraper).await)
            }
            Err(error) => tracing::error!(%error, "cannot serve metrics"),
        }
    }

    pub async fn page(&self, method: &Method, uri: &Uri) -> Response<String> {
        let subject = self.subject();
        let query = Vec::from_iter(uri.query().unwrap_or_default().split('&'));
        let mut segments = uri.path().splitn(3, '/').skip(1);
        let is_etcd = subject.and_then(|it| it.backend()).is_none_or(|it| it.feed().is_some());
        let verdict = match (segments.next().unwrap_or_default(), segments.next()) {
            ("metrics", None) => return page(StatusCode::OK, OPEN_METRICS, self.render()),
            ("healthz", None) => Some(probes::healthz(subject)),
            // HAProxy's default check is this, which etcd answers whatever its health.
            _ if method == Method::OPTIONS => Some(Ok(String::new())),
            ("version" | "health" | "livez" | "readyz", _) if method != Method::GET => {
                let mut page =
                    page(StatusCode::METHOD_NOT_ALLOWED, TEXT, "Method Not Allowed\n".into());
                page.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
                return page;
            }
            ("version", None) if is_etcd => {
                let version = etcd::VERSION;
                let text =
                    json!({ "etcdserver": version, "etcdcluster": version, "storage": version });
                return page(StatusCode::OK, "application/json", text.to_string());
            }
            ("health", None) => Some(probes::health(subject, &query).await),
            ("livez", only) => probes::run(subject, probes::LIVE, only, &query).await,
            ("readyz", only) => probes::run(subject, probes::READY, only, &query).await,
            _ => None,
        };
        match verdict {
            Some(Ok(text)) => page(StatusCode::OK, TEXT, text),
            Some(Err(text)) => page(StatusCode::SERVICE_UNAVAILABLE, TEXT, text + "\n"),
            None => page(StatusCode::NOT_FOUND, TEXT, "404 page not found\n".into()),
        }
    }
}

fn page(status: StatusCode, format: &'static str, text: String) -> Response<String> {
    let mut page = Response::new(text);
    *page.status_mut() = status;
    page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
    page
}
