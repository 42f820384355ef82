//! The owner's side of an enclave: certificates, attestation and unsealing. None of it runs on the host.

mod authority;
mod collateral;
mod pccs;
mod policy;
mod sealed;
mod servers;
mod session;
mod signature;
mod unseal;

use std::time::Duration;

use tonic::transport::Endpoint;

pub use attestation::{Attested, Measurement, Refusal};
pub use authority::{Authority, Identity, issue_client};
pub use collateral::Collateral;
pub use policy::Policy;
pub use servers::ServerAuthority;
pub use session::Session;
pub use signature::Signature;
pub use unseal::{Provision, Restoring, Trust, Unsealed, restore, unseal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The result of an owner's action.
pub type Result<T> = std::result::Result<T, Error>;
type Verdict<T> = std::result::Result<T, rustls::Error>;

/// Why an owner's action failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server has not shown that it is the expected enclave. It was sent no secret.
    #[error("attestation failed: {0}")]
    Attestation(#[from] Refusal),
    /// The server is not sealed. Only its certificate tells who unsealed it.
    #[error("the server is not sealed")]
    NotSealed,
    /// The server is not sealed, and its certificate is not from the owner's CA.
    #[error(
        "the server's certificate is not from your CA: someone else has unsealed it; have it restarted"
    )]
    Stranger,
    /// The server was not reached, or could not open the store.
    #[error(transparent)]
    Server(#[from] sealstone_client::Error),
    /// The PCCS was not reached, or gave no collateral.
    #[error("cannot get collateral from the PCCS: {0}")]
    Pccs(String, #[source] Option<Cause>),
    /// A file or a setting is malformed.
    #[error("{0}")]
    Invalid(String, #[source] Option<Cause>),
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into(), None)
    }

    fn invalid_because(message: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self::Invalid(message.into(), Some(cause.into()))
    }

    /// For a library's error whose own text says enough.
    fn from_library(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::invalid_because(cause.to_string(), cause)
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Parses a server's URL into its endpoint and its host's name or address.
fn endpoint(url: &str) -> Result<(Endpoint, String)> {
    let bad_url = || Error::invalid("a sealed server is at https://HOST:PORT");
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| bad_url())?;
    let host = endpoint.uri().host().filter(|_| endpoint.uri().scheme_str() == Some("https"));
    let host = authority::bare_host(host.ok_or_else(bad_url)?).to_owned();
    Ok((endpoint.connect_timeout(CONNECT_TIMEOUT), host))
}

/// The text of the innermost cause of `error`, on one line.
fn describe(error: &dyn std::error::Error) -> String {
    sealstone_proto::root_cause(error).to_string().replace(char::is_control, " ")
}
