//! Verifying a server's certificate, and saying so if it is that of a sealed server.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme};
use sealstone_proto::SEALED_NAME;

use crate::error::{Error, Result, Sealed};

type Verdict<T> = std::result::Result<T, rustls::Error>;

/// It accepts just what rustls's own verifier does. For Sealstone's own crates.
#[doc(hidden)]
#[derive(Debug)]
pub struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    first: OnceLock<Shown>,
}

/// A certificate that a server has shown.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq)]
pub struct Shown {
    certificate: CertificateDer<'static>,
    /// Whether no trusted CA has issued it.
    pub is_foreign: bool,
}

impl Verifier {
    /// Trusts the PEM certificates in `ca`. Returns `None` if there are none that it can use.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the PEM is malformed.
    pub fn new(ca: &[u8]) -> Result<Option<Arc<Self>>> {
        let malformed = |_| Error::Config("unusable TLS settings: the CA is malformed PEM".into());
        let certificates: std::result::Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(ca).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.map_err(malformed)?);
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        Ok(standard.ok().map(|standard| Arc::new(Self { standard, first: OnceLock::new() })))
    }

    /// The first certificate that it has been shown.
    pub fn first(&self) -> Option<&Shown> {
        self.first.get()
    }
}

impl Shown {
    /// Whether the certificate is for this host name or address.
    pub fn names(&self, host: &str) -> bool {
        let certificate = ParsedCertificate::try_from(&self.certificate).ok();
        let both = certificate.zip(ServerName::try_from(host).ok());
        both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

/// As in tonic, a provider that the program has installed comes first.
#[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
fn provider() -> Arc<CryptoProvider> {
    let ring = || rustls::crypto::ring::default_provider().into();
    CryptoProvider::get_default().cloned().unwrap_or_else(ring)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        use CertificateError::{BadSignature, Other, UnknownIssuer};
        let verdict = self.standard.verify_server_cert(certificate, chain, name, ocsp, now);
        // Every owner's CA has the same name, so a certificate from another owner's CA fails as a
        // bad signature.
        let is_foreign =
            matches!(verdict, Err(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)));
        let shown = Shown { certificate: certificate.clone().into_owned(), is_foreign };
        let is_sealed = is_foreign && shown.names(SEALED_NAME);
        self.first.get_or_init(|| shown);
        if is_sealed { Err(Other(OtherError(Arc::new(Sealed))).into()) } else { verdict }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
