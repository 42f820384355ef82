//! Ranges of keys, as callers write them.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::{
    Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use crate::key::{KeyRange, KeyspaceId, successor};

/// A range of keys: `"a".."z"`, `start..`, `..=end`, `..`, or a pair of [`Bound`]s.
pub trait KeyBounds {
    /// The lower and the upper bound.
    fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>);
}

macro_rules! key_bounds {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyBounds for $range {
            fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_bounds!(
    Range<K>,
    RangeFrom<K>,
    RangeInclusive<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

impl KeyBounds for RangeFull {
    fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Unbounded, Unbounded)
    }
}

pub(crate) fn key_range(id: KeyspaceId, bounds: &impl KeyBounds) -> KeyRange {
    let (start, end) = bounds.bounds();
    KeyRange {
        start: match start {
            Included(key) => id.key(key).to_vec(),
            Excluded(key) => successor(&id.key(key)),
            Unbounded => id.prefix().to_vec(),
        },
        end: match end {
            Included(key) => successor(&id.key(key)),
            Excluded(key) => id.key(key).to_vec(),
            Unbounded => id.range().end,
        },
    }
}

/// The keys that start with `prefix`.
pub(crate) fn with_prefix(prefix: &[u8]) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let mut end = prefix.to_vec();
    while let Some(last) = end.pop() {
        if let Some(next) = last.checked_add(1) {
            end.push(next);
            return (Included(prefix.to_vec()), Excluded(end));
        }
    }
    (Included(prefix.to_vec()), Unbounded)
}
