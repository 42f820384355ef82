//! Sends a request again and again until an outage is over.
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
use crate::trouble::{Code, Trouble};

/// The last try begins after this long, well within the 15 minutes for which a signature holds.
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(90);
const TRY_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A shorter outage is not worth a line in the log.
const WARN_AFTER: Duration = Duration::from_secs(2);
/// More than a segment, or a page of a listing.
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
    /// Lets all the requests that wait share one warning.
    is_out: AtomicBool,
}

#[async_trait::async_trait]
impl HttpService for Retrying {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.persist(request).await.map_err(|it| HttpError::new(HttpErrorKind::Unknown, it))
    }
}

impl Retrying {
    fn new(client: HttpClient) -> Self {
        Self { client, retry_for: RETRY_FOR, has_answered: false.into(), is_out: false.into() }
    }

    async fn persist(&self, request: HttpRequest) -> Result<HttpResponse, Trouble> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let is_last = start.elapsed() >= self.retry_for;
            let outcome = timeout(TRY_TIMEOUT, self.send(request.clone())).await;
            let trouble = match outcome.unwrap_or(Err(Trouble::Silent)) {
                Ok(reply) => {
                    self.note_answer();
                    return Ok(reply);
                }
                Err(trouble) => trouble,
            };
            if is_last || !trouble.passes(self.has_answered.load(Relaxed)) {
                return Err(trouble);
            }
            if start.elapsed() >= WARN_AFTER && !self.is_out.swap(true, Relaxed) {
                tracing::warn!("trying again for {} seconds: {trouble}", self.retry_for.as_secs());
            }
            // A random share of the pause keeps requests that failed together apart.
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
        if self.is_out.swap(false, Relaxed) {
            tracing::info!("S3 is back");
        }
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Trouble> {
        let broken = |error: HttpError| Trouble::of_transport(&error);
        let is_bulk_delete = request.method() == Method::POST;
        let (head, body) = self.client.execute(request).await.map_err(broken)?.into_parts();
        let mut chunks = body.bytes_stream();
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(Trouble::Oversized);
            }
            body.extend_from_slice(&chunk);
        }
        if !head.status.is_success() {
            return Err(Trouble::Refused(head.status, Code::in_reply(&body)));
        }
        // Such a request succeeds as a whole, and lists the objects that it failed to delete.
        if is_bulk_delete && let Some(code) = Code::in_reply(&body) {
            return Err(Trouble::Refused(head.status, Some(code)));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[cfg(test)]
mod tests;
