//! From a client's certificate to its id, and to its share of the server.

use der::asn1::AnyRef;
use der::{Decode, Reader, SliceReader};
use machine::{ClientId, Principal};
use rpc::Party;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::server::ParsedCertificate;
use sealstone_proto::v1::Reason;
use tonic::Status;

pub(crate) fn of_certificate(certificate: &CertificateDer<'_>) -> Option<ClientId> {
    let key = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
    authcrypto::fingerprint(&key).first_chunk().copied().map(ClientId)
}

/// The common name of the certificate's subject, which etcd takes for a user's name. As in etcd, the
/// last of several counts.
pub(crate) fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    /// The encoding of the object identifier 2.5.4.3.
    const COMMON_NAME: &[u8] = &[0x55, 4, 3];
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let attributes = contents(certificate.subject()).flat_map(contents);
    let name_in = |attribute| {
        let mut parts = contents(attribute);
        (parts.next()? == COMMON_NAME).then(|| parts.next())?
    };
    String::from_utf8(attributes.filter_map(name_in).last()?.into()).ok()
}

/// The contents of each DER value in `encoded`.
fn contents(encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut reader = SliceReader::new(encoded).ok();
    std::iter::from_fn(move || {
        let reader = reader.as_mut().filter(|it| !it.is_finished())?;
        AnyRef::decode(reader).ok().map(AnyRef::value)
    })
}

pub(crate) fn of_pem(pem: &[u8]) -> Option<ClientId> {
    of_certificate(&CertificateDer::from_pem_slice(pem).ok()?)
}

pub(crate) fn common_name_of_pem(pem: &[u8]) -> Option<String> {
    common_name(&CertificateDer::from_pem_slice(pem).ok()?)
}

/// Reads the name of a client in a request, which is its id or its PEM certificate.
pub(crate) fn parse(text: &str) -> Result<ClientId, Status> {
    let message = "a client is named by its PEM certificate, or its id of 32 digits";
    ClientId::from_hex(text)
        .or_else(|| of_pem(text.as_bytes()))
        .ok_or_else(|| Reason::InvalidInput.status(message))
}

/// The id under which a server lists the client with this PEM certificate or id.
pub fn client_id(text: &str) -> Option<String> {
    parse(text).ok().map(|id| id.to_string())
}

/// Whose rights the calls of `client` have. Without mutual TLS, everyone has all.
pub(crate) fn principal(client: Option<ClientId>, owner: Option<ClientId>) -> Principal {
    match client {
        None => Principal::Owner,
        Some(client) if Some(client) == owner => Principal::CertifiedOwner(client),
        Some(client) => Principal::Client(client),
    }
}

/// Whose share of the server `client` uses.
pub(crate) fn party(client: ClientId, owner: Option<ClientId>) -> Party {
    if Some(client) == owner { Party::Owner } else { Party::Client(u128::from_be_bytes(client.0)) }
}
