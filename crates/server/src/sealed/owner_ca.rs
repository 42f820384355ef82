//! Telling the owner from a stranger, before anything in a request is acted on.
//!
//! An unsealing brings a certificate for the TLS key of its own connection. No other connection has
//! that key, so the owner's signature on the certificate cannot be replayed. An admission brings a
//! certificate and its private key, which the owner gives only to enclaves.

use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;

use crate::Error;

/// The CA with which the owner certifies enclaves. Only the holder of its key can unseal.
#[derive(Clone)]
pub struct OwnerCa(RootCertStore);

impl OwnerCa {
    /// Reads the CA from one or more PEM certificates.
    ///
    /// # Errors
    ///
    /// [`Error::Tls`] if `pem` holds no usable CA certificate.
    pub fn from_pem(pem: &[u8]) -> Result<Self, Error> {
        let unusable = || Error::Tls("the owner's CA is not a PEM certificate".into());
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem) {
            roots.add(certificate.map_err(|_| unusable())?).map_err(|_| unusable())?;
        }
        if roots.is_empty() {
            return Err(unusable());
        }
        Ok(Self(roots))
    }

    /// Whether this CA has itself signed the PEM `certificate`, for the PEM private `key`.
    pub(crate) fn has_certified(&self, certificate: &str, key: &str) -> bool {
        let Ok(der) = CertificateDer::from_pem_slice(certificate.as_bytes()) else { return false };
        let Ok(certificate) = ParsedCertificate::try_from(&der) else { return false };
        let Ok(key) = PrivateKeyDer::from_pem_slice(key.as_bytes()) else { return false };
        let provider = crate::net::provider();
        let Ok(key) = provider.key_provider.load_private_key(key) else { return false };
        let signed = verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.0,
            &[],
            UnixTime::now(),
            provider.signature_verification_algorithms.all,
        );
        signed.is_ok() && key.public_key() == Some(certificate.subject_public_key_info())
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    fn ca() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn only_the_owners_certificate_for_this_connection_counts() {
        let owner = ca();
        let stranger = ca();
        let [this, earlier] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let certify = |key, ca| CertificateParams::default().signed_by(key, ca).unwrap().pem();
        let named = OwnerCa::from_pem(owner.pem().as_bytes()).unwrap();
        let key = this.serialize_pem();

        assert!(named.has_certified(&certify(&this, &owner), &key));
        let replayed = certify(&earlier, &owner);
        let forged = certify(&this, &stranger);
        let joined = [forged.clone() + &replayed, replayed.clone() + &forged];
        for refused in [replayed, forged, owner.pem(), String::new()].iter().chain(&joined) {
            assert!(!named.has_certified(refused, &key));
        }
    }
}
