//! Why a request failed, in our own words.
//!
//! Whoever unseals a server chooses the endpoint and reads the errors, and could use them to read
//! from other services. So an error never quotes a reply, its headers or its certificate, and does
//! not keep the library's error as its source.

use std::error::Error;
use std::{fmt, io, iter};

use http::StatusCode;

const CHECK_ENDPOINT: &str = "check AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL";

/// One of S3's error codes, and what to do about it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Code {
    name: &'static str,
    /// What the operator must change. It is absent if the failure is transient.
    advice: Option<&'static str>,
}

const CODES: [Code; 18] = [
    Code::transient("ConditionalRequestConflict"),
    Code::transient("InternalError"),
    Code::transient("OperationAborted"),
    Code::transient("RequestTimeout"),
    Code::transient("ServiceUnavailable"),
    Code::transient("SlowDown"),
    Code::transient("Throttling"),
    Code::transient("ThrottlingException"),
    Code::permanent("AccessDenied", "the key must allow listing, getting, putting and deleting"),
    Code::permanent("AuthorizationHeaderMalformed", "check AWS_REGION and AWS_ACCESS_KEY_ID"),
    Code::permanent("ExpiredToken", "renew AWS_SESSION_TOKEN"),
    Code::permanent("InvalidAccessKeyId", "check AWS_ACCESS_KEY_ID"),
    Code::permanent("InvalidToken", "check AWS_SESSION_TOKEN"),
    Code::permanent("NoSuchBucket", "the bucket must exist"),
    Code::permanent("NotImplemented", "the service must support conditional puts"),
    Code::permanent("PermanentRedirect", "check AWS_REGION"),
    Code::permanent("RequestTimeTooSkewed", "check this machine's clock"),
    Code::permanent("SignatureDoesNotMatch", "check AWS_SECRET_ACCESS_KEY"),
];

impl Code {
    const fn transient(name: &'static str) -> Self {
        Self { name, advice: None }
    }

    const fn permanent(name: &'static str, advice: &'static str) -> Self {
        Self { name, advice: Some(advice) }
    }

    /// The first code in an XML reply, if it is a known one.
    pub fn in_reply(body: &[u8]) -> Option<Self> {
        let (_, rest) = str::from_utf8(body).ok()?.split_once("<Code>")?;
        let (name, _) = rest.split_once("</Code>")?;
        CODES.into_iter().find(|code| code.name == name)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Failure {
    /// S3 answered with this status, and with this error code if that is a known one.
    Refused(StatusCode, Option<Code>),
    /// The connection failed, or broke before the reply was whole.
    Unreachable(Option<io::ErrorKind>),
    TimedOut,
    Certificate,
    /// The other end speaks no TLS, or none that we do.
    Handshake,
    Oversized,
}

impl Failure {
    /// Classifies a failure of the HTTP client.
    pub fn from_transport(error: &(dyn Error + 'static)) -> Self {
        match causes(error).find_map(<dyn Error>::downcast_ref) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate,
            Some(_) => Self::Handshake,
            None => {
                let kinds = causes(error).filter_map(<dyn Error>::downcast_ref);
                Self::Unreachable(kinds.map(io::Error::kind).last())
            }
        }
    }

    /// Whether the same request may yet succeed. A failure of TLS counts as a mistake in the
    /// settings, unless the service `has_answered` before.
    pub fn is_transient(self, has_answered: bool) -> bool {
        match self {
            Self::Refused(_, Some(code)) => code.advice.is_none(),
            Self::Refused(StatusCode::NOT_IMPLEMENTED, None) | Self::Oversized => false,
            Self::Refused(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => true,
            Self::Refused(status, None) => status.is_server_error(),
            Self::Unreachable(_) | Self::TimedOut => true,
            Self::Certificate | Self::Handshake => has_answered,
        }
    }

    fn kind(self) -> io::ErrorKind {
        // `TimedOut` tells the engine that this is an outage, whose end it can wait for.
        if self.is_transient(true) {
            return io::ErrorKind::TimedOut;
        }
        let Self::Refused(status, _) = self else { return io::ErrorKind::Other };
        match status {
            StatusCode::NOT_FOUND => io::ErrorKind::NotFound,
            // Services differ in how they refuse a conditional put.
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT | StatusCode::NOT_MODIFIED => {
                io::ErrorKind::AlreadyExists
            }
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::Other,
        }
    }
}

impl Error for Failure {}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status, None) => write!(f, "S3 answers {}", status.as_u16()),
            Self::Refused(status, Some(Code { name, advice })) => {
                write!(f, "S3 answers {} {name}", status.as_u16())?;
                advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
            }
            Self::Unreachable(None) => write!(f, "the connection to S3 fails; {CHECK_ENDPOINT}"),
            Self::Unreachable(Some(kind)) => {
                write!(f, "the connection to S3 fails ({kind}); {CHECK_ENDPOINT}")
            }
            Self::TimedOut => f.write_str("S3 does not answer in time"),
            Self::Certificate => f.write_str(
                "S3's certificate is not from a trusted CA, not for this name, or out of date; \
                 check AWS_CA_BUNDLE",
            ),
            Self::Handshake => write!(f, "TLS with S3 fails; {CHECK_ENDPOINT}"),
            Self::Oversized => f.write_str("S3 sends more than was asked for"),
        }
    }
}

/// Converts an error of the S3 library. Its messages quote the reply, so only the kind of failure
/// is kept.
pub(crate) fn to_io(error: object_store::Error) -> io::Error {
    if let Some(&failure) = causes(&error).find_map(<dyn Error>::downcast_ref::<Failure>) {
        return io::Error::new(failure.kind(), failure);
    }
    match error {
        object_store::Error::NotFound { .. } => io::ErrorKind::NotFound.into(),
        object_store::Error::AlreadyExists { .. } => io::ErrorKind::AlreadyExists.into(),
        _ => io::Error::other(format!(
            "the reply is not what S3 sends for a request that it has carried out; {CHECK_ENDPOINT}"
        )),
    }
}

/// An error and all its causes. Following `source` alone would skip what an `io::Error` wraps.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
