//! What the watchers, `unseal --watch` and `cluster recover --watch`, tell Prometheus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Result, Status};
use crate::output;

const MAX_SCRAPERS: usize = 8;
const SCRAPE_WITHIN: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub struct Metrics {
    healthy: Gauge,
    last_heartbeat: Gauge,
    unseals: Counter,
    recoveries: Counter,
    failures: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    /// Serves the metrics at `address`, if there is one, for as long as the runtime runs.
    pub async fn serve(&self, address: Option<SocketAddr>) -> Result<()> {
        let Some(address) = address else { return Ok(()) };
        let failed = |cause| Failure::other(format!("cannot listen on {address}")).because(cause);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let shared = Arc::new((listener, self.registry()));
        for _ in 0..MAX_SCRAPERS {
            let shared = shared.clone();
            tokio::spawn(async move { answer_scrapers(&shared.0, &shared.1).await });
        }
        output::note(format_args!("Metrics on http://{bound}/metrics"));
        Ok(())
    }

    /// Takes in whether a try has given a heartbeat.
    pub fn tried(&self, got_heartbeat: bool) {
        self.healthy.set(got_heartbeat.into());
        if got_heartbeat {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            self.last_heartbeat.set(now.as_secs().cast_signed());
        }
    }

    pub fn unsealed(&self) {
        self.unseals.inc();
    }

    pub fn recovered(&self) {
        self.recoveries.inc();
    }

    pub fn failed(&self, failure: &Failure) {
        self.tried(false);
        self.failures_of(failure.status).inc();
    }

    fn failures_of(&self, status: Status) -> Counter {
        let kind = match status {
            Status::Tampered => "tampered",
            Status::NotFresh => "not_fresh",
            Status::WrongKey => "wrong_key",
            _ => "other",
        };
        self.failures.get_or_create(&[("kind", kind)]).clone()
    }

    fn registry(&self) -> Registry {
        // Each count is there from the start, so that an alert on its increase sees the first failure.
        for status in [Status::Tampered, Status::NotFresh, Status::WrongKey, Status::Other] {
            self.failures_of(status);
        }
        let mut all = Registry::with_prefix("sealstone_watcher");
        all.register("healthy", "Whether the last try gave a heartbeat", self.healthy.clone());
        let last = self.last_heartbeat.clone();
        all.register("last_heartbeat_timestamp_seconds", "When a try last did so", last);
        all.register("unseals", "Unsealings of the server", self.unseals.clone());
        all.register("recoveries", "Generations begun in the cluster", self.recoveries.clone());
        all.register("failures", "Tries that have failed", self.failures.clone());
        all
    }
}

/// Answers one scraper after another.
async fn answer_scrapers(listener: &TcpListener, registry: &Registry) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let service = service_fn(|request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(page(request.uri().path(), registry)))
        });
        let served =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        // A scraper that fails or stalls harms nobody else.
        drop(timeout(SCRAPE_WITHIN, served).await);
    }
}

fn page(path: &str, registry: &Registry) -> Response<String> {
    let mut page = Response::new(String::new());
    if path != "/metrics" {
        *page.status_mut() = StatusCode::NOT_FOUND;
    } else if encode(page.body_mut(), registry).is_ok() {
        page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
    } else {
        *page.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    }
    page
}
