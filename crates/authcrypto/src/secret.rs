//! Secrets and their derivation.

use std::fmt;

use zeroize::{Zeroize, Zeroizing};

use crate::{CryptoError, MacKey, random_bytes};

/// The length of every secret, in bytes.
pub const SECRET_LEN: usize = 32;

/// 256 secret bits, wiped when dropped and never printed.
#[derive(Clone)]
pub struct Secret([u8; SECRET_LEN]);

impl Secret {
    /// Draws a fresh secret.
    ///
    /// # Errors
    ///
    /// Returns [`CryptoError::NoRandomness`] if the system's generator fails.
    pub fn random() -> Result<Self, CryptoError> {
        random_bytes().map(Self)
    }

    /// Wraps bytes that were stored under seal or in a key file.
    pub fn from_bytes(bytes: [u8; SECRET_LEN]) -> Self {
        Self(bytes)
    }

    /// The bytes, for storing under seal or in a key file.
    pub fn expose(&self) -> &[u8; SECRET_LEN] {
        &self.0
    }

    /// Derives the independent secret that belongs to `label` and `context`.
    pub fn derive(&self, label: &'static str, context: &[u8]) -> Self {
        let mac = Zeroizing::new(MacKey::new(self).sign(&[label.as_bytes(), context]));
        let mut derived = Self([0; SECRET_LEN]);
        derived.0.iter_mut().zip(mac.iter()).for_each(|(to, from)| *to = *from);
        derived
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The owner's key to a store. It seals the MANIFEST, which holds every other key.
#[derive(Clone, Debug)]
pub struct RootKey(Secret);

impl RootKey {
    /// Draws a fresh root key.
    ///
    /// # Errors
    ///
    /// Returns [`CryptoError::NoRandomness`] if the system's generator fails.
    pub fn generate() -> Result<Self, CryptoError> {
        Secret::random().map(Self)
    }

    /// Uses `bytes` as the key. They must be uniformly random, not a password.
    pub fn from_bytes(bytes: [u8; SECRET_LEN]) -> Self {
        Self(Secret::from_bytes(bytes))
    }

    /// The secret itself.
    pub fn secret(&self) -> &Secret {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_output_holds_no_key() {
        assert_eq!(format!("{:?}", RootKey::from_bytes([77; 32])), "RootKey(..)");
    }

    #[test]
    fn label_and_context_separate_secrets() {
        let parent = Secret::from_bytes([1; 32]);
        let derive = |label, context: &[u8]| *parent.derive(label, context).expose();
        assert_eq!(derive("a", b"b"), derive("a", b"b"));
        assert_ne!(derive("a", b"b"), derive("a", b"c"));
        assert_ne!(derive("a", b"b"), derive("ab", b""));
    }
}
