//! Outages against a service in memory, on a clock that skips the waiting.

use std::sync::Arc;
use std::{future, io};

use http::StatusCode;
use http_body_util::BodyExt;
use object_store::client::HttpResponseBody;
use parking_lot::Mutex;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
enum Fault {
    Connection(io::ErrorKind),
    Status(u16, &'static str),
    Hang,
    BrokenBody,
    Certificate,
    OversizedReply,
}

const TRANSIENT: [Fault; 12] = [
    Fault::Connection(io::ErrorKind::ConnectionRefused),
    Fault::Connection(io::ErrorKind::ConnectionReset),
    Fault::Connection(io::ErrorKind::HostUnreachable),
    Fault::Status(500, ""),
    Fault::Status(502, "<html>"),
    Fault::Status(503, "<Code>SlowDown</Code>"),
    Fault::Status(429, ""),
    Fault::Status(400, "<Code>RequestTimeout</Code>"),
    Fault::Status(409, "<Code>ConditionalRequestConflict</Code>"),
    Fault::Status(200, "<Error><Key>k</Key><Code>InternalError</Code></Error>"),
    Fault::Hang,
    Fault::BrokenBody,
];

#[derive(Debug)]
struct Outage {
    fault: Fault,
    ends: Instant,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

#[async_trait::async_trait]
impl HttpService for Outage {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.bodies.lock().push(request.body().as_bytes().unwrap().to_vec());
        let broken = |cause: io::Error| HttpError::new(HttpErrorKind::Unknown, cause);
        let reply = |body: Vec<u8>| HttpResponse::new(body.into());
        match self.fault {
            _ if Instant::now() >= self.ends => Ok(reply("done".into())),
            Fault::Connection(kind) => Err(broken(kind.into())),
            Fault::Status(status, body) => {
                let mut reply = reply(body.into());
                *reply.status_mut() = StatusCode::from_u16(status).unwrap();
                Ok(reply)
            }
            Fault::Hang => future::pending().await,
            Fault::BrokenBody => {
                let too_long = http_body_util::Limited::new(reply("do".into()).into_body(), 1);
                let body = too_long.map_err(move |_| broken(io::ErrorKind::UnexpectedEof.into()));
                Ok(HttpResponse::new(HttpResponseBody::new(body)))
            }
            Fault::Certificate => {
                let cause = rustls::Error::from(rustls::CertificateError::UnknownIssuer);
                Err(broken(io::Error::other(io::Error::other(cause))))
            }
            Fault::OversizedReply => Ok(reply(vec![0; MAX_REPLY + 1])),
        }
    }
}

/// The outcome of one request, and the body of each try.
async fn request_during(
    fault: Fault,
    length: Duration,
) -> (Result<HttpResponse, Failure>, Vec<Vec<u8>>) {
    let bodies = Arc::<Mutex<_>>::default();
    let outage = Outage { fault, ends: Instant::now() + length, bodies: Arc::clone(&bodies) };
    let mut request = HttpRequest::new(b"ciphertext".to_vec().into());
    *request.method_mut() = Method::POST;
    let outcome = Retrying::new(HttpClient::new(outage)).send_with_retries(request).await;
    (outcome, bodies.lock().clone())
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_any_kind_is_ridden_out_with_the_same_bytes() {
    for fault in TRANSIENT {
        for length in [Duration::from_secs(1), MINUTE, RETRY_FOR] {
            let (outcome, bodies) = request_during(fault, length).await;
            let reply = outcome.unwrap_or_else(|it| panic!("{fault:?} for {length:?}: {it}"));
            assert_eq!(reply.into_body().bytes().await.unwrap(), "done");
            assert!((2..100).contains(&bodies.len()), "{fault:?}: {} tries", bodies.len());
            assert!(bodies.iter().all(|body| body == b"ciphertext"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_without_end_is_given_up() {
    for fault in TRANSIENT {
        let start = Instant::now();
        assert!(request_during(fault, 60 * MINUTE).await.0.is_err(), "{fault:?}");
        assert!(start.elapsed() <= RETRY_FOR + 2 * TRY_TIMEOUT + MAX_PAUSE, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_waiting_cannot_mend_fails_at_once_and_names_its_cause() {
    for (fault, cause) in [
        (Fault::Status(403, "<Code>SignatureDoesNotMatch</Code>"), "AWS_SECRET_ACCESS_KEY"),
        (Fault::Status(404, ""), "404"),
        (Fault::Status(412, ""), "412"),
        (Fault::Status(501, ""), "501"),
        (Fault::Status(200, "<Code>AccessDenied</Code>"), "deleting"),
        (Fault::Certificate, "AWS_CA_BUNDLE"),
        (Fault::OversizedReply, "more than was asked"),
    ] {
        let (outcome, bodies) = request_during(fault, MINUTE).await;
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause) && bodies.len() == 1, "{fault:?}: {message}");
    }
}
