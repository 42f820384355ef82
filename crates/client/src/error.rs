//! What can go wrong with a call.

use std::io;

use rustls::{CertificateError, OtherError};
use sealstone_proto::v1::Reason;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call. Its text is safe to print on a terminal.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::Reason;
///
/// # loopback::with_client(async |client| {
/// let error = client.keyspace("missing").get("key").await.unwrap_err();
/// assert_eq!(error.reason(), Some(Reason::NoSuchKeyspace));
/// # Ok(()) });
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store refused the call or could not carry it out.
    #[error("{message}")]
    Store {
        /// The cause, as a value to match on.
        reason: Reason,
        /// The cause, in words.
        message: String,
    },
    /// No whole answer arrived. A write may or may not have been applied.
    #[error("no answer from the server: {0}")]
    Connection(String),
    /// The endpoint or the TLS settings are unusable.
    #[error("{0}")]
    Config(String),
}

impl Error {
    /// The store's reason, if the store answered.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Store { reason, .. } => Some(*reason),
            Self::Connection(_) | Self::Config(_) => None,
        }
    }

    /// A refusal that the client makes in the store's place.
    pub(crate) fn store(reason: Reason, message: impl Into<String>) -> Self {
        Self::Store { reason, message: message.into() }
    }

    pub(crate) fn incomplete() -> Self {
        Self::Connection("the reply is incomplete".into())
    }

    /// Converts a gRPC status, for Sealstone's own crates. It is not a `From` implementation, which
    /// would make `tonic` a part of the stable API.
    #[doc(hidden)]
    pub fn from_status(status: tonic::Status) -> Self {
        let message = printable(status.message());
        match (Reason::of(&status), std::error::Error::source(&status)) {
            (Some(reason), _) => Self::Store { reason, message },
            (None, Some(source)) => Self::Connection(describe(source)),
            (None, None) => Self::Connection(format!("{message} ({:?})", status.code())),
        }
    }
}

/// Why a handshake with a sealed server fails. Nothing vouches for the claim.
#[derive(Debug, thiserror::Error)]
#[error("it is sealed, and has no certificate until its owner runs `sealstone unseal`")]
pub(crate) struct Sealed;

/// The text of the innermost cause of `error`, made safe for a terminal.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = sealstone_proto::root_cause(error);
    // Neither of these two errors gives what it wraps as its source.
    let wrapped = innermost.downcast_ref().and_then(io::Error::get_ref);
    match wrapped.and_then(|it| it.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))))
            if cause.is::<Sealed>() =>
        {
            Sealed.to_string()
        }
        _ => printable(&innermost.to_string()),
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
