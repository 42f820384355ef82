//! The sealed block, of which a table is made. Its bytes are compressed if that saves enough, and
//! then sealed.
//!
//! ```text
//! sealed: packed bytes | tag 16
//! ```

use std::borrow::Cow;

use authcrypto::{Kind, Opener, Sealer};

use crate::packing::{self, RAW};
use crate::{Compression, Result};

/// Compresses and seals `out[start..]` in place, at the sealer's current offset.
pub(super) fn seal(
    sealer: &mut Sealer,
    kind: Kind,
    compression: Compression,
    out: &mut Vec<u8>,
    start: usize,
) -> Result<()> {
    match packing::pack(out.split_at(start).1, compression) {
        Some(packed) => {
            out.truncate(start);
            out.extend(packed);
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
    match packing::unpack(opener.open(kind, offset, &[], buffer).ok()?.bytes())? {
        Cow::Owned(plain) => *buffer = plain,
        Cow::Borrowed(plain) => {
            let len = plain.len();
            buffer.truncate(len);
        }
    }
    Some(())
}
