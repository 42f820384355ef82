//! One frame of a log.
//!
//! ```text
//! length 4 | marker 4 | link 16 | sealed: (payload | sync mark 6 | last 1) | tag 16
//! ```
//!
//! The first 24 bytes are the associated data. The link is the tag of the frame before.

use authcrypto::{CryptoError, FileKey, Kind, Opener, Sealer, TAG_LEN, Tag};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) const PREFIX_LEN: usize = 4 + 4 + TAG_LEN;
const TRAILER_LEN: usize = 7;
pub(crate) const OVERHEAD: usize = PREFIX_LEN + TRAILER_LEN + TAG_LEN;
/// The largest payload of one frame. Longer records are split, which bounds the memory that an
/// unauthenticated length can make a reader allocate.
pub(crate) const MAX_PAYLOAD: usize = 256 << 10;

/// A keyed hash of a frame's position and length. It makes the search for frames behind damage
/// cheap, because the reader tries to decrypt only where the marker matches. A match proves
/// nothing: only the tag authenticates a frame.
#[derive(Clone, Copy)]
pub(crate) struct Marker(u64);

impl Marker {
    pub(crate) fn new(key: &FileKey) -> Self {
        let seed = key.secret().derive("marker", &[]);
        Self(u64::from_le_bytes(seed.expose().first_chunk().copied().unwrap_or_default()))
    }

    fn at(self, position: u64, payload_len: u32) -> [u8; 4] {
        let place = u128::from(position) << 32 | u128::from(payload_len);
        (xxh3_64_with_seed(&place.to_le_bytes(), self.0) as u32).to_le_bytes()
    }

    /// The length of the frame that starts `bytes`, if they look like a frame at `position`.
    pub(crate) fn frame_len(self, position: u64, bytes: &[u8]) -> Option<usize> {
        let (len, rest) = bytes.split_first_chunk()?;
        let len = u32::from_le_bytes(*len);
        let plausible = len as usize <= MAX_PAYLOAD && rest.starts_with(&self.at(position, len));
        plausible.then_some(len as usize + OVERHEAD)
    }
}

pub(crate) struct Frame<'a> {
    pub(crate) link: Tag,
    pub(crate) payload: &'a [u8],
    /// The sync mark: the length of the log that was durable when this frame was written.
    pub(crate) synced: u64,
    /// Whether this frame ends its record.
    pub(crate) last: bool,
}

impl<'a> Frame<'a> {
    /// Appends the sealed frame to `out`, and returns its tag.
    pub(crate) fn seal(
        &self,
        sealer: &mut Sealer,
        marker: Marker,
        out: &mut Vec<u8>,
    ) -> Result<Tag, CryptoError> {
        let [synced @ .., 0, 0] = self.synced.to_le_bytes() else {
            return Err(CryptoError::CipherLimit);
        };
        let start = out.len();
        let len = self.payload.len() as u32;
        // Reserve all the room now, as a later reallocation would leave plaintext in freed memory.
        out.reserve(self.payload.len() + OVERHEAD);
        out.extend(len.to_le_bytes());
        out.extend(marker.at(sealer.position(), len));
        out.extend(self.link);
        out.extend_from_slice(self.payload);
        out.extend(synced);
        out.push(self.last.into());
        let (prefix, text) = out.split_at_mut(start).1.split_at_mut(PREFIX_LEN);
        sealer.skip(PREFIX_LEN)?;
        let tag = sealer.seal(Kind::Frame, prefix, text)?;
        out.extend(tag);
        Ok(tag)
    }

    /// Opens in place the frame at `position`, and returns it with its tag.
    pub(crate) fn open(opener: &Opener, position: u64, bytes: &'a mut [u8]) -> Option<(Self, Tag)> {
        let tag = *bytes.last_chunk()?;
        let (prefix, sealed) = bytes.split_first_chunk_mut::<PREFIX_LEN>()?;
        let text = opener.open(Kind::Frame, position + PREFIX_LEN as u64, prefix, sealed).ok()?;
        let (payload, &[a, b, c, d, e, f, last]) =
            text.bytes().split_last_chunk::<TRAILER_LEN>()?;
        let synced = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
        Some((Self { link: *prefix.last_chunk()?, payload, synced, last: last != 0 }, tag))
    }
}
