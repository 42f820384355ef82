//! Range deletes, and finding the ones that cover a key.

use std::iter::successors;
use std::sync::Arc;

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, MAX_SEQUENCE, Sequence, compare};

/// Hides every older version of the keys in `range`.
#[derive(Clone)]
pub(crate) struct RangeDelete {
    pub(crate) range: KeyRange,
    pub(crate) sequence: Sequence,
}

impl RangeDelete {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.range.encode(out);
        out.put_varint(self.sequence);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { range: KeyRange::decode(input)?, sequence: input.varint()? })
    }
}

/// A set of range deletes that may overlap in any way. Their bounds cut the key space into sorted
/// fragments, which do not overlap.
///
/// A list of deletes for each fragment could take quadratic memory. So the fragments are the leaves
/// of a segment tree, and a delete is listed in the few nodes that together make up its range.
#[derive(Default)]
pub(crate) struct RangeDeletes {
    /// The deletes, oldest first.
    deletes: Vec<Arc<RangeDelete>>,
    /// The key at which each fragment starts, in order. `2 * i` stands for the start of delete `i`,
    /// and `2 * i + 1` for its end.
    bounds: Vec<usize>,
    /// The segment tree. The parent of node `i` is `i / 2`, and the second half of the nodes are
    /// the leaves. Each node lists sequence numbers in ascending order.
    nodes: Vec<Vec<Sequence>>,
}

impl RangeDeletes {
    pub(crate) fn new(deletes: impl Iterator<Item = Arc<RangeDelete>>) -> Self {
        let mut set = Self { deletes: deletes.collect(), ..Self::default() };
        set.deletes.sort_by_key(|delete| delete.sequence);
        let mut bounds = Vec::from_iter(0..2 * set.len());
        bounds.sort_by(|&a, &b| compare(set.key(a), set.key(b)));
        bounds.dedup_by(|a, b| set.key(*a) == set.key(*b));
        set.bounds = bounds;

        let mut nodes = vec![Vec::new(); 2 * set.bounds.len()];
        let leaf = |key| set.bounds.len() + set.fragment_of(key).unwrap_or(0);
        for delete in &set.deletes {
            let mut low = leaf(&delete.range.start);
            let mut high = leaf(&delete.range.end);
            while low < high {
                for (edge, node) in [(low, low), (high, high - 1)] {
                    if let Some(list) = nodes.get_mut(node).filter(|_| edge % 2 == 1) {
                        list.push(delete.sequence);
                    }
                }
                low = low.div_ceil(2);
                high /= 2;
            }
        }
        Self { nodes, ..set }
    }

    pub(crate) fn len(&self) -> usize {
        self.deletes.len()
    }

    /// The deletes, oldest first.
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Arc<RangeDelete>> {
        self.deletes.iter()
    }

    /// The deletes that are newer than `sequence`.
    pub(crate) fn since(&self, sequence: Sequence) -> impl Iterator<Item = &Arc<RangeDelete>> {
        self.deletes.iter().rev().take_while(move |delete| delete.sequence > sequence)
    }

    pub(crate) fn memory(&self) -> usize {
        let keys =
            self.iter().map(|delete| 160 + delete.range.start.len() + delete.range.end.len());
        keys.chain(self.nodes.iter().map(|list| 32 + 8 * list.capacity())).sum()
    }

    /// The newest delete of `key` that a reader at `at` sees, or 0.
    #[inline]
    pub(crate) fn newest(&self, key: &[u8], at: Sequence) -> Sequence {
        self.fragment_of(key).map_or(0, |fragment| self.newest_in(fragment, at))
    }

    /// Whether a reader at `at` sees all of `range` deleted after `sequence`.
    pub(crate) fn hide(&self, range: &KeyRange, sequence: Sequence, at: Sequence) -> bool {
        self.fragment_of(&range.start).is_some_and(|first| {
            (first..self.starts_before(&range.end)).all(|i| self.newest_in(i, at) > sequence)
        })
    }

    pub(crate) fn overlap(&self, range: &KeyRange) -> bool {
        let first_inside = self.fragment_of(&range.start).map_or(0, |first| first + 1);
        first_inside < self.starts_before(&range.end) || self.newest(&range.start, MAX_SEQUENCE) > 0
    }

    /// Flattens the deletes, as a reader who sees them all finds them, into sorted ones that do not
    /// overlap. That less than doubles their number.
    pub(crate) fn fragments(&self) -> Vec<RangeDelete> {
        let mut fragments = Vec::<RangeDelete>::new();
        for (i, (&start, &end)) in self.bounds.iter().zip(self.bounds.iter().skip(1)).enumerate() {
            let start = self.key(start);
            let end = self.key(end);
            match (self.newest_in(i, MAX_SEQUENCE), fragments.last_mut()) {
                (0, _) => {}
                (sequence, Some(last)) if last.sequence == sequence && last.range.end == start => {
                    end.clone_into(&mut last.range.end);
                }
                (sequence, _) => {
                    fragments.push(RangeDelete { range: KeyRange::new(start, end), sequence });
                }
            }
        }
        fragments
    }

    fn newest_in(&self, fragment: usize, at: Sequence) -> Sequence {
        let path = successors(Some(self.bounds.len() + fragment), |&i| (i > 1).then_some(i / 2));
        let seen = path.filter_map(|node| {
            let list = self.nodes.get(node)?;
            list.get(list.partition_point(|&sequence| sequence <= at).checked_sub(1)?)
        });
        seen.max().copied().unwrap_or(0)
    }

    #[inline]
    fn fragment_of(&self, key: &[u8]) -> Option<usize> {
        self.bounds.partition_point(|&bound| compare(self.key(bound), key).is_le()).checked_sub(1)
    }

    /// How many fragments start before `key`.
    fn starts_before(&self, key: &[u8]) -> usize {
        self.bounds.partition_point(|&bound| compare(self.key(bound), key).is_lt())
    }

    #[inline]
    fn key(&self, bound: usize) -> &[u8] {
        #[cfg(test)]
        tests::STEPS.set(tests::STEPS.get() + 1);
        match self.deletes.get(bound / 2) {
            Some(delete) if bound % 2 == 1 => &delete.range.end,
            Some(delete) => &delete.range.start,
            None => &[],
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local! {
        /// How often this thread has looked at a bound.
        pub(crate) static STEPS: Cell<u64> = const { Cell::new(0) };
    }

    /// The bounds of the `i`th of `n` deletes: nested both ways, staggered, identical and apart.
    pub(crate) const PATTERNS: [fn(u32, u32) -> [u32; 2]; 5] = [
        |i, _| [0, i + 1],
        |i, n| [i, 2 * n - i],
        |i, n| [i, i + n],
        |_, n| [0, n],
        |i, _| [2 * i, 2 * i + 1],
    ];

    fn range([start, end]: [u32; 2]) -> KeyRange {
        KeyRange::new(&start.to_be_bytes(), &end.to_be_bytes())
    }

    fn set(bounds: impl Iterator<Item = [u32; 2]>) -> RangeDeletes {
        let delete = |(it, sequence)| Arc::new(RangeDelete { range: range(it), sequence });
        RangeDeletes::new(bounds.zip(1..).map(delete))
    }

    #[test]
    fn answers_as_a_plain_search_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..600 {
            let mut bounds = || {
                let start = rng.u32(1..30);
                [start, start + rng.u32(1..2 + round % 20)]
            };
            let set = set((0..round % 24).map(|_| bounds()));
            let newest = |key: u32, at| {
                let over = set.iter().filter(|it| it.range.contains(&key.to_be_bytes()));
                over.map(|it| it.sequence).filter(|&it| it <= at).max().unwrap_or(0)
            };
            let fragments = set.fragments();
            assert!(fragments.is_sorted_by(|a, b| a.range.end <= b.range.start));
            for (key, at) in (0..52u32).zip((0..25).cycle().skip(round as usize)) {
                assert_eq!(set.newest(&key.to_be_bytes(), at), newest(key, at));
                let fragment = fragments.iter().find(|it| it.range.contains(&key.to_be_bytes()));
                assert_eq!(fragment.map_or(0, |it| it.sequence), newest(key, 99));
                let [start, end] = bounds();
                let is_hidden = (start..end).all(|key| newest(key, at) > at / 2);
                assert_eq!(set.hide(&range([start, end]), at / 2, at), is_hidden);
                let overlaps = (start..end).any(|key| newest(key, 99) > 0);
                assert_eq!(set.overlap(&range([start, end])), overlaps);
            }
        }
    }

    #[test]
    fn overlap_costs_neither_quadratic_steps_nor_quadratic_memory() {
        const COUNT: u32 = 20_000;
        for pattern in PATTERNS {
            STEPS.set(0);
            let set = set((0..COUNT).map(|i| pattern(i, COUNT)));
            (0..COUNT).for_each(|i| _ = set.newest(&i.to_be_bytes(), i.into()));
            assert!(set.fragments().len() < 2 * COUNT as usize);
            assert!(STEPS.get() < 200 * u64::from(COUNT), "{} steps", STEPS.get());
            assert!(set.memory() < 600 * COUNT as usize, "{} bytes", set.memory());
        }
    }
}
