//! The owner's side of an enclave: certificates, attestation and unsealing. None of it runs on the host.

mod authority;
mod collateral;
mod measurement;
mod policy;
mod unseal;

pub use authority::{Authority, Identity};
pub use collateral::Collateral;
pub use measurement::{Measurement, Signature};
pub use policy::{Attested, Policy, Refusal};
pub use unseal::{Provision, Trust, Unsealed, unseal};

/// The result of an owner's action.
pub type Result<T> = std::result::Result<T, Error>;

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
    /// The server was not reached, or could not open the store.
    #[error(transparent)]
    Server(#[from] sealstone_client::Error),
    /// The PCCS was not reached, or gave no collateral.
    #[error("cannot get collateral from the PCCS: {0}")]
    Pccs(String),
    /// A file or a setting is malformed.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    fn invalid(message: impl ToString) -> Self {
        Self::Invalid(message.to_string())
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
