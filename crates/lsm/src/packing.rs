//! Compressing bytes before they are sealed, if that saves enough.
//!
//! ```text
//! packed:  (bytes | 0)  or  (LZ4 block | length 4 | 1)
//! ```

use std::borrow::Cow;

use crate::Compression;

/// The byte that follows bytes which are stored as they are.
pub(crate) const RAW: u8 = 0;
const LZ4: u8 = 1;
/// No LZ4 block grows by more than this when it is unpacked.
const MAX_LZ4_RATIO: usize = 255;

/// The packed form of `plain`. With `None`, that is `plain` itself and then [`RAW`].
#[inline]
pub(crate) fn pack(plain: &[u8], compression: Compression) -> Option<Vec<u8>> {
    let packed = (compression == Compression::Lz4).then(|| lz4_flex::block::compress(plain));
    let mut packed = packed.filter(|packed| packed.len() + 4 < plain.len() - plain.len() / 8)?;
    packed.extend((plain.len() as u32).to_le_bytes());
    packed.push(LZ4);
    Some(packed)
}

/// The bytes that were packed. `packed` must have been authenticated. A borrowed result is its
/// beginning.
#[inline]
pub(crate) fn unpack(packed: &[u8]) -> Option<Cow<'_, [u8]>> {
    match packed {
        [plain @ .., RAW] => Some(Cow::Borrowed(plain)),
        &[ref block @ .., a, b, c, d, LZ4] => {
            decompress(block, u32::from_le_bytes([a, b, c, d]) as usize).map(Cow::Owned)
        }
        _ => None,
    }
}

fn decompress(block: &[u8], len: usize) -> Option<Vec<u8>> {
    if len > block.len() * MAX_LZ4_RATIO {
        return None;
    }
    lz4_flex::block::decompress(block, len).ok().filter(|bytes| bytes.len() == len)
}
