//! Collision-resistant names for public keys and other byte strings.

use sha3::{Digest, Sha3_256};

/// The SHA3-256 of `bytes`.
pub fn fingerprint(bytes: &[u8]) -> [u8; 32] {
    Sha3_256::digest(bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_the_published_vector() {
        assert_eq!(
            hex::encode(super::fingerprint(b"")),
            "a7ffc6f8bf1ed76651c14756a061d662f580ff4de43b49fa82d80a4b80f8434a"
        );
    }
}
