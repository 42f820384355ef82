//! TLS for a PCCS.
//!
//! Intel's instructions give a PCCS a self-signed certificate with no names, often an X.509 v1 one.
//! The standard verifier refuses such a certificate, so one that the owner has listed is accepted
//! without further checks.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::{Error, Result, Verdict};

/// Trusts the PEM certificates in `ca`, or without it the public CAs.
pub(super) fn config(ca: Option<&[u8]>) -> Result<ClientConfig> {
    let unusable = || Error::invalid("the PCCS's CA is not a PEM certificate");
    let listed = CertificateDer::pem_slice_iter(ca.unwrap_or_default());
    let listed = listed.map(|it| it.map_err(|_| unusable())).collect::<Result<Vec<_>>>()?;
    let trusted = if ca.is_some() { &listed } else { webpki_root_certs::TLS_SERVER_ROOT_CERTS };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());

    let provider = Arc::new(crate::provider());
    let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier =
        ListedOrCertified { listed, standard: standard.build().map_err(|_| unusable())? };
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::from_library)?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

#[derive(Debug)]
struct ListedOrCertified {
    listed: Vec<CertificateDer<'static>>,
    standard: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for ListedOrCertified {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.listed.contains(certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        self.standard.verify_server_cert(certificate, chain, name, ocsp, now)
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
        // Of webpki's parsers, only the one for trust anchors reads X.509 version 1.
        let anchor = webpki::anchor_from_trusted_cert(certificate);
        let key = webpki::spki_for_anchor(&anchor.map_err(|_| CertificateError::BadEncoding)?);
        let algorithms = crate::provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
