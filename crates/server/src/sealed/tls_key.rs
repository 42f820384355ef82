//! The TLS key that a sealed server makes for one connection, with a self-signed certificate.
//!
//! The certificate only carries the public key: the owner trusts that key because the quote names
//! it. So all other fields are constants, and the enclave needs no X.509 library to write them.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::error::Unspecified;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use sealstone_proto::SEALED_NAME;
use zeroize::Zeroizing;

// The DER tags of X.690.
const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const OBJECT_ID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const EXPLICIT_0: u8 = 0xa0;
const EXPLICIT_3: u8 = 0xa3;
/// The tag of a `dNSName` in RFC 5280.
const DNS_NAME: u8 = 0x82;

/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
/// The object identifier 2.5.29.17.
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];
/// The object identifier 1.2.840.10045.2.1.
const EC_PUBLIC_KEY: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01];
/// The object identifier 1.2.840.10045.3.1.7.
const P256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
/// The object identifier 1.2.840.10045.4.3.2.
const ECDSA_WITH_SHA256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x02];

/// A new P-256 key.
pub(super) struct TlsKey {
    /// The private key, as PEM.
    pub private_key: Zeroizing<String>,
    /// The self-signed certificate, as PEM.
    pub certificate: String,
    /// The hash of the public key, which goes into the quote.
    pub fingerprint: [u8; 32],
}

impl TlsKey {
    /// Fails only if the system gives no random numbers.
    pub fn generate() -> Result<Self, Unspecified> {
        let random = SystemRandom::new();
        let algorithm = &ECDSA_P256_SHA256_ASN1_SIGNING;
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random)?;
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random)?;
        let public_key = subject_public_key_info(pair.public_key().as_ref());
        let body = certificate_body(&public_key);
        let signature = bit_string(pair.sign(&random, &body)?.as_ref());
        let certificate = der(SEQUENCE, &[&body, &signature_algorithm(), &signature]);
        Ok(Self {
            private_key: Zeroizing::new(pem("PRIVATE KEY", pkcs8.as_ref())),
            certificate: pem("CERTIFICATE", &certificate),
            fingerprint: authcrypto::fingerprint(&public_key),
        })
    }
}

/// The `TBSCertificate` of RFC 5280. It never expires, because the host owns the clock.
fn certificate_body(public_key: &[u8]) -> Vec<u8> {
    let version_3 = der(EXPLICIT_0, &[&der(INTEGER, &[&[2]])]);
    let serial_number = der(INTEGER, &[&[1]]);
    let common_name = der(UTF8_STRING, &[b"sealed Sealstone server"]);
    let attribute = der(SEQUENCE, &[&der(OBJECT_ID, &[COMMON_NAME]), &common_name]);
    let name = der(SEQUENCE, &[&der(SET, &[&attribute])]);
    let not_before = der(UTC_TIME, &[b"750101000000Z"]);
    let not_after = der(GENERALIZED_TIME, &[b"99991231235959Z"]);
    let validity = der(SEQUENCE, &[&not_before, &not_after]);
    let algorithm = signature_algorithm();
    let names = der(OCTET_STRING, &[&der(SEQUENCE, &[&der(DNS_NAME, &[SEALED_NAME.as_bytes()])])]);
    let extension = der(SEQUENCE, &[&der(OBJECT_ID, &[SUBJECT_ALT_NAME]), &names]);
    let extensions = der(EXPLICIT_3, &[&der(SEQUENCE, &[&extension])]);
    der(
        SEQUENCE,
        &[&version_3, &serial_number, &algorithm, &name, &validity, &name, public_key, &extensions],
    )
}

fn subject_public_key_info(point: &[u8]) -> Vec<u8> {
    let algorithm = der(SEQUENCE, &[&der(OBJECT_ID, &[EC_PUBLIC_KEY]), &der(OBJECT_ID, &[P256])]);
    der(SEQUENCE, &[&algorithm, &bit_string(point)])
}

fn signature_algorithm() -> Vec<u8> {
    der(SEQUENCE, &[&der(OBJECT_ID, &[ECDSA_WITH_SHA256])])
}

/// The first byte of a bit string counts the unused bits at its end.
fn bit_string(bytes: &[u8]) -> Vec<u8> {
    der(BIT_STRING, &[&[0], bytes])
}

/// One DER element: its tag, its length in the shortest form, and the concatenated `parts`.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let mut element = vec![tag];
    if let Ok(short @ ..0x80) = u8::try_from(contents.len()) {
        element.push(short);
    } else {
        let digits = contents.len().to_be_bytes().into_iter().skip_while(|&byte| byte == 0);
        element.push(0x80 | digits.clone().count() as u8);
        element.extend(digits);
    }
    element.extend(contents);
    element
}

/// The text gets all of its room at once, since growing would leave copies of a private key behind.
fn pem(label: &str, der: &[u8]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let mut text = String::with_capacity(2 * (der.len() + label.len()) + 64);
    text.extend(["-----BEGIN ", label, "-----\n"]);
    for line in der.chunks(BYTES_PER_LINE) {
        BASE64_STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text.extend(["-----END ", label, "-----\n"]);
    text
}

#[cfg(test)]
mod tests {
    use rcgen::PublicKeyData;

    use super::*;
    use crate::{OwnerCa, Transport};

    #[test]
    fn other_libraries_accept_the_key_the_certificate_and_its_signature() {
        // The length of a signature varies from one key to the next.
        for _ in 0..50 {
            let key = TlsKey::generate().unwrap();
            let parsed = rcgen::KeyPair::from_pem(&key.private_key).unwrap();
            assert_eq!(key.fingerprint, authcrypto::fingerprint(&parsed.subject_public_key_info()));
            Transport::tls(key.certificate.as_bytes(), key.private_key.as_bytes()).unwrap();
            let issuer = OwnerCa::from_pem(key.certificate.as_bytes()).unwrap();
            assert!(issuer.has_certified(&key.certificate, &key.private_key));
        }
    }

    #[test]
    fn a_length_takes_its_shortest_form() {
        let lengths: [(usize, &[u8]); 4] =
            [(0, &[0]), (127, &[127]), (128, &[0x81, 128]), (256, &[0x82, 1, 0])];
        for (length, encoded) in lengths {
            let contents = vec![7; length];
            assert_eq!(der(SET, &[&contents]), [&[SET], encoded, &contents].concat());
        }
    }
}
