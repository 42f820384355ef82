//! From a client's certificate to its id, and to its share of the server.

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

pub(crate) fn of_pem(pem: &[u8]) -> Option<ClientId> {
    of_certificate(&CertificateDer::from_pem_slice(pem).ok()?)
}

/// Reads the name of a client in a request, which is its id or its PEM certificate.
pub(crate) fn parse(text: &str) -> Result<ClientId, Status> {
    let message = "a client is named by its PEM certificate, or its id of 32 digits";
    ClientId::from_hex(text)
        .or_else(|| of_pem(text.as_bytes()))
        .ok_or_else(|| Reason::InvalidInput.status(message))
}

/// Whose rights the calls of `client` have. Without mutual TLS, everyone has all.
pub(crate) fn principal(client: Option<ClientId>, owner: Option<ClientId>) -> Principal {
    client.filter(|&client| Some(client) != owner).map_or(Principal::Owner, Principal::Client)
}

/// Whose share of the server `client` uses.
pub(crate) fn party(client: ClientId, owner: Option<ClientId>) -> Party {
    if Some(client) == owner { Party::Owner } else { Party::Client(u128::from_be_bytes(client.0)) }
}
