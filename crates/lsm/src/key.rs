//! Keys as the tree holds them: a keyspace's id, then the user's key.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::codec::{Decoder, Encode};

/// The number of one logical change. The first is 1.
pub(crate) type Sequence = u64;

/// The highest sequence number that a [`Stamp`] can hold.
pub(crate) const MAX_SEQUENCE: Sequence = u64::MAX >> 1;

/// When a key was written, and whether with a value or a tombstone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(pub(crate) u64);

impl Stamp {
    pub(crate) fn value(sequence: Sequence) -> Self {
        Self(sequence << 1 | 1)
    }

    /// The highest stamp that a reader at `sequence` sees. A search from it finds tombstones too.
    pub(crate) fn newest_at(sequence: Sequence) -> Self {
        Self::value(sequence)
    }

    pub(crate) fn tombstone(sequence: Sequence) -> Self {
        Self(sequence << 1)
    }

    pub(crate) fn sequence(self) -> Sequence {
        self.0 >> 1
    }

    pub(crate) fn is_value(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The prefix of all keys of one keyspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyspaceId(pub(crate) u32);

impl KeyspaceId {
    pub(crate) const LEN: usize = 4;
    /// Holds the engine's own records, such as the names of the other keyspaces.
    pub(crate) const SYSTEM: Self = Self(0);
    pub(crate) const DEFAULT: Self = Self(1);

    pub(crate) fn prefix(self) -> [u8; Self::LEN] {
        self.0.to_be_bytes()
    }

    pub(crate) fn key(self, user_key: &[u8]) -> SmallVec<[u8; 64]> {
        let mut key = SmallVec::from_slice(&self.prefix());
        key.extend_from_slice(user_key);
        key
    }

    /// Every key of the keyspace. The last id is never given out, so that this has an end.
    pub(crate) fn range(self) -> KeyRange {
        KeyRange::new(&self.prefix(), &Self(self.0.saturating_add(1)).prefix())
    }
}

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Vec<u8>,
}

impl KeyRange {
    pub(crate) fn new(start: &[u8], end: &[u8]) -> Self {
        Self { start: start.to_vec(), end: end.to_vec() }
    }

    /// Every key of every keyspace.
    pub(crate) fn all() -> Self {
        Self::new(&[], &KeyspaceId(u32::MAX).prefix())
    }

    /// The least range that holds all of `ranges`.
    pub(crate) fn hull<'a>(ranges: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let start = ranges.clone().map(|range| &range.start).min()?;
        Some(Self::new(start, ranges.map(|range| &range.end).max()?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        compare(&self.start, key).is_le() && compare(key, &self.end).is_lt()
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(&self.start);
        out.put_bytes(&self.end);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self::new(input.bytes()?, input.bytes()?)).filter(|range| !range.is_empty())
    }
}

/// The order in which a scan visits keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Reverse,
}

impl Direction {
    /// `Less` if `a` is visited before `b`.
    #[inline]
    pub(crate) fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Forward => compare(a, b),
            Self::Reverse => compare(b, a),
        }
    }

    #[inline]
    pub(crate) fn next<I: DoubleEndedIterator>(self, items: &mut I) -> Option<I::Item> {
        match self {
            Self::Forward => items.next(),
            Self::Reverse => items.next_back(),
        }
    }
}

/// The least key above `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Compares two keys in byte order. Keys are short, so comparing words inline is faster than a call
/// to `memcmp`.
#[inline]
pub(crate) fn compare(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while let (Some((x, a_rest)), Some((y, b_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if x != y {
            return u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        }
        a = a_rest;
        b = b_rest;
    }
    match a.iter().zip(b).find(|(x, y)| x != y) {
        Some((x, y)) => x.cmp(y),
        None => a.len().cmp(&b.len()),
    }
}

#[inline]
pub(crate) fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(x, y)| x == y).count();
    whole + a.iter().zip(b).skip(whole).take_while(|(x, y)| x == y).count()
}
