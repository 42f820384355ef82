//! Fence pointers: ascending keys that cut the key space into parts. Part `i` ends just before
//! fence `i`.
//!
//! A search spends its time on cache misses. So the fences' common prefix is stored once, and the
//! rest of each, its *suffix*, is split into a one-word *head* and a *tail*, which is often empty.
//! Heads are compared many at a time, without branches that depend on each other.

use std::cmp::Ordering;
use std::ops::Range;

use smallvec::SmallVec;

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, common_prefix_len, compare};

/// How many bytes of a suffix its head holds.
const HEAD_LEN: usize = 7;
/// Up to the square of this many heads are searched in two linear scans: of every `STRIDE`th head,
/// and then within one stride. More heads take a binary search.
const STRIDE: usize = 16;

pub(crate) struct Fences {
    /// The prefix that all fences share.
    prefix: SmallVec<[u8; 24]>,
    heads: Box<[u64]>,
    /// Where in `tails` the tail of each fence ends. Both are empty if no fence has a tail.
    tail_ends: Box<[u32]>,
    tails: Box<[u8]>,
}

/// Packs the first bytes of `suffix` and then its length into a word, so that heads order as
/// suffixes do. If two heads are equal, their tails decide.
#[inline]
fn head(suffix: &[u8]) -> u64 {
    head_of_front(suffix, suffix.len())
}

/// The head of the first `len` of `bytes`. With a word's worth of them, no branch depends on `len`.
#[inline]
fn head_of_front(bytes: &[u8], len: usize) -> u64 {
    let word = match bytes.first_chunk() {
        Some(word) => u64::from_be_bytes(*word),
        None => bytes.iter().rfold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
    };
    word & !(u64::MAX >> (8 * len.min(HEAD_LEN))) | len.min(HEAD_LEN + 1) as u64
}

#[inline]
fn tail(suffix: &[u8]) -> &[u8] {
    suffix.get(HEAD_LEN..).unwrap_or_default()
}

/// Returns the keys' common prefix, and the rest of each, or `None` unless they strictly ascend.
fn split<K: AsRef<[u8]>>(keys: &[K]) -> Option<(&[u8], impl Iterator<Item = &[u8]>)> {
    let [first, last] = [keys.first(), keys.last()].map(|key| key.map_or(&[][..], K::as_ref));
    let prefix = first.get(..common_prefix_len(first, last))?;
    let suffixes = keys.iter().filter_map(|key| key.as_ref().get(prefix.len()..));
    keys.is_sorted_by(|a, b| a.as_ref() < b.as_ref()).then_some((prefix, suffixes))
}

impl Fences {
    /// Returns `None` unless the keys strictly ascend.
    pub(crate) fn new<K: AsRef<[u8]>>(keys: &[K]) -> Option<Self> {
        let (prefix, suffixes) = split(keys)?;
        Self::from_parts(prefix, keys.len(), suffixes.map(|it| Some((head(it), tail(it)))))
    }

    /// Appends `keys` to `out` as fences. Returns `None` unless they strictly ascend.
    pub(super) fn encode(keys: &[Vec<u8>], out: &mut Vec<u8>) -> Option<()> {
        let (prefix, suffixes) = split(keys)?;
        out.put_bytes(prefix);
        out.put_len(keys.len());
        suffixes.for_each(|suffix| out.put_bytes(suffix));
        Some(())
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let prefix = input.bytes()?;
        let count = input.count()?;
        // A copy can stay in registers.
        let mut rest = input.clone();
        let next = |_| {
            let len = rest.number()?;
            Some((head_of_front(rest.0, len), tail(rest.0.split_off(..len)?)))
        };
        Self::from_parts(prefix, count, (0..count).map(next)).inspect(|_| *input = rest)
    }

    /// Takes the head and the tail of each suffix. A store whose indexes exceed its budget spends
    /// much of each read here.
    #[inline]
    fn from_parts<'a>(
        prefix: &[u8],
        count: usize,
        suffixes: impl Iterator<Item = Option<(u64, &'a [u8])>>,
    ) -> Option<Self> {
        let mut heads = vec![0; count].into_boxed_slice();
        let mut tail_ends = Vec::new();
        let mut tails = Vec::new();
        let mut previous = None;
        for (i, (slot, suffix)) in heads.iter_mut().zip(suffixes).enumerate() {
            let (head, tail) = suffix?;
            if previous.replace((head, tail)).is_some_and(|previous| previous >= (head, tail)) {
                return None;
            }
            *slot = head;
            if !(tail.is_empty() && tails.is_empty()) {
                tails.extend_from_slice(tail);
                tail_ends.resize(count, 0);
                *tail_ends.get_mut(i)? = u32::try_from(tails.len()).ok()?;
            }
        }
        Some(Self {
            prefix: prefix.into(),
            heads,
            tail_ends: tail_ends.into(),
            tails: tails.into(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.heads.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.prefix.len() + 8 * self.len() + 4 * self.tail_ends.len() + self.tails.len()
    }

    /// The part that holds `key`: the first fence above it, or `len` if there is none.
    #[inline]
    pub(crate) fn find(&self, key: &[u8]) -> usize {
        let suffix = match self.strip_prefix(key) {
            Ok(suffix) => suffix,
            Err(Ordering::Greater) => return self.len(),
            Err(_) => return 0,
        };
        let wanted = head(suffix);
        let mut high = self.count_heads_up_to(wanted);
        if !self.tails.is_empty() && self.heads.get(high.wrapping_sub(1)) == Some(&wanted) {
            let mut low = self.heads.partition_point(|&head| head < wanted);
            while low < high {
                let middle = low.midpoint(high);
                if compare(self.tail(middle), tail(suffix)).is_le() {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
        }
        high
    }

    #[inline]
    fn count_heads_up_to(&self, wanted: u64) -> usize {
        if self.len() > STRIDE * STRIDE {
            return self.heads.partition_point(|&head| head <= wanted);
        }
        let strides = self.heads.as_chunks::<STRIDE>().0;
        let passed = STRIDE * strides.iter().filter(|[.., last]| *last <= wanted).count();
        let rest = self.heads.get(passed..).unwrap_or_default();
        passed + rest.iter().take(STRIDE).filter(|&&head| head <= wanted).count()
    }

    /// The parts that may hold keys of `range`.
    pub(super) fn parts(&self, range: &KeyRange) -> Range<usize> {
        let last = self.find(&range.end);
        let ends_at_its_start = last > 0
            && self.strip_prefix(&range.end).is_ok_and(|suffix| {
                self.heads.get(last - 1) == Some(&head(suffix))
                    && self.tail(last - 1) == tail(suffix)
            });
        self.find(&range.start)..self.len().min(last + usize::from(!ends_at_its_start))
    }

    /// The range of keys in `part`. `all` supplies the outer bounds, which the fences lack.
    pub(super) fn range_of(&self, part: usize, all: &KeyRange) -> KeyRange {
        let fence = |i: usize| {
            let [bytes @ .., len] = self.heads.get(i)?.to_be_bytes();
            Some([&self.prefix, bytes.get(..HEAD_LEN.min(len.into()))?, self.tail(i)].concat())
        };
        let start = part.checked_sub(1).and_then(fence).unwrap_or_else(|| all.start.clone());
        KeyRange { start, end: fence(part).unwrap_or_else(|| all.end.clone()) }
    }

    /// Whether the keys from `first` to `last` all lie in `part`.
    pub(super) fn encloses(&self, part: usize, first: &[u8], last: &[u8]) -> bool {
        let is_below = |key, fence: usize| {
            let order = self.strip_prefix(key).map(|suffix| {
                let by_head = Some(&head(suffix)).cmp(&self.heads.get(fence));
                by_head.then_with(|| compare(tail(suffix), self.tail(fence)))
            });
            matches!(order, Ok(Ordering::Less) | Err(Ordering::Less))
        };
        part < self.len() && is_below(last, part) && (part == 0 || !is_below(first, part - 1))
    }

    /// Returns what follows the common prefix in `key`. If `key` lacks that prefix, the error says
    /// how it compares to every fence.
    #[inline]
    fn strip_prefix<'a>(&self, key: &'a [u8]) -> Result<&'a [u8], Ordering> {
        let (start, suffix) = key.split_at(key.len().min(self.prefix.len()));
        match compare(start, &self.prefix) {
            Ordering::Equal => Ok(suffix),
            order => Err(order),
        }
    }

    fn tail(&self, i: usize) -> &[u8] {
        let end_of = |i| self.tail_ends.get(i).map_or(0, |&end: &u32| end as usize);
        self.tails.get(i.checked_sub(1).map_or(0, end_of)..end_of(i)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn fences_that_do_not_ascend_are_refused() {
        let ascending: [&[u8]; 6] = [b"", b"a", b"a\0", b"abcdefg", b"abcdefgh", b"abcdefgi"];
        for (i, first) in ascending.iter().enumerate() {
            for (j, second) in ascending.iter().enumerate() {
                let mut encoded = vec![0, 2];
                [first, second].into_iter().for_each(|suffix| encoded.put_bytes(suffix));
                assert_eq!(Fences::decode(&mut Decoder(&encoded)).is_some(), i < j);
            }
        }
    }

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let mut key = || {
                let mut key = vec![0; rng.usize(round % 3..=round % 3 + round % 9)];
                key.extend((0..rng.usize(..6)).map(|_| [0, 1, 255][rng.usize(..3)]));
                key
            };
            let keys = Vec::from_iter((0..2 * round).map(|_| key()).collect::<BTreeSet<_>>());
            let mut encoded = Vec::new();
            Fences::encode(&keys, &mut encoded).unwrap();
            let fences = match round % 2 {
                0 => Fences::new(&keys).unwrap(),
                _ => Fences::decode(&mut Decoder(&encoded)).unwrap(),
            };
            for key in (0..100).map(|_| key()) {
                let part = keys.partition_point(|fence| *fence <= key);
                assert_eq!(fences.find(&key), part);
                for other in part.saturating_sub(1)..part + 2 {
                    assert_eq!(
                        fences.encloses(other, &key, &key),
                        other == part && part < keys.len()
                    );
                }
            }
        }
    }
}
