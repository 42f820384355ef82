//! A Bloom filter with all bits of a key in one cache line.

use crate::codec::{Decoder, Encode};

const BITS_PER_KEY: usize = 10;
const PROBES: usize = 6;

pub(super) struct Filter(Box<[Line]>);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([u64; 8]);

impl Filter {
    pub(super) fn new(hashes: &[u64]) -> Self {
        let lines = (hashes.len() * BITS_PER_KEY).div_ceil(512);
        let mut filter = Self(vec![Line::default(); lines].into());
        for &hash in hashes {
            let Some(line) = filter.0.get_mut(filter.line_of(hash)) else { continue };
            for (word, bit) in probes(hash) {
                if let Some(word) = line.0.get_mut(word) {
                    *word |= bit;
                }
            }
        }
        filter
    }

    #[inline]
    pub(super) fn may_hold(&self, hash: u64) -> bool {
        let Some(line) = self.0.get(self.line_of(hash)) else { return false };
        // All probes are tested with no early exit, whose branch would be mispredicted half the
        // time.
        let unset = probes(hash).map(|(word, bit)| bit & !line.0.get(word).copied().unwrap_or(0));
        unset.fold(0, |all, bit| all | bit) == 0
    }

    #[inline]
    fn line_of(&self, hash: u64) -> usize {
        (((hash >> 32) * self.0.len() as u64) >> 32) as usize
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_len(self.memory());
        out.extend(self.0.iter().flat_map(|line| line.0).flat_map(u64::to_le_bytes));
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let (words, []) = input.bytes()?.as_chunks::<8>() else { return None };
        let (lines @ [_, ..], []) = words.as_chunks::<8>() else { return None };
        Some(Self(lines.iter().map(|line| Line(line.map(u64::from_le_bytes))).collect()))
    }
}

/// The word and bit of each probe within a line.
#[inline]
fn probes(hash: u64) -> impl Iterator<Item = (usize, u64)> {
    let bits = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 10;
    (0..PROBES).map(move |i| bits >> (9 * i)).map(|bits| (bits as usize >> 6 & 7, 1 << (bits & 63)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_its_keys_and_about_one_in_a_hundred_others() {
        let mut rng = fastrand::Rng::with_seed(1);
        let hashes: Vec<_> = (0..4000).map(|_| rng.u64(..)).collect();
        let filter = Filter::new(&hashes);
        assert!(hashes.iter().all(|&hash| filter.may_hold(hash)));
        assert!((0..100_000).filter(|_| filter.may_hold(rng.u64(..))).count() < 1200);
    }
}
