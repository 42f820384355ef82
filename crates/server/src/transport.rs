//! TLS, or its deliberate absence.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::Error;

/// How connections are protected. There is no default: plaintext has to be asked for.
#[derive(Clone)]
pub struct Transport(pub(crate) Option<TlsAcceptor>);

impl Transport {
    /// TLS 1.3, from a PEM certificate chain and its PEM private key. With a `client_ca`, only
    /// clients that hold a certificate from it may connect; without one, anyone may.
    pub fn tls(certificate: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<Self, Error> {
        let chain = certificates(certificate, "the TLS certificate")?;
        // The parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::Tls("the TLS key is not an unencrypted PEM private key".into()))?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => WebPkiClientVerifier::builder_with_provider(roots(pem)?, provider.clone())
                .build()
                .map_err(unusable_ca)?,
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::start)?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key)
            .map_err(|error| {
                Error::Tls(format!("the TLS certificate and key are not a usable pair: {error}"))
            })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Some(TlsAcceptor::from(Arc::new(config)))))
    }

    /// No protection: the host and the network can read and change every request and reply.
    pub fn insecure_plaintext() -> Self {
        Self(None)
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::Tls(format!("{what} is not a PEM certificate"))),
    }
}

fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, "the client CA")? {
        roots.add(certificate).map_err(unusable_ca)?;
    }
    Ok(Arc::new(roots))
}

fn unusable_ca(error: impl std::fmt::Display) -> Error {
    Error::Tls(format!("the client CA is unusable: {error}"))
}
