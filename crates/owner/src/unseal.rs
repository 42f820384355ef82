//! Attesting a sealed server, and only then sending it the key.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, PeerIncompatible, SignatureScheme};
use sealstone_proto::v1::{AttestRequest, UnsealRequest, unsealing_client::UnsealingClient};
use tonic::transport::ClientTlsConfig;

use crate::{Attested, Authority, CONNECT_TIMEOUT, Error, Policy, Result, Verdict};

/// The timeout of each call. It is long because opening the store may replay a long log.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// What a server must show before it gets the key.
#[derive(Clone)]
#[non_exhaustive]
pub enum Trust {
    /// A quote that satisfies this policy.
    Attested(Policy),
    /// The server need show nothing. Whoever answers at the endpoint gets the key, and a
    /// certificate as an enclave.
    InsecureAnyone,
}

/// What the owner sends to an enclave to unseal it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Provision {
    /// The key file and the settings. [`unseal`] fills in the certificates.
    pub request: UnsealRequest,
    /// Host names and addresses under which clients reach the server, beside the endpoint's.
    pub hosts: Vec<String>,
}

/// A server that has opened the store.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unsealed {
    /// A heartbeat that covers the state in which the store was opened. A member gives none.
    pub heartbeat: String,
    /// Whether the server is a cluster's member, which has checked no heartbeat.
    pub is_member: bool,
    /// What the server's quote said. It is absent if attestation was skipped.
    pub attested: Option<Attested>,
}

/// Attests the sealed server at `https://HOST:PORT`, certifies its TLS key, and provisions it.
///
/// # Errors
///
/// Returns [`Error::NotSealed`] if the server is unsealed already, [`Error::Attestation`] if its
/// quote does not satisfy the policy, [`Error::Pccs`] if no collateral can be fetched, and
/// [`Error::Invalid`] if the endpoint, a host name or a key is unusable. In none of these cases has
/// a secret been sent. Returns [`Error::Server`] if the server cannot be reached, refuses the
/// request, or cannot open the store.
pub async fn unseal(
    endpoint: &str,
    trust: &Trust,
    authority: &Authority,
    provision: Provision,
) -> Result<Unsealed> {
    let (endpoint, host) = crate::endpoint(endpoint)?;
    let pin = Arc::new(PinnedKeyVerifier::new());
    let tls = ClientTlsConfig::new().domain_name(&host).timeout(CONNECT_TIMEOUT);
    let endpoint =
        endpoint.tls_config_with_verifier(tls, pin.clone()).map_err(Error::from_library)?;
    let mut rpc = UnsealingClient::new(endpoint.timeout(CALL_TIMEOUT).connect_lazy());

    let challenge: [u8; 32] = authcrypto::random_bytes().map_err(Error::from_library)?;
    let reply = rpc.attest(AttestRequest { challenge: challenge.into() }).await;
    let quote = reply.map_err(|status| match sealstone_client::Error::from_status(status) {
        // The server has shown a certificate, and then hung up or did not know the call. That is
        // how an unsealed server treats a client without a certificate.
        error if error.reason().is_none() && pin.key.get().is_some() => Error::NotSealed,
        error => error.into(),
    })?;
    let public_key = pin.key.get().ok_or_else(|| Error::invalid("the server has shown no key"))?;
    let attested = match trust {
        Trust::InsecureAnyone => None,
        Trust::Attested(policy) => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let fingerprint = authcrypto::fingerprint(public_key);
            Some(policy.verify(&quote.get_ref().quote, &fingerprint, &challenge, now).await?)
        }
    };

    let request = UnsealRequest {
        certificate: authority
            .certify_enclave(public_key, [provision.hosts, vec![host]].concat())?,
        client_ca: authority.client_ca.certificate.clone(),
        owner: authority.owner.certificate.clone(),
        ..provision.request
    };
    let reply = rpc.unseal(request).await.map_err(sealstone_client::Error::from_status)?;
    let reply = reply.into_inner();
    Ok(Unsealed { heartbeat: reply.heartbeat, is_member: reply.member, attested })
}

/// Accepts any key in the first handshake, and only that key afterwards. It is the quote that must
/// vouch for the key.
#[derive(Debug)]
struct PinnedKeyVerifier {
    key: OnceLock<Vec<u8>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedKeyVerifier {
    fn new() -> Self {
        Self {
            key: OnceLock::new(),
            algorithms: crate::provider().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for PinnedKeyVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
        if **self.key.get_or_init(|| key.to_vec()) != *key {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
