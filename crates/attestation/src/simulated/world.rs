//! What one process has in the place of SGX.

use std::{env, fs};

use dcap_qvl::verify::QuoteVerifier;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};

/// It names a file with a [`World`].
pub const VARIABLE: &str = "SEALSTONE_SIMULATED_SGX";

pub struct World {
    /// The certificate that stands in for Intel's.
    pub(super) root: Vec<u8>,
    /// The attestation key, as PKCS #8.
    pub(super) key: Vec<u8>,
    /// What a quote has before its report data, and after its signature.
    pub(super) head: Vec<u8>,
    pub(super) tail: Vec<u8>,
    /// Unless this is empty, it takes the place of the last bytes of each report data.
    pub replayed: Vec<u8>,
}

impl World {
    pub fn of_process() -> Option<Self> {
        let text = fs::read(env::var_os(VARIABLE)?).unwrap();
        let [root, key, head, tail, replayed] = serde_json::from_slice(&text).unwrap();
        Some(Self { root, key, head, tail, replayed })
    }

    pub fn to_file(&self) -> Vec<u8> {
        serde_json::to_vec(&[&self.root, &self.key, &self.head, &self.tail, &self.replayed])
            .unwrap()
    }

    pub fn verifier(&self) -> QuoteVerifier {
        QuoteVerifier::new(self.root.clone())
    }

    pub fn quote(&self, report_data: &[u8]) -> Vec<u8> {
        let own = &report_data[..report_data.len() - self.replayed.len()];
        let signed = [&self.head, own, &self.replayed].concat();
        let proof = [sign(&self.key, &signed), self.tail.clone()].concat();
        [&signed[..], &(proof.len() as u32).to_le_bytes(), &proof].concat()
    }
}

/// Signs as DCAP does, with the two numbers side by side.
pub(super) fn sign(pkcs8: &[u8], message: &[u8]) -> Vec<u8> {
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8, &random).unwrap();
    key.sign(&random, message).unwrap().as_ref().into()
}
