//! Asking a sealed server for a quote.

use std::sync::Arc;
use std::time::Duration;

use attestation::PinnedKeyVerifier;
use sealstone_proto::v1::{AttestRequest, unsealing_client::UnsealingClient};
use tonic::transport::{Channel, ClientTlsConfig};

use crate::{CONNECT_TIMEOUT, Error, Result};

/// The timeout of each call. It is long because opening the store may replay a long log.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// A server that has answered a challenge. Nothing that it has said is checked yet.
pub(crate) struct SealedServer {
    /// It reaches only the holder of `public_key`.
    pub rpc: UnsealingClient<Channel>,
    pub host: String,
    pub public_key: Vec<u8>,
    pub challenge: [u8; 32],
    pub quote: Vec<u8>,
}

impl SealedServer {
    pub async fn challenge(url: &str) -> Result<Self> {
        let (endpoint, host) = crate::endpoint(url)?;
        let pin = Arc::new(PinnedKeyVerifier::new(&crate::provider()));
        let tls = ClientTlsConfig::new().domain_name(&host).timeout(CONNECT_TIMEOUT);
        let endpoint =
            endpoint.tls_config_with_verifier(tls, pin.clone()).map_err(Error::from_library)?;
        let mut rpc = UnsealingClient::new(endpoint.timeout(CALL_TIMEOUT).connect_lazy());

        let challenge: [u8; 32] = authcrypto::random_bytes().map_err(Error::from_library)?;
        let reply = rpc.attest(AttestRequest { challenge: challenge.into() }).await;
        let quote = reply.map_err(|status| match sealstone_client::Error::from_status(status) {
            // The server has shown a certificate, and then hung up or did not know the call. That is
            // how an unsealed server treats a client without a certificate.
            error if error.reason().is_none() && pin.key().is_some() => Error::NotSealed,
            error => error.into(),
        })?;
        let public_key = pin.key().ok_or_else(|| Error::invalid("the server has shown no key"))?;
        Ok(Self {
            rpc,
            host,
            public_key: public_key.into(),
            challenge,
            quote: quote.into_inner().quote,
        })
    }
}
