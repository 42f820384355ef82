//! A key in the B-tree. A short key is stored inside its node, which saves a cache miss at each
//! step of a search.

use std::cmp::Ordering;

use crate::key::{Stamp, compare};

const INLINE: usize = 22;

/// A key and its stamp, ordered by key ascending and then by sequence number descending.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct MemKey {
    bytes: Bytes,
    pub(super) stamp: Stamp,
}

#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    /// A length, and the key padded with zeros.
    Inline(u8, [u8; INLINE]),
    Heap(Box<[u8]>),
}

impl MemKey {
    pub(super) fn new(key: &[u8], stamp: Stamp) -> Self {
        let mut inline = [0; INLINE];
        let bytes = match inline.get_mut(..key.len()) {
            Some(start) => {
                start.copy_from_slice(key);
                Bytes::Inline(key.len() as u8, inline)
            }
            None => Bytes::Heap(key.into()),
        };
        Self { bytes, stamp }
    }

    /// The memory that `key` takes outside its node.
    pub(super) fn heap_size(key: &[u8]) -> usize {
        if key.len() <= INLINE { 0 } else { key.len() + 24 }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Inline(len, bytes) => bytes.get(..usize::from(*len)).unwrap_or(bytes),
            Bytes::Heap(bytes) => bytes,
        }
    }
}

/// Turns an inline key and its length into integers that compare as the key does.
#[inline]
fn as_numbers(len: u8, bytes: &[u8; INLINE]) -> (u128, u64) {
    let head = bytes.first_chunk().map_or(0, |head| u128::from_be_bytes(*head));
    let tail = bytes.last_chunk().map_or(0, |tail| u64::from_be_bytes(*tail));
    (head, tail << 16 | u64::from(len))
}

impl Ord for MemKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.bytes, &other.bytes) {
            (Bytes::Inline(m, a), Bytes::Inline(n, b)) => as_numbers(*m, a).cmp(&as_numbers(*n, b)),
            _ => compare(self.bytes(), other.bytes()),
        }
        .then(other.stamp.cmp(&self.stamp))
    }
}

impl PartialOrd for MemKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
