//! The header of a log.
//!
//! ```text
//! magic 8 | version 2 | flags 2 | length 8 | salt 32 | key check 16 | HMAC 48 | checksum 8
//! ```
//!
//! Every version keeps the magic, version and checksum where they are, so that damage, a newer
//! format and a wrong key can always be told apart.

use authcrypto::{FileKey, MAC_LEN, Salt, Secret, Tag};
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

/// The length of a log's header, and so of a log with no records.
pub const HEADER_LEN: usize = FIELDS_LEN + MAC_LEN + 8;

const FIELDS_LEN: usize = 8 + 2 + 2 + 8 + 32 + 16;
const MAGIC: [u8; 8] = *b"SEALLOG\n";
const VERSION: u16 = 1;

/// The length that the header of `log` gives for the whole file, if it gives one and its checksum
/// holds. This takes no key, and so authenticates nothing.
pub fn closed_len(log: &[u8]) -> Option<u64> {
    let (summed, checksum) = log.get(..HEADER_LEN)?.split_last_chunk::<8>()?;
    let len = u64::from_le_bytes(*summed.get(MAGIC.len() + 4..)?.first_chunk()?);
    (xxh3_64(summed).to_le_bytes() == *checksum && len != 0).then_some(len)
}

/// An authenticated header.
pub(crate) struct Header {
    pub(crate) key: FileKey,
    /// The length of the whole file, if it was written in one piece.
    pub(crate) closed_len: Option<u64>,
    pub(crate) has_attachments: bool,
}

impl Header {
    /// Encodes the header. Its HMAC covers the file's `name`, so that one log cannot stand in for
    /// another.
    pub(crate) fn encode(&self, salt: &Salt, name: &str) -> Vec<u8> {
        let flags = u16::from(self.has_attachments);
        let mut bytes = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &flags.to_le_bytes(),
            &self.closed_len.unwrap_or(0).to_le_bytes(),
            salt,
            &key_check(&self.key),
        ]
        .concat();
        bytes.extend(self.key.mac_key().sign(&[name.as_bytes(), &bytes]));
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], parent: &Secret, name: &str) -> Result<Self, Error> {
        let (summed, checksum) = bytes.split_last_chunk::<8>().ok_or(Error::BadHeader)?;
        if bytes.len() != HEADER_LEN || xxh3_64(summed).to_le_bytes() != *checksum {
            return Err(Error::BadHeader);
        }
        let (fields, mac) = summed.split_at(FIELDS_LEN);
        let mut rest = fields;
        if take(&mut rest)? != MAGIC {
            return Err(Error::BadHeader);
        }
        let (VERSION, flags @ (0 | 1)) =
            (u16::from_le_bytes(take(&mut rest)?), u16::from_le_bytes(take(&mut rest)?))
        else {
            return Err(Error::NewerFormat);
        };
        let closed_len = u64::from_le_bytes(take(&mut rest)?);
        let key = FileKey::derived(parent, &take(&mut rest)?);
        if take(&mut rest)? != key_check(&key) {
            return Err(Error::WrongKey);
        }
        key.mac_key()
            .verify(&[name.as_bytes(), fields], mac)
            .map_err(|_| Error::Tampered { offset: 0, reason: "the header is not this file's" })?;
        Ok(Self {
            key,
            closed_len: (closed_len != 0).then_some(closed_len),
            has_attachments: flags == 1,
        })
    }
}

/// The link of the first frame, which has no earlier frame whose tag it could carry.
pub(crate) const FIRST_LINK: Tag = [0; 16];

fn key_check(key: &FileKey) -> [u8; 16] {
    key.secret().derive("key check", &[]).expose().first_chunk().copied().unwrap_or_default()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Error> {
    let (field, rest) = bytes.split_first_chunk().ok_or(Error::BadHeader)?;
    *bytes = rest;
    Ok(*field)
}
