//! AES-256-GCM, from either of two crates that write the same bytes.

#[cfg(not(any(feature = "ring", feature = "aes-gcm")))]
compile_error!("enable the `ring` or the `aes-gcm` feature");

#[cfg(feature = "aes-gcm")]
pub(crate) use pure::Gcm;
#[cfg(not(feature = "aes-gcm"))]
pub(crate) use with_ring::Gcm;

pub(crate) type Nonce = [u8; 12];

#[cfg(any(test, not(feature = "aes-gcm")))]
mod with_ring {
    use ring::aead::{self, AES_256_GCM, Aad, LessSafeKey, UnboundKey};

    use super::Nonce;
    use crate::wiped::Wiped;
    use crate::{Secret, Tag};

    pub(crate) struct Gcm(Wiped<LessSafeKey>);

    impl Gcm {
        pub(crate) fn new(key: &Secret) -> Option<Self> {
            let key = UnboundKey::new(&AES_256_GCM, key.expose()).ok()?;
            Some(Self(Wiped::new(LessSafeKey::new(key))))
        }

        pub(crate) fn seal(&self, nonce: Nonce, aad: &[u8], text: &mut [u8]) -> Option<Tag> {
            let nonce = aead::Nonce::assume_unique_for_key(nonce);
            let tag = self.0.seal_in_place_separate_tag(nonce, Aad::from(aad), text).ok()?;
            tag.as_ref().try_into().ok()
        }

        pub(crate) fn open(&self, nonce: Nonce, aad: &[u8], text: &mut [u8], tag: Tag) -> bool {
            let nonce = aead::Nonce::assume_unique_for_key(nonce);
            self.0.open_in_place_separate_tag(nonce, Aad::from(aad), tag.into(), text, 0..).is_ok()
        }
    }
}

#[cfg(any(test, feature = "aes-gcm"))]
mod pure {
    use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};

    use super::Nonce;
    use crate::{Secret, Tag};

    pub(crate) struct Gcm(Aes256Gcm);

    impl Gcm {
        pub(crate) fn new(key: &Secret) -> Option<Self> {
            Aes256Gcm::new_from_slice(key.expose()).ok().map(Self)
        }

        pub(crate) fn seal(&self, nonce: Nonce, aad: &[u8], text: &mut [u8]) -> Option<Tag> {
            self.0.encrypt_inout_detached(&nonce.into(), aad, text.into()).ok().map(Into::into)
        }

        pub(crate) fn open(&self, nonce: Nonce, aad: &[u8], text: &mut [u8], tag: Tag) -> bool {
            self.0.decrypt_inout_detached(&nonce.into(), aad, text.into(), &tag.into()).is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Secret;

    /// Seals with both crates, checks that they agree and open each other's output, and returns
    /// ciphertext and tag.
    fn seal_with_both(key: [u8; 32], nonce: Nonce, aad: &[u8], plain: &[u8]) -> Vec<u8> {
        let key = Secret::from_bytes(key);
        let ring = with_ring::Gcm::new(&key).unwrap();
        let pure = pure::Gcm::new(&key).unwrap();
        let mut by_ring = plain.to_vec();
        let mut by_pure = plain.to_vec();
        let tag = ring.seal(nonce, aad, &mut by_ring).unwrap();
        assert_eq!(pure.seal(nonce, aad, &mut by_pure), Some(tag));
        assert_eq!(by_ring, by_pure);
        let sealed = [&by_ring[..], &tag].concat();
        assert!(!ring.open(nonce, b"other", &mut by_ring.clone(), tag));
        assert!(!pure.open(nonce, b"other", &mut by_ring.clone(), tag));
        assert!(ring.open(nonce, aad, &mut by_pure, tag) && by_pure == plain);
        assert!(pure.open(nonce, aad, &mut by_ring, tag) && by_ring == plain);
        sealed
    }

    /// Test cases 13, 14 and 16 of McGrew and Viega's GCM specification.
    #[test]
    fn matches_published_vectors() {
        let bytes = |text: &str| hex::decode(text).unwrap();
        assert_eq!(
            seal_with_both([0; 32], [0; 12], b"", b""),
            bytes("530f8afbc74536b9a963b4f1c4cb738b")
        );
        assert_eq!(
            seal_with_both([0; 32], [0; 12], b"", &[0; 16]),
            bytes("cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919")
        );
        assert_eq!(
            seal_with_both(
                bytes(&"feffe9928665731c6d6a8f9467308308".repeat(2)).try_into().unwrap(),
                bytes("cafebabefacedbaddecaf888").try_into().unwrap(),
                &bytes("feedfacedeadbeeffeedfacedeadbeefabaddad2"),
                &bytes(
                    "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72\
                     1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
                ),
            ),
            bytes(
                "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa\
                 8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662\
                 76fc6ece0f4e1768cddf8853bb2d551b"
            )
        );
    }

    #[test]
    fn both_crates_write_the_same_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..300).chain([1024, 4097, 70_000]) {
            let mut key = [0; 32];
            let mut nonce = [0; 12];
            let mut plain = vec![0; len];
            rng.fill(&mut key);
            rng.fill(&mut nonce);
            rng.fill(&mut plain);
            assert_eq!(seal_with_both(key, nonce, &plain[..len % 40], &plain).len(), len + 16);
        }
    }
}
