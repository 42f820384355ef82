//! One frame of a log.
//!
//! ```text
//! length 4 | marker 4 | link 16 | sealed: (payload | sync mark 6 | last 1) | tag 16
//! ```
//!
//! The first 24 bytes are the associated data. The link is the tag of the frame before. The top
//! bit of the length marks an attachment, which is sealed as a unit of another kind.

use authcrypto::{CryptoError, FileKey, Kind, Opener, Sealer, TAG_LEN, Tag};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::MAX_ATTACHMENT_LEN;

pub(crate) const PREFIX_LEN: usize = 4 + 4 + TAG_LEN;
const TRAILER_LEN: usize = 7;
pub(crate) const OVERHEAD: usize = PREFIX_LEN + TRAILER_LEN + TAG_LEN;
/// The largest payload of one frame. Longer records are split, which bounds the memory that an
/// unauthenticated length can make a reader allocate.
pub(crate) const MAX_PAYLOAD: usize = 256 << 10;
/// The bit of the length field that marks an attachment.
const ATTACHED: u32 = 1 << 31;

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

    fn at(self, position: u64, length_field: u32) -> [u8; 4] {
        let place = u128::from(position) << 32 | u128::from(length_field);
        (xxh3_64_with_seed(&place.to_le_bytes(), self.0) as u32).to_le_bytes()
    }

    /// The length of the frame that starts `bytes`, if they look like a frame at `position`.
    pub(crate) fn frame_len(self, position: u64, bytes: &[u8]) -> Option<usize> {
        let (field, rest) = bytes.split_first_chunk()?;
        let field = u32::from_le_bytes(*field);
        let len = (field & !ATTACHED) as usize;
        let most = if field & ATTACHED == 0 { MAX_PAYLOAD } else { MAX_ATTACHMENT_LEN };
        (len <= most && rest.starts_with(&self.at(position, field))).then_some(len + OVERHEAD)
    }
}

/// Which part of its record a frame holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Attachment,
    /// A piece of the record, which more pieces follow.
    Piece,
    Last,
}

pub(crate) struct Frame<P> {
    pub(crate) link: Tag,
    pub(crate) payload: P,
    /// The sync mark: the length of the log that was durable when this frame was written.
    pub(crate) synced: u64,
    pub(crate) part: Part,
}

impl Frame<&[&[u8]]> {
    /// Appends the sealed frame to `out`, and returns its tag. The payload's slices are joined.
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
        let len: usize = self.payload.iter().map(|slice| slice.len()).sum();
        let field = len as u32 | if self.part == Part::Attachment { ATTACHED } else { 0 };
        // Reserve all the room now, as a later reallocation would leave plaintext in freed memory.
        out.reserve(len + OVERHEAD);
        out.extend(field.to_le_bytes());
        out.extend(marker.at(sealer.position(), field));
        out.extend(self.link);
        self.payload.iter().for_each(|slice| out.extend_from_slice(slice));
        out.extend(synced);
        out.push((self.part == Part::Last).into());
        let (prefix, text) = out.split_at_mut(start).1.split_at_mut(PREFIX_LEN);
        sealer.skip(PREFIX_LEN)?;
        let tag = sealer.seal(kind_of(field), prefix, text)?;
        out.extend(tag);
        Ok(tag)
    }
}

impl<'a> Frame<&'a [u8]> {
    /// Opens in place the frame at `position`, and returns it with its tag.
    pub(crate) fn open(opener: &Opener, position: u64, bytes: &'a mut [u8]) -> Option<(Self, Tag)> {
        let tag = *bytes.last_chunk()?;
        let (prefix, sealed) = bytes.split_first_chunk_mut::<PREFIX_LEN>()?;
        let kind = kind_of(u32::from_le_bytes(*prefix.first_chunk()?));
        let text =
            opener.open(kind, position.checked_add(PREFIX_LEN as u64)?, prefix, sealed).ok()?;
        let (payload, &[a, b, c, d, e, f, last]) =
            text.bytes().split_last_chunk::<TRAILER_LEN>()?;
        let synced = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
        let part = match (kind, last) {
            (Kind::Values, _) => Part::Attachment,
            (_, 0) => Part::Piece,
            _ => Part::Last,
        };
        Some((Self { link: *prefix.last_chunk()?, payload, synced, part }, tag))
    }
}

fn kind_of(length_field: u32) -> Kind {
    if length_field & ATTACHED == 0 { Kind::Frame } else { Kind::Values }
}
