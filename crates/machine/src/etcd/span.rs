//! The keys that a request names.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use sealstone_proto::v1::KeyRange;

use crate::keys::Keys;

/// A key, or the keys from `start` up to `end`.
#[derive(Clone)]
pub struct Span {
    /// The first key.
    pub start: Vec<u8>,
    /// Where the span ends. That of a single key includes the key itself.
    pub end: Bound<Vec<u8>>,
}

impl Span {
    /// The span that a request names. An empty end means one key, and a zero byte means no end.
    pub fn new(key: &[u8], range_end: &[u8]) -> Self {
        let end = match range_end {
            [] => Included(key.to_vec()),
            [0] => Unbounded,
            end => Excluded(end.to_vec()),
        };
        Self { start: key.to_vec(), end }
    }

    /// The span of one key.
    pub fn key(key: &[u8]) -> Self {
        Self::new(key, &[])
    }

    /// The span of all keys.
    pub fn all() -> Self {
        Self::new(&[], &[0])
    }

    /// The part of a range that comes after `key`.
    pub(crate) fn after(&self, key: &[u8]) -> Self {
        Self { start: [key, &[0]].concat(), end: self.end.clone() }
    }

    pub(crate) fn is_key(&self) -> bool {
        matches!(self.end, Included(_))
    }

    /// Whether `key` lies in the span.
    pub fn contains(&self, key: &[u8]) -> bool {
        std::ops::RangeBounds::<[u8]>::contains(&self.bounds(), key)
    }

    /// Whether the span does not end before `key`.
    pub fn reaches(&self, key: &[u8]) -> bool {
        std::ops::RangeBounds::<[u8]>::contains(&(Unbounded, self.bounds().1), key)
    }

    /// Whether the span's end lies after that of `other`.
    pub fn ends_after(&self, other: &Self) -> bool {
        match (&self.end, &other.end) {
            (_, Unbounded) => false,
            (Unbounded, _) => true,
            (Included(own), Excluded(others)) => own >= others,
            (Included(own) | Excluded(own), Included(others) | Excluded(others)) => own > others,
        }
    }

    /// The bytes that its two keys take.
    pub fn size(&self) -> usize {
        self.start.len() + if let Included(end) | Excluded(end) = &self.end { end.len() } else { 0 }
    }

    /// Calls `then` with the same keys, as rights and the audit trail name them.
    pub fn with_keys<T>(&self, then: impl FnOnce(Keys<'_>) -> T) -> T {
        match self.is_key() {
            true => then(Keys::One(&self.start)),
            false => then(Keys::Range(&KeyRange::new::<&[u8]>(self.bounds()))),
        }
    }

    /// What the audit trail calls a read of the span.
    pub fn kind_of_read(&self) -> &'static str {
        if self.is_key() { "get" } else { "scan" }
    }

    pub(crate) fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Included(&self.start), self.end.as_ref().map(Vec::as_slice))
    }
}
