//! Conversions between Rust's ranges and the wire's.

use std::ops::{Bound, RangeBounds};

use crate::v1::KeyRange;

impl KeyRange {
    /// Converts a range such as `"a".."b"` or `..="z"`. The range of all keys is the default.
    pub fn new<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let key = |bound: Bound<&K>| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(key.as_ref().to_vec()),
            Bound::Unbounded => None,
        };
        Self {
            start: key(range.start_bound()).unwrap_or_default(),
            end: key(range.end_bound()),
            exclude_start: matches!(range.start_bound(), Bound::Excluded(_)),
            include_end: matches!(range.end_bound(), Bound::Included(_)),
        }
    }

    /// The keys that start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let start = prefix.as_ref().to_vec();
        let mut end = start.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        end.last_mut().into_iter().for_each(|last| *last += 1);
        Self { start, end: Some(end).filter(|end| !end.is_empty()), ..Self::default() }
    }

    /// The lower and the upper bound.
    pub fn into_bounds(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        let bound = |key, included| match included {
            true => Bound::Included(key),
            false => Bound::Excluded(key),
        };
        let end = self.end.map_or(Bound::Unbounded, |end| bound(end, self.include_end));
        (bound(self.start, !self.exclude_start), end)
    }
}
