//! TLS, or its deliberate absence.

use std::sync::Arc;

use machine::ClientId;
use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::{WebPkiClientVerifier, danger::ClientCertVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::identity;
use crate::error::Error;

/// How connections are protected. There is no default: plaintext has to be asked for.
#[derive(Clone)]
pub struct Transport {
    /// All clones share this, so a renewal reaches the server.
    pub(crate) tls: Option<Arc<RwLock<TlsAcceptor>>>,
    /// This is present if clients have certificates, and so have rights of their own.
    pub(crate) owner: Option<ClientId>,
}

impl Transport {
    /// TLS 1.3, from a PEM certificate chain and its PEM private key. Anyone may make any call.
    ///
    /// # Errors
    ///
    /// [`Error::Tls`] if either cannot be read, or they are not a pair.
    pub fn tls(certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let tls = acceptor(certificate, key, WebPkiClientVerifier::no_client_auth())?;
        Ok(Self { tls: Some(tls), owner: None })
    }

    /// Like [`tls`](Self::tls), for clients with a certificate from the PEM `client_ca`. The one
    /// whose PEM certificate is `owner` has every right, and the others those that it grants.
    ///
    /// # Errors
    ///
    /// [`Error::Tls`] if any of the four is unusable. The message says which.
    pub fn mutual_tls(
        certificate: &[u8],
        key: &[u8],
        client_ca: &[u8],
        owner: &[u8],
    ) -> Result<Self, Error> {
        let clients = WebPkiClientVerifier::builder_with_provider(roots(client_ca)?, provider());
        let tls = acceptor(certificate, key, clients.build().map_err(unusable_ca)?)?;
        let owner = identity::of_pem(owner).ok_or_else(|| not_pem("the owner's certificate"))?;
        Ok(Self { tls: Some(tls), owner: Some(owner) })
    }

    /// No protection: the host and the network can read and change every request and reply.
    pub fn insecure_plaintext() -> Self {
        Self { tls: None, owner: None }
    }

    /// Gives the certificate and the client CA of `renewed` to the new connections of every server that
    /// has this transport or a clone of it. Open connections stay as they are, and so does the owner.
    ///
    /// # Errors
    ///
    /// [`Error::Tls`] unless both have TLS, and both or neither ask for clients' certificates.
    pub fn renew(&self, renewed: &Self) -> Result<(), Error> {
        let both = self.tls.as_ref().zip(renewed.tls.as_ref());
        let (old, new) = both
            .filter(|_| self.owner.is_some() == renewed.owner.is_some())
            .ok_or_else(|| Error::Tls("a renewal cannot change the kind of TLS".into()))?;
        let acceptor = new.read().clone();
        *old.write() = acceptor;
        Ok(())
    }

    /// Whether both were made with the same owner, or with none.
    pub fn has_owner_of(&self, other: &Self) -> bool {
        self.owner == other.owner
    }
}

fn acceptor(
    certificate: &[u8],
    key: &[u8],
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<RwLock<TlsAcceptor>>, Error> {
    let chain = certificates(certificate, "the TLS certificate")?;
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::Tls("the TLS key is not an unencrypted PEM private key".into()))?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::start)?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .map_err(|error| {
            Error::Tls(format!("the TLS certificate and key are not a usable pair: {error}"))
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(RwLock::new(Arc::new(config).into())))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(not_pem(what)),
    }
}

fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, "the client CA")? {
        roots.add(certificate).map_err(unusable_ca)?;
    }
    Ok(Arc::new(roots))
}

fn not_pem(what: &str) -> Error {
    Error::Tls(format!("{what} is not a PEM certificate"))
}

fn unusable_ca(error: impl std::fmt::Display) -> Error {
    Error::Tls(format!("the client CA is unusable: {error}"))
}
