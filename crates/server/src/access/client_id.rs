//! A client is its public key. A name could be given to a second certificate, and revive the first.

use std::fmt;

use hex::FromHex;
use rpc::Party;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::server::ParsedCertificate;
use sealstone_proto::v1::Reason;
use tonic::Status;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ClientId([u8; 16]);

impl ClientId {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let key = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
        authcrypto::fingerprint(&key).first_chunk().copied().map(Self)
    }

    pub fn of_pem(pem: &[u8]) -> Option<Self> {
        Self::of(&CertificateDer::from_pem_slice(pem).ok()?)
    }

    /// Whose share of the server the client uses.
    pub fn party(self, owner: Option<Self>) -> Party {
        if Some(self) == owner { Party::Owner } else { Party::Client(u128::from_be_bytes(self.0)) }
    }

    /// From an id, or from a PEM certificate.
    pub fn parse(text: &str) -> Result<Self, Status> {
        FromHex::from_hex(text).ok().map(Self).or_else(|| Self::of_pem(text.as_bytes())).ok_or_else(
            || {
                Reason::InvalidInput
                    .status("a client is named by its PEM certificate, or its id of 32 digits")
            },
        )
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
