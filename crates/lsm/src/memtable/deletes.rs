//! A MemTable's range deletes.
//!
//! A [`RangeDeletes`] cannot be changed, so the deletes are kept in a few such sets, each more than
//! twice the size of the next. Adding a delete then rebuilds only small sets, on average.

use std::sync::Arc;

use crate::key::Sequence;
use crate::range_delete::{RangeDelete, RangeDeletes};

/// The sets of range deletes, oldest first.
#[derive(Default)]
pub(super) struct Deletes(Vec<Arc<RangeDeletes>>);

impl Deletes {
    /// Returns a copy with the `newer` deletes added.
    pub(super) fn with(&self, mut newer: Vec<Arc<RangeDelete>>) -> Self {
        let mut sets = self.0.clone();
        while let Some(small) = sets.pop_if(|set| set.len() <= 2 * newer.len()) {
            newer.extend(small.iter().cloned());
        }
        sets.push(Arc::new(RangeDeletes::new(newer.into_iter())));
        Self(sets)
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|set| set.len()).sum()
    }

    /// The deletes that are newer than `sequence`.
    pub(super) fn since(&self, sequence: Sequence) -> impl Iterator<Item = &Arc<RangeDelete>> {
        self.0.iter().flat_map(move |set| set.since(sequence))
    }

    /// The newest delete of `key` that a reader at `at` sees, or 0.
    pub(super) fn newest(&self, key: &[u8], at: Sequence) -> Sequence {
        self.0.iter().rev().map(|set| set.newest(key, at)).find(|&newest| newest > 0).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::KeyRange;
    use crate::range_delete::tests::{PATTERNS, STEPS};

    #[test]
    fn adding_deletes_one_by_one_is_not_quadratic() {
        const COUNT: u32 = 4000;
        for pattern in PATTERNS {
            STEPS.set(0);
            let mut deletes = Deletes::default();
            for (i, sequence) in (0..COUNT).zip(1..) {
                let [start, end] = pattern(i, COUNT).map(u32::to_be_bytes);
                let range = KeyRange::new(&start, &end);
                deletes = deletes.with(vec![Arc::new(RangeDelete { range, sequence })]);
                assert_eq!(deletes.newest(&start, sequence), sequence);
            }
            assert_eq!(deletes.since(100).count(), deletes.len() - 100);
            assert!(STEPS.get() < 1000 * u64::from(COUNT), "{} steps", STEPS.get());
        }
    }
}
