//! Retries a request until an outage is over.
//!
//! Every request is safe to repeat, and a repeat has the same bytes. A reply is read whole before
//! it is handed on, so one that breaks off counts as a failed try like any other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryStreamExt;
use http::Method;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use tokio::time::{Instant, sleep, timeout};

use crate::SEGMENT;
use crate::failure::{Code, Failure};

/// For how long a request is retried. It is well within the 15 minutes for which S3 accepts a
/// request's signature.
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(90);
const TRY_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// An outage is logged once it has lasted this long.
const WARN_AFTER: Duration = Duration::from_secs(2);
/// The largest reply that is accepted. It is more than a segment, or a page of a listing, can take.
const MAX_REPLY: usize = 2 * SEGMENT;

#[derive(Debug)]
pub(crate) struct Connector {
    pub retry_for: Duration,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let retrying = Retrying::new(ReqwestConnector::default().connect(options)?);
        Ok(HttpClient::new(Retrying { retry_for: self.retry_for, ..retrying }))
    }
}

#[derive(Debug)]
struct Retrying {
    client: HttpClient,
    retry_for: Duration,
    has_answered: AtomicBool,
    /// Whether the current outage has been logged, so that all waiting requests share one warning.
    in_outage: AtomicBool,
}

#[async_trait::async_trait]
impl HttpService for Retrying {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.send_with_retries(request)
            .await
            .map_err(|it| HttpError::new(HttpErrorKind::Unknown, it))
    }
}

impl Retrying {
    fn new(client: HttpClient) -> Self {
        Self { client, retry_for: RETRY_FOR, has_answered: false.into(), in_outage: false.into() }
    }

    async fn send_with_retries(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let is_last = start.elapsed() >= self.retry_for;
            let outcome = timeout(TRY_TIMEOUT, self.send(request.clone())).await;
            let failure = match outcome.unwrap_or(Err(Failure::TimedOut)) {
                Ok(reply) => {
                    self.note_answer();
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            if is_last || !failure.is_transient(self.has_answered.load(Relaxed)) {
                return Err(failure);
            }
            if start.elapsed() >= WARN_AFTER && !self.in_outage.swap(true, Relaxed) {
                tracing::warn!("trying again for {} seconds: {failure}", self.retry_for.as_secs());
            }
            // Jitter keeps requests that failed together from being retried together.
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
        if self.in_outage.swap(false, Relaxed) {
            tracing::info!("S3 is back");
        }
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let broken = |error: HttpError| Failure::from_transport(&error);
        let is_bulk_delete = request.method() == Method::POST;
        let (head, body) = self.client.execute(request).await.map_err(broken)?.into_parts();
        let mut chunks = body.bytes_stream();
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(Failure::Oversized);
            }
            body.extend_from_slice(&chunk);
        }
        if !head.status.is_success() {
            return Err(Failure::Refused(head.status, Code::in_reply(&body)));
        }
        // A bulk delete has a status of success even if it fails for some objects, which its body
        // then lists.
        if is_bulk_delete && let Some(code) = Code::in_reply(&body) {
            return Err(Failure::Refused(head.status, Some(code)));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[cfg(test)]
mod tests;
