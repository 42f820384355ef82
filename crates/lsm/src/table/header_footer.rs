//! A table's header and footer, its only bytes in clear.
//!
//! ```text
//! header:  magic 8 | version 2 | flags 2 | HMAC 48
//! footer:  offset of the summary 8 | HMAC 48
//! ```

use std::ops::Range;

use authcrypto::{MAC_LEN, MacKey};

use super::TableFile;
use crate::{Error, Result};

pub(super) const HEADER_LEN: usize = HEADER.len() + MAC_LEN;
const FOOTER_LEN: usize = 8 + MAC_LEN;
/// Version 1, with no flags.
const HEADER: [u8; 12] = *b"SEALSST\n\x01\0\0\0";

pub(super) fn header(key: &MacKey) -> Vec<u8> {
    [&HEADER[..], &key.sign(&[b"header", &HEADER])].concat()
}

pub(super) fn footer(key: &MacKey, summary_offset: u64) -> Vec<u8> {
    let offset = summary_offset.to_le_bytes();
    [&offset[..], &key.sign(&[b"footer", &offset])].concat()
}

/// Checks header and footer, and returns where the summary is.
pub(super) fn locate_summary(table: &TableFile, key: &MacKey) -> Result<Range<u64>> {
    let mut header = [0; HEADER_LEN];
    table.read(0, &mut header)?;
    let (fields, mac) = header.split_at(HEADER.len());
    key.verify(&[b"header", fields], mac)
        .map_err(|_| table.tampered(0, "the header was changed"))?;
    if fields != HEADER {
        return Err(Error::newer_format(table.meta.name));
    }

    let end = table.meta.size.saturating_sub(FOOTER_LEN as u64);
    let mut footer = [0; FOOTER_LEN];
    table.read(end, &mut footer)?;
    footer
        .split_first_chunk::<8>()
        .filter(|(offset, mac)| key.verify(&[b"footer", *offset], mac).is_ok())
        .map(|(offset, _)| u64::from_le_bytes(*offset)..end)
        .filter(|summary| !summary.is_empty())
        .ok_or_else(|| table.tampered(end, "the footer was changed"))
}
