//! The sealed block, of which a table is made. Its bytes are compressed if that saves enough, and
//! then sealed.
//!
//! ```text
//! sealed: (bytes | 0)  or  (LZ4 block | length 4 | 1)  | tag 16
//! ```

use authcrypto::{Kind, Opener, Plaintext, Sealer};

use crate::{Compression, Result};

const RAW: u8 = 0;
const LZ4: u8 = 1;
/// No LZ4 block grows by more than this when it is unpacked.
const MAX_LZ4_RATIO: usize = 255;

/// Compresses and seals `out[start..]` in place, at the sealer's current offset.
pub(super) fn seal(
    sealer: &mut Sealer,
    kind: Kind,
    compression: Compression,
    out: &mut Vec<u8>,
    start: usize,
) -> Result<()> {
    let plain = out.split_at(start).1;
    let packed = (compression == Compression::Lz4).then(|| lz4_flex::block::compress(plain));
    match packed.filter(|packed| packed.len() + 4 < plain.len() - plain.len() / 8) {
        Some(packed) => {
            let len = plain.len() as u32;
            out.truncate(start);
            out.extend(packed);
            out.extend(len.to_le_bytes());
            out.push(LZ4);
        }
        None => out.push(RAW),
    }
    let tag = sealer.seal(kind, &[], out.split_at_mut(start).1)?;
    out.extend(tag);
    Ok(())
}

/// Replaces the sealed block in `buffer` with its contents. Returns `None` if it is not authentic.
#[inline]
pub(super) fn open(opener: &Opener, kind: Kind, offset: u64, buffer: &mut Vec<u8>) -> Option<()> {
    let plain = opener.open(kind, offset, &[], buffer).ok()?;
    if plain.last() == Some(&RAW) {
        let len = plain.len() - 1;
        buffer.truncate(len);
    } else {
        *buffer = unpack(plain)?;
    }
    Some(())
}

fn unpack(plain: Plaintext<'_>) -> Option<Vec<u8>> {
    let (packed, &[a, b, c, d, LZ4]) = plain.split_last_chunk()? else { return None };
    let len = u32::from_le_bytes([a, b, c, d]) as usize;
    if len > packed.len() * MAX_LZ4_RATIO {
        return None;
    }
    lz4_flex::block::decompress(packed, len).ok().filter(|bytes| bytes.len() == len)
}
