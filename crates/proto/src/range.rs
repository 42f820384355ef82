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

    /// Whether every key of the range starts with `prefix`.
    pub fn is_within(&self, prefix: &[u8]) -> bool {
        let ends_within = |limit: Vec<u8>| {
            self.end
                .as_ref()
                .is_some_and(|end| *end < limit || (*end == limit && !self.include_end))
        };
        *self.start >= *prefix && Self::prefix(prefix).end.is_none_or(ends_within)
    }

    /// Whether the range may have a key that starts with `prefix`.
    pub fn meets(&self, prefix: &[u8]) -> bool {
        let reaches = |end: &Vec<u8>| **end > *prefix || (**end == *prefix && self.include_end);
        self.end.as_ref().is_none_or(reaches)
            && (*self.start <= *prefix || self.start.starts_with(prefix))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_within_a_prefix_only_if_all_its_keys_are_and_meets_it_if_one_is() {
        let bytes = [0, 1, 2, 255];
        let pairs = bytes.iter().flat_map(|&a| bytes.map(|b| vec![a, b]));
        let keys: Vec<_> = pairs.chain(bytes.map(|a| vec![a])).chain([vec![]]).collect();
        let bounds = |key: &Vec<u8>| {
            [Bound::Included(key.clone()), Bound::Excluded(key.clone()), Bound::Unbounded]
        };
        let bounds: Vec<_> = keys.iter().flat_map(bounds).collect();
        for prefix in &keys {
            assert!(KeyRange::prefix(prefix).is_within(prefix));
            for other in &keys {
                let are_related = other.starts_with(prefix) || prefix.starts_with(other);
                assert_eq!(KeyRange::prefix(other).meets(prefix), are_related);
            }
            for range in bounds.iter().flat_map(|a| bounds.iter().map(|b| (a.clone(), b.clone()))) {
                let escapes =
                    keys.iter().any(|key| range.contains(key) && !key.starts_with(prefix));
                let enters = keys.iter().any(|key| range.contains(key) && key.starts_with(prefix));
                let range = KeyRange::new::<Vec<u8>>(range);
                assert!(!(escapes && range.is_within(prefix)));
                assert!(!enters || range.meets(prefix));
            }
        }
    }
}
