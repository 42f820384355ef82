//! The keys of a block, and the order check.
//!
//! ```text
//! key block:  value block count | sealed length of each value block | entry ...
//! entry:      shared length | rest of key | stamp | unless a tombstone, a value or a pointer
//! value:      length * 2 + starts a value block
//! pointer:    2^26 + offset | length
//! ```
//!
//! [`KeyBlock::check`] is the only way to fill a `KeyBlock`, for readers and builders alike. So a
//! usable one is strictly ordered, key ascending and then sequence descending, and within the
//! bounds that the index gives it.

use std::cmp::Ordering;
use std::ops::Range;

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, Stamp, common_prefix_len, compare};
use crate::memory::release_if_large;
use crate::pointer::Pointer;

/// An entry's field is below this for a value, as none is half as long.
const POINTER: u64 = 1 << 26;

#[derive(Default)]
pub(super) struct KeyBlock {
    keys: Vec<u8>,
    entries: Vec<Entry>,
    /// Where each value block starts in the file, and then where the last one ends.
    value_block_offsets: Vec<u64>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// The versions of one key share this range of `keys`.
    key: Range<u32>,
    pub(super) stamp: Stamp,
    pub(super) place: Place,
}

/// Where an entry's value is.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// The entry is a tombstone.
    Nowhere,
    /// The value is at these offsets of an opened value block.
    Inline {
        value_block: u32,
        start: u32,
        end: u32,
    },
    Apart(Pointer),
}

impl KeyBlock {
    /// Decodes a key block whose value blocks fill `values`, and checks its order. `encloses` says
    /// whether its first and last key are within its bounds. After a failure the block is empty.
    pub(super) fn check(
        &mut self,
        bytes: &[u8],
        values: Range<u64>,
        encloses: impl FnOnce(&[u8], &[u8]) -> bool,
    ) -> Option<()> {
        let valid = self.decode(Decoder(bytes), values).is_some()
            && (self.entries.first().zip(self.entries.last()))
                .is_some_and(|(first, last)| encloses(self.key(first), self.key(last)));
        if !valid {
            self.entries.clear();
        }
        valid.then_some(())
    }

    fn decode(&mut self, mut input: Decoder<'_>, values: Range<u64>) -> Option<()> {
        release_if_large(&mut self.keys);
        self.keys.clear();
        self.entries.clear();
        self.value_block_offsets.clear();
        let mut offset = values.start;
        self.value_block_offsets.push(offset);
        for _ in 0..input.count()? {
            offset = offset.checked_add(input.varint()?)?;
            self.value_block_offsets.push(offset);
        }

        let mut key = 0..0;
        let mut previous = None::<Stamp>;
        let mut value_blocks = 0u32;
        let mut end = 0u32;
        while !input.is_empty() {
            let shared: usize = input.number()?;
            let rest = input.bytes()?;
            let stamp = Stamp(input.varint()?);
            let replaced = self.keys.get(key.clone())?.get(shared..)?;
            match (previous, compare(rest, replaced)) {
                (Some(previous), Ordering::Equal) if stamp.sequence() < previous.sequence() => {}
                (None, _) | (_, Ordering::Greater) => {
                    let start = self.keys.len();
                    self.keys.extend_from_within(key.start..key.start + shared);
                    self.keys.extend_from_slice(rest);
                    key = start..self.keys.len();
                }
                _ => return None,
            }
            let place = match if stamp.is_value() { Some(input.varint()?) } else { None } {
                None => Place::Nowhere,
                Some(field @ POINTER..) => {
                    Place::Apart(Pointer { offset: field - POINTER, len: input.number()? })
                }
                Some(field) => {
                    let start = if field & 1 == 1 { 0 } else { end };
                    value_blocks += field as u32 & 1;
                    end = start.checked_add(field as u32 >> 1)?;
                    Place::Inline { value_block: value_blocks.wrapping_sub(1), start, end }
                }
            };
            previous = Some(stamp);
            let key = key.start as u32..u32::try_from(key.end).ok()?;
            self.entries.push(Entry { key, stamp, place });
        }
        (offset == values.end && value_blocks as usize + 1 == self.value_block_offsets.len())
            .then_some(())
    }

    #[inline]
    pub(super) fn entry(&self, i: usize) -> Option<&Entry> {
        self.entries.get(i)
    }

    #[inline]
    pub(super) fn key(&self, entry: &Entry) -> &[u8] {
        self.keys.get(entry.key.start as usize..entry.key.end as usize).unwrap_or_default()
    }

    /// Where a value block is in the file.
    pub(super) fn value_block(&self, value_block: u32) -> Option<Range<u64>> {
        let &[start, end] = self.value_block_offsets.get(value_block as usize..)?.first_chunk()?;
        Some(start..end)
    }

    /// The newest version of `key` that is no newer than `stamp`.
    pub(super) fn find(&self, key: &[u8], stamp: Stamp) -> Option<usize> {
        let i = self.entries.partition_point(|entry| {
            compare(self.key(entry), key).then(stamp.cmp(&entry.stamp)).is_lt()
        });
        (self.key(self.entry(i)?) == key).then_some(i)
    }

    /// The entries whose keys are in `range`.
    pub(super) fn within(&self, range: &KeyRange) -> Range<usize> {
        let count_below = |bound: &[u8]| {
            let is_below = |entry: &Entry| compare(self.key(entry), bound).is_lt();
            match &*self.entries {
                // Most blocks of a scan lie wholly within it.
                [.., last] if is_below(last) => self.entries.len(),
                [first, ..] if !is_below(first) => 0,
                entries => entries.partition_point(is_below),
            }
        };
        count_below(&range.start)..count_below(&range.end)
    }

    /// The first entry with the same key as entry `i`.
    pub(super) fn newest_version(&self, i: usize) -> usize {
        let same = |j: usize| self.entry(j).map(|e| &e.key) == self.entry(i).map(|e| &e.key);
        (0..i).rev().take_while(|&j| same(j)).last().unwrap_or(i)
    }
}

#[derive(Default)]
pub(super) struct KeyBlockBuilder {
    value_blocks: usize,
    value_block_lengths: Vec<u8>,
    entries: Vec<u8>,
}

impl KeyBlockBuilder {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds an entry's key. `previous` is the key that was added last, in this block or the one
    /// before.
    pub(super) fn add_key(&mut self, previous: &[u8], key: &[u8], stamp: Stamp) {
        let shared = if self.entries.is_empty() { 0 } else { common_prefix_len(previous, key) };
        self.entries.put_len(shared);
        self.entries.put_bytes(key.split_at(shared).1);
        self.entries.put_varint(stamp.0);
    }

    pub(super) fn add_value(&mut self, len: usize, starts_value_block: bool) {
        self.entries.put_len(len << 1 | usize::from(starts_value_block));
    }

    pub(super) fn add_pointer(&mut self, pointer: Pointer) {
        self.entries.put_varint(POINTER + pointer.offset);
        self.entries.put_varint(pointer.len.into());
    }

    pub(super) fn add_value_block(&mut self, sealed_len: u64) {
        self.value_blocks += 1;
        self.value_block_lengths.put_varint(sealed_len);
    }

    /// Moves the block to `out`, and starts the next.
    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        out.put_len(std::mem::take(&mut self.value_blocks));
        out.append(&mut self.value_block_lengths);
        out.append(&mut self.entries);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(entries: &[(&str, u64)], bounds: Range<&str>) -> bool {
        let mut builder = KeyBlockBuilder::default();
        let mut bytes = Vec::new();
        let mut previous = "";
        for &(key, sequence) in entries {
            builder.add_key(previous.as_bytes(), key.as_bytes(), Stamp::tombstone(sequence));
            previous = key;
        }
        builder.finish(&mut bytes);
        let bounds = KeyRange::new(bounds.start.as_bytes(), bounds.end.as_bytes());
        let mut block = KeyBlock::default();
        let passed = block.check(&bytes, 0..0, |a, b| bounds.contains(a) && bounds.contains(b));
        assert_eq!(block.entry(0).is_some(), passed.is_some());
        passed.is_some()
    }

    #[test]
    fn only_strictly_ordered_blocks_within_their_bounds_pass() {
        assert!(passes(&[("b", 9), ("b", 3), ("ba", 20), ("c", 1)], "b".."d"));
        assert!(!passes(&[("c", 1), ("b", 2)], "a".."z"), "keys descend");
        assert!(!passes(&[("ba", 1), ("b", 2)], "a".."z"), "a prefix follows");
        assert!(!passes(&[("b", 3), ("b", 9)], "a".."z"), "sequences ascend");
        assert!(!passes(&[("b", 3), ("b", 3)], "a".."z"), "an entry repeats");
        assert!(!passes(&[("a", 1), ("c", 1)], "b".."d"), "below the bounds");
        assert!(!passes(&[("b", 1), ("d", 1)], "b".."d"), "at the upper bound");
        assert!(!passes(&[], "a".."z"), "empty");
    }
}
