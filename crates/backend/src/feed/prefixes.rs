//! A filter in front of the tree of spans, whose search misses the cache at every level.
//!
//! All keys of a span begin alike: with the key or the prefix that is watched, or at least with what
//! its two ends share. A key that begins with none of those is in no span.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Excluded, Included, Unbounded};

use machine::etcd::Span;

/// A longer beginning is cut short, which bounds the work for one key.
const MAX_LEN: usize = 128;

/// How many spans have each beginning, by its hash, and a beginning of each length.
#[derive(Default)]
pub(super) struct Prefixes {
    by_hash: HashMap<u64, usize>,
    by_len: BTreeMap<usize, usize>,
    hasher: RandomState,
}

impl Prefixes {
    pub fn add(&mut self, span: &Span) {
        let prefix = prefix_of(span);
        *self.by_hash.entry(self.hasher.hash_one(prefix)).or_default() += 1;
        *self.by_len.entry(prefix.len()).or_default() += 1;
    }

    /// The span must have been added.
    pub fn remove(&mut self, span: &Span) {
        let prefix = prefix_of(span);
        let hash = self.hasher.hash_one(prefix);
        if let Some(count @ 2..) = self.by_hash.remove(&hash) {
            self.by_hash.insert(hash, count - 1);
        }
        if let Some(count @ 2..) = self.by_len.remove(&prefix.len()) {
            self.by_len.insert(prefix.len(), count - 1);
        }
    }

    /// Returns false only if no span contains `key`.
    pub fn may_contain(&self, key: &[u8]) -> bool {
        let mut prefixes = self.by_len.keys().map_while(|&len| key.get(..len));
        prefixes.any(|prefix| self.by_hash.contains_key(&self.hasher.hash_one(prefix)))
    }
}

fn prefix_of(Span { start, end }: &Span) -> &[u8] {
    let len = match end {
        Included(_) => start.len(),
        Excluded(end) => {
            let shared = start.iter().zip(end).take_while(|(a, b)| a == b).count();
            // The end of a prefix's span is that prefix, with its last byte raised by one.
            let raised = start.get(shared).and_then(|byte| byte.checked_add(1));
            shared + usize::from(raised.is_some_and(|byte| end.get(shared..) == Some(&[byte])))
        }
        Unbounded => 0,
    };
    start.get(..len.min(MAX_LEN)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_of_a_span_is_filtered_out() {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut bytes =
            || Vec::from_iter((0..rng.usize(..4)).map(|_| [0, 1, 2, 255][rng.usize(..4)]));
        for _ in 0..100_000 {
            let (span, other, key) =
                (Span::new(&bytes(), &bytes()), Span::new(&bytes(), &bytes()), bytes());
            let mut prefixes = Prefixes::default();
            [&span, &other].into_iter().for_each(|it| prefixes.add(it));
            prefixes.remove(&other);
            assert!(prefixes.may_contain(&key) || !span.contains(&key));
            prefixes.remove(&span);
            assert!(prefixes.by_hash.is_empty() && prefixes.by_len.is_empty());
        }
    }

    #[test]
    fn the_neighbours_of_a_key_and_of_a_prefix_are() {
        let mut prefixes = Prefixes::default();
        prefixes.add(&Span::key(b"pods/1"));
        prefixes.add(&Span::new(b"nodes/", b"nodes0"));
        assert!(
            !["pods/2", "pods/", "nodes", "nodes-1"]
                .iter()
                .any(|it| prefixes.may_contain(it.as_bytes()))
        );
    }
}
