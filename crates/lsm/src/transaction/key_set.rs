//! All that a large batch writes, as one lock. It takes far less memory than a lock for each key.

use crate::batch::{Operation, WriteBatch};
use crate::key::KeyRange;

/// Ranges of keys whose starts and ends both ascend. A single key is a range of one.
pub(crate) struct KeySet {
    bytes: Vec<u8>,
    /// For each range, where in `bytes` its start begins, where its end begins, and where that
    /// ends.
    ranges: Vec<[u32; 3]>,
}

impl KeySet {
    pub(super) fn written_by(batch: &WriteBatch) -> Self {
        let mut set = Self { bytes: Vec::new(), ranges: Vec::with_capacity(batch.len()) };
        for operation in batch.operations() {
            match operation {
                Operation::Put { key, .. } | Operation::Delete { key } => set.push(key, key, &[0]),
                Operation::DeleteRange { start, end } if start < end => set.push(start, end, &[]),
                Operation::DeleteRange { .. } => {}
            }
        }
        let mut ranges = std::mem::take(&mut set.ranges);
        ranges.sort_unstable_by(|a, b| set.start(a).cmp(set.start(b)));
        // A range that an earlier one covers is dropped.
        let mut reached: &[u8] = &[];
        ranges.retain(|range| {
            let reaches_further = set.end(range) > reached;
            reached = reached.max(set.end(range));
            reaches_further
        });
        Self { ranges, ..set }
    }

    /// Adds a range. The limits on a batch keep all offsets far below 2^32, so the casts lose
    /// nothing.
    fn push(&mut self, start: &[u8], end: &[u8], end_suffix: &[u8]) {
        let first = self.bytes.len() as u32;
        self.bytes.extend_from_slice(start);
        let middle = self.bytes.len() as u32;
        self.bytes.extend_from_slice(end);
        self.bytes.extend_from_slice(end_suffix);
        self.ranges.push([first, middle, self.bytes.len() as u32]);
    }

    pub(super) fn contains(&self, key: &[u8]) -> bool {
        self.first_start_of_those_ending_after(key).is_some_and(|start| start <= key)
    }

    pub(super) fn overlaps(&self, range: &KeyRange) -> bool {
        self.first_start_of_those_ending_after(&range.start).is_some_and(|it| it < &*range.end)
    }

    fn first_start_of_those_ending_after(&self, key: &[u8]) -> Option<&[u8]> {
        let first = self.ranges.partition_point(|range| self.end(range) <= key);
        self.ranges.get(first).map(|range| self.start(range))
    }

    /// The least range that holds the whole set.
    pub(super) fn hull(&self) -> (&[u8], &[u8]) {
        let start = self.ranges.first().map(|range| self.start(range));
        let end = self.ranges.last().map(|range| self.end(range));
        start.zip(end).unwrap_or_default()
    }

    fn start(&self, &[from, to, _]: &[u32; 3]) -> &[u8] {
        self.bytes.get(from as usize..to as usize).unwrap_or_default()
    }

    fn end(&self, &[_, from, to]: &[u32; 3]) -> &[u8] {
        self.bytes.get(from as usize..to as usize).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_exactly_what_its_batch_writes() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut batch = WriteBatch::default();
            let mut written = [false; 40];
            for _ in 0..random.usize(..12) {
                let start = random.u8(..32);
                let end = start + random.u8(..8);
                if random.bool() {
                    batch.push(Operation::Delete { key: &[start] });
                    written[usize::from(start)] = true;
                } else {
                    batch.push(Operation::DeleteRange { start: &[start], end: &[end] });
                    written[start.into()..end.into()].fill(true);
                }
            }
            let set = KeySet::written_by(&batch);
            for start in 0..40 {
                assert_eq!(set.contains(&[start]), written[usize::from(start)], "seed {seed}");
                for end in start + 1..40 {
                    let expected = written[start.into()..end.into()].contains(&true);
                    let range = KeyRange::new(&[start], &[end]);
                    assert_eq!(set.overlaps(&range), expected, "seed {seed}");
                }
            }
        }
    }
}
