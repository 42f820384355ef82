//! What the MANIFEST knows of a table.

use std::sync::Arc;

use authcrypto::{FileKey, Secret};

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, Sequence};
use crate::storage::{FileKind, FileName};

/// The limit on a table's size and counts. It is far above any real one, and low enough that sums
/// over a store cannot overflow.
pub(crate) const MAX_AMOUNT: u64 = 1 << 40;

#[derive(Clone)]
pub(crate) struct TableMeta {
    pub(crate) name: FileName,
    pub(crate) key: FileKey,
    pub(crate) size: u64,
    /// A range that holds every key and every range delete of the table.
    pub(crate) range: KeyRange,
    pub(crate) oldest: Sequence,
    pub(crate) newest: Sequence,
    pub(crate) entries: u64,
    pub(crate) tombstones: u64,
    /// The number of entries that a newer version of their key hides, and that were kept for a
    /// snapshot.
    pub(crate) shadowed: u64,
    pub(crate) range_deletes: u64,
    /// The number of entries that have a pointer in the place of their value, and the weight of
    /// those pointers.
    pub(crate) pointers: u64,
    pub(crate) pointed: u64,
}

impl TableMeta {
    /// Whether rewriting the table at the bottom level might shrink it.
    pub(crate) fn has_garbage(&self) -> bool {
        self.tombstones > 0 || self.shadowed > 0 || self.range_deletes > 0
    }

    /// The record of a copy that is called `name`.
    pub(crate) fn renamed(&self, name: FileName) -> Arc<Self> {
        Arc::new(Self { name, ..self.clone() })
    }

    /// Encodes all but the counts of pointers, which most tables do not need.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.name.encode(out);
        out.extend(self.key.secret().expose());
        out.put_varint(self.size);
        self.range.encode(out);
        let counts = [self.entries, self.tombstones, self.shadowed, self.range_deletes];
        [self.oldest, self.newest].into_iter().chain(counts).for_each(|n| out.put_varint(n));
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            name: FileName::decode(input, FileKind::Table)?,
            key: FileKey::from_secret(Secret::from_bytes(input.array()?)),
            size: amount(input)?,
            range: KeyRange::decode(input)?,
            oldest: input.varint()?,
            newest: input.varint()?,
            entries: amount(input)?,
            tombstones: amount(input)?,
            shadowed: amount(input)?,
            range_deletes: amount(input)?,
            pointers: 0,
            pointed: 0,
        })
    }

    pub(crate) fn encode_with_pointers(&self, out: &mut Vec<u8>) {
        self.encode(out);
        out.put_varint(self.pointers);
        out.put_varint(self.pointed);
    }

    pub(crate) fn decode_with_pointers(input: &mut Decoder<'_>) -> Option<Self> {
        let rest = Self::decode(input)?;
        Some(Self { pointers: amount(input)?, pointed: amount(input)?, ..rest })
    }
}

fn amount(input: &mut Decoder<'_>) -> Option<u64> {
    input.varint().filter(|&amount| amount <= MAX_AMOUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decodes(size: u64, entries: u64) -> bool {
        let mut bytes = vec![1; 2 + 32];
        bytes.put_varint(size);
        KeyRange::all().encode(&mut bytes);
        [1, 1, entries, 0, 0, 0].into_iter().for_each(|n| bytes.put_varint(n));
        TableMeta::decode(&mut Decoder(&bytes)).is_some()
    }

    #[test]
    fn amounts_whose_sum_would_overflow_are_refused() {
        assert!(decodes(8 << 30, 1 << 32));
        assert!(!decodes(u64::MAX, 1));
        assert!(!decodes(1, u64::MAX));
    }
}
