//! The owner's two CAs. One certifies attested enclaves and nothing else, and the other certifies
//! clients.
//!
//! No certificate expires, as the host controls the enclave's clock. To revoke a client, take away
//! its rights.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use zeroize::Zeroizing;

use crate::{Error, Result};

const ENCLAVES: &str = "Sealstone enclave CA";
pub(crate) const CLIENTS: &str = "Sealstone client CA";
/// The length of an uncompressed P-256 point, which is the last part of such a key's
/// SubjectPublicKeyInfo.
const POINT_LEN: usize = 65;

/// A certificate and its private key, as PEM.
#[derive(Clone)]
pub struct Identity {
    /// The certificate, which is public.
    pub certificate: String,
    /// The private key, which must be kept secret.
    pub key: Zeroizing<String>,
}

/// All of an owner's certificates.
#[derive(Clone)]
pub struct Authority {
    /// Clients that trust this CA talk only to enclaves that the owner has attested and unsealed.
    pub enclave_ca: Identity,
    /// An enclave admits only clients of this CA.
    pub client_ca: Identity,
    /// The client that has every right.
    pub owner: Identity,
}

impl Authority {
    /// Generates both CAs, and a certificate for the owner.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if a key cannot be generated or a certificate cannot be signed.
    pub fn generate() -> Result<Self> {
        let client_ca = new_ca(CLIENTS)?;
        Ok(Self {
            enclave_ca: new_ca(ENCLAVES)?,
            owner: issue_client(&client_ca, "owner")?,
            client_ca,
        })
    }

    /// Issues a certificate for a new client, which has no rights yet. The `name` is only a label:
    /// a server knows a client by its key.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if the client CA's key is not a PEM private key, or if generating
    /// or signing fails.
    pub fn issue_client(&self, name: &str) -> Result<Identity> {
        issue_client(&self.client_ca, name)
    }

    /// Issues the key and the certificate that a cluster hands to each member that it admits, for the
    /// host names and addresses under which clients reach those.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if a name is not ASCII, or as [`issue_client`](Self::issue_client) does.
    pub fn issue_cluster(&self, hosts: Vec<String>) -> Result<Identity> {
        let key = new_key()?;
        let certificate = self.certify_enclave(&key.subject_public_key_info(), hosts)?;
        Ok(Identity { certificate, key: key.serialize_pem().into() })
    }

    /// Certifies an attested key, given as a DER SubjectPublicKeyInfo, for host names and addresses.
    pub(crate) fn certify_enclave(&self, public_key: &[u8], hosts: Vec<String>) -> Result<String> {
        let key = public_key
            .last_chunk()
            .map(Point)
            .filter(|key| key.subject_public_key_info() == public_key);
        let key = key.ok_or_else(|| Error::invalid("the server's TLS key is not a P-256 key"))?;
        let hosts = Vec::from_iter(hosts.iter().map(|host| bare_host(host).to_owned()));
        let params = CertificateParams::new(hosts)
            .map_err(|cause| Error::invalid_because("a host name is not ASCII", cause))?;
        sign(
            named(params, "Sealstone enclave"),
            ExtendedKeyUsagePurpose::ServerAuth,
            &key,
            ENCLAVES,
            &self.enclave_ca,
        )
    }
}

/// Drops the brackets that an IPv6 address has in a URL.
pub(crate) fn bare_host(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub(crate) fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::from_library)
}

pub(crate) fn new_ca(name: &str) -> Result<Identity> {
    let key = new_key()?;
    let certificate = ca_params(name).self_signed(&key).map_err(Error::from_library)?.pem();
    Ok(Identity { certificate, key: key.serialize_pem().into() })
}

/// Issues a certificate for a new client, from the clients' `ca` alone.
///
/// # Errors
///
/// Those of [`Authority::issue_client`].
pub fn issue_client(ca: &Identity, name: &str) -> Result<Identity> {
    let key = new_key()?;
    let params = named(CertificateParams::default(), name);
    let certificate = sign(params, ExtendedKeyUsagePurpose::ClientAuth, &key, CLIENTS, ca)?;
    Ok(Identity { certificate, key: key.serialize_pem().into() })
}

pub(crate) fn sign(
    mut params: CertificateParams,
    purpose: ExtendedKeyUsagePurpose,
    key: &impl PublicKeyData,
    ca_name: &str,
    ca: &Identity,
) -> Result<String> {
    // The parser's error is dropped, because it may quote the key.
    let unusable = |_| Error::invalid(format!("the key of the {ca_name} is not a PEM private key"));
    let issuer = Issuer::new(ca_params(ca_name), KeyPair::from_pem(&ca.key).map_err(unusable)?);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![purpose];
    params.use_authority_key_identifier_extension = true;
    Ok(params.signed_by(key, &issuer).map_err(Error::from_library)?.pem())
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = named(CertificateParams::default(), name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

pub(crate) fn named(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

struct Point<'a>(&'a [u8; POINT_LEN]);

impl PublicKeyData for Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}
