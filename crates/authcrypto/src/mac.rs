//! HMAC-SHA3-384.

use hmac::digest::Key;
use hmac::{Hmac, KeyInit, Mac as _};
use sha3::Sha3_384;
use zeroize::Zeroize;

use crate::{Secret, Unauthentic};

/// The length of a MAC, in bytes.
pub const MAC_LEN: usize = 48;

/// An HMAC-SHA3-384 value.
pub type Mac = [u8; MAC_LEN];

/// An HMAC-SHA3-384 key, with its padded blocks already absorbed.
#[derive(Clone)]
pub struct MacKey(Hmac<Sha3_384>);

impl MacKey {
    /// Makes an HMAC key of `secret`, which must serve no other purpose.
    pub fn new(secret: &Secret) -> Self {
        // HMAC pads a short key with zeros. Padding it here allows the constructor that cannot
        // fail.
        let mut padded = Key::<Hmac<Sha3_384>>::default();
        padded.iter_mut().zip(secret.expose()).for_each(|(to, from)| *to = *from);
        let key = Self(Hmac::new(&padded));
        padded.as_mut_slice().zeroize();
        key
    }

    /// Computes the MAC of a list of byte strings. Each is preceded by its length, so moving a byte
    /// from one string to the next changes the result.
    pub fn sign(&self, parts: &[&[u8]]) -> Mac {
        self.absorb(parts).finalize().into_bytes().into()
    }

    /// Checks, in constant time, a value from [`sign`](Self::sign).
    ///
    /// # Errors
    ///
    /// Returns [`Unauthentic`] unless `mac` is the whole MAC of `parts` under this key.
    pub fn verify(&self, parts: &[&[u8]], mac: &[u8]) -> Result<(), Unauthentic> {
        self.absorb(parts).verify_slice(mac).map_err(|_| Unauthentic)
    }

    fn absorb(&self, parts: &[&[u8]]) -> Hmac<Sha3_384> {
        let mut hmac = self.0.clone();
        for part in parts {
            hmac.update(&(part.len() as u64).to_le_bytes());
            hmac.update(part);
        }
        hmac
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain_hmac(key: &[u8], message: &[u8]) -> String {
        let mut padded = [0; 32];
        padded[..key.len()].copy_from_slice(key);
        let hmac = MacKey::new(&Secret::from_bytes(padded)).0;
        hex::encode(hmac.chain_update(message).finalize().into_bytes())
    }

    /// The inputs of RFC 4231's cases 1 and 2, with their published HMAC-SHA3-384 values.
    #[test]
    fn matches_published_vectors() {
        assert_eq!(
            plain_hmac(&[0x0b; 20], b"Hi There"),
            "68d2dcf7fd4ddd0a2240c8a437305f61fb7334cfb5d0226e1bc27dc10a2e723a\
             20d370b47743130e26ac7e3d532886bd"
        );
        assert_eq!(
            plain_hmac(b"Jefe", b"what do ya want for nothing?"),
            "f1101f8cbf9766fd6764d2ed61903f21ca9b18f57cf3e1a23ca13508a93243ce\
             48c045dc007f26a21b3f5e0e9df4c20a"
        );
    }

    #[test]
    fn refuses_moved_bytes_and_short_macs() {
        let key = MacKey::new(&Secret::from_bytes([3; 32]));
        let mac = key.sign(&[b"key", b"value"]);
        assert_eq!(key.verify(&[b"key", b"value"], &mac), Ok(()));
        assert_eq!(key.verify(&[b"keyv", b"alue"], &mac), Err(Unauthentic));
        assert_eq!(key.verify(&[b"key", b"value"], &mac[..47]), Err(Unauthentic));
    }
}
