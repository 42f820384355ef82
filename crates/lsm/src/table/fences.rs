//! Ascending keys that cut the key space into parts. Part `i` ends just before fence `i`.

use std::cmp::Ordering;
use std::ops::Range;

use smallvec::SmallVec;

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, common_prefix_len, compare};

pub(crate) struct Fences {
    /// What all fences start with.
    prefix: SmallVec<[u8; 24]>,
    /// The first four bytes of each suffix. A search seldom looks further than this dense array.
    heads: Box<[u32]>,
    suffix_ends: Box<[u32]>,
    suffixes: Box<[u8]>,
}

#[inline]
fn head(suffix: &[u8]) -> u32 {
    match suffix.first_chunk() {
        Some(bytes) => u32::from_be_bytes(*bytes),
        None => suffix.iter().zip([24, 16, 8]).map(|(&byte, shift)| u32::from(byte) << shift).sum(),
    }
}

impl Fences {
    /// `None` unless the keys strictly ascend.
    pub(crate) fn new<K: AsRef<[u8]>>(keys: &[K]) -> Option<Self> {
        let [first, last] = [keys.first(), keys.last()].map(|key| key.map_or(&[][..], K::as_ref));
        let prefix = first.get(..common_prefix_len(first, last))?;
        let suffixes: Option<Vec<_>> =
            keys.iter().map(|key| key.as_ref().strip_prefix(prefix)).collect();
        Self::from_parts(prefix, &suffixes?)
    }

    fn from_parts(prefix: &[u8], suffixes: &[&[u8]]) -> Option<Self> {
        let joined = suffixes.concat();
        u32::try_from(joined.len()).ok()?;
        let mut end = 0;
        let next_end = |suffix: &&[u8]| {
            end += suffix.len() as u32;
            end
        };
        suffixes.is_sorted_by(|a, b| compare(a, b).is_lt()).then(|| Self {
            prefix: prefix.into(),
            heads: suffixes.iter().map(|suffix| head(suffix)).collect(),
            suffix_ends: suffixes.iter().map(next_end).collect(),
            suffixes: joined.into(),
        })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(&self.prefix);
        out.put_len(self.len());
        (0..self.len()).for_each(|i| out.put_bytes(self.suffix(i)));
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let (prefix, count) = (input.bytes()?, input.count()?);
        let mut suffixes = Vec::with_capacity(count);
        for _ in 0..count {
            suffixes.push(input.bytes()?);
        }
        Self::from_parts(prefix, &suffixes)
    }

    pub(super) fn len(&self) -> usize {
        self.heads.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.prefix.len() + 8 * self.len() + self.suffixes.len()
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
        let mut low = self.heads.partition_point(|&head| head < wanted);
        if self.heads.get(low) == Some(&wanted) {
            let mut high = self.heads.partition_point(|&head| head <= wanted);
            while low < high {
                let middle = low.midpoint(high);
                if compare(self.suffix(middle), suffix).is_le() {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
        }
        low
    }

    /// The parts that may hold keys of `range`.
    pub(super) fn parts(&self, range: &KeyRange) -> Range<usize> {
        self.find(&range.start)..self.len().min(self.find(&range.end) + 1)
    }

    /// Whether the keys from `first` to `last` all lie in `part`.
    pub(super) fn encloses(&self, part: usize, first: &[u8], last: &[u8]) -> bool {
        let is_below = |key, fence| match self.strip_prefix(key) {
            Ok(suffix) => compare(suffix, self.suffix(fence)).is_lt(),
            Err(order) => order.is_lt(),
        };
        part < self.len() && is_below(last, part) && (part == 0 || !is_below(first, part - 1))
    }

    /// What follows the prefix, or else how `key` compares to every fence.
    #[inline]
    fn strip_prefix<'a>(&self, key: &'a [u8]) -> Result<&'a [u8], Ordering> {
        let (start, suffix) = key.split_at(key.len().min(self.prefix.len()));
        match compare(start, &self.prefix) {
            Ordering::Equal => Ok(suffix),
            order => Err(order),
        }
    }

    fn suffix(&self, i: usize) -> &[u8] {
        let end_of = |i| self.suffix_ends.get(i).map_or(0, |&end: &u32| end as usize);
        self.suffixes.get(i.checked_sub(1).map_or(0, end_of)..end_of(i)).unwrap_or_default()
    }
}
