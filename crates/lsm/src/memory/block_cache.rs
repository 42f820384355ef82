//! A cache of tables' blocks, each whole and still sealed. It is a ring of bytes and a table of
//! hints, with no lock and no allocation.
//!
//! Nothing in the cache is trusted. A block from it is verified just as one from a file, and if
//! that fails, the file is read. So a lost race, a stale hint or a change by the host only costs a
//! miss.

use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use super::Region;
use super::counter::Counter;

/// A hint holds the top bits of a block's hash and, under this mask, the block's position in the
/// ring. Positions count words from the ring's creation, and do not wrap with it.
const PLACE_MASK: u64 = (1 << 44) - 1;
const WAYS: usize = 4;
/// A block up to this size, such as one of keys and pointers, costs little to copy and evicts
/// little.
const SMALL_BLOCK: usize = 512;
/// The tables beside the ring are sized for blocks of this many bytes.
const USUAL_BLOCK: usize = 1024;

pub(crate) struct BlockCache {
    ring: Region,
    /// The position at which the next block goes: the number of words that have ever been
    /// allocated.
    head: AtomicU64,
    hints: Box<[[AtomicU64; WAYS]]>,
    /// Fingerprints of the blocks that missed lately. Only a second miss admits a block to a full
    /// cache, so that uniform reads of a large store neither pay for copying nor evict the blocks
    /// that are hot.
    missed: Box<[AtomicU16]>,
    /// How much of the ring there is for each slot of `missed`.
    bytes_per_slot: usize,
    pub(crate) hits: Counter,
    pub(crate) misses: Counter,
}

pub(crate) struct Hit {
    /// The ring is about to overwrite the block, which should be inserted again.
    pub(crate) is_near_eviction: bool,
}

impl BlockCache {
    /// `max_overhead` bounds the trusted memory that is used beside `ring`.
    pub(crate) fn new(ring: Region, max_overhead: usize) -> Self {
        let buckets = (ring.len() / USUAL_BLOCK).min(max_overhead / (WAYS * 8 + 2)).max(1);
        Self {
            bytes_per_slot: (ring.len() / buckets).max(USUAL_BLOCK),
            ring,
            head: AtomicU64::new(1),
            hints: (0..buckets).map(|_| Default::default()).collect(),
            missed: (0..buckets).map(|_| AtomicU16::new(0)).collect(),
            hits: Counter::default(),
            misses: Counter::default(),
        }
    }

    /// Fills `block` with what may be the block with this hash.
    pub(crate) fn get(&self, hash: u64, block: &mut [u8]) -> Option<Hit> {
        let mut hints = self.bucket(hash)?.iter().map(|hint| hint.load(Relaxed));
        let hint = hints.find(|&hint| is_for(hint, hash))?;
        let head = self.head.load(Relaxed);
        let age = Some(age(head, hint)).filter(|&age| age <= self.words())?;
        self.ring.read(self.offset(head.wrapping_sub(age)), block)?;
        Some(Hit { is_near_eviction: age > self.words() / 4 * 3 })
    }

    /// Notes a miss, and keeps the block if there is room, if it is small or if it has missed
    /// before.
    pub(crate) fn offer(&self, hash: u64, block: &[u8]) {
        if block.len() <= SMALL_BLOCK || self.head.load(Relaxed) < self.words() {
            self.misses.add(1);
            self.insert(hash, block);
        } else if self.has_missed_before(hash, block.len()) {
            self.insert(hash, block);
        }
    }

    /// Notes a miss, and says whether the same block, of `len` bytes, has missed lately.
    pub(crate) fn has_missed_before(&self, hash: u64, len: usize) -> bool {
        let earlier_misses = self.misses.add(1);
        // Large blocks share fewer slots, so that no more are remembered than the ring would hold.
        let slot = self.index(hash) / (len / self.bytes_per_slot).max(1);
        let Some(missed) = self.missed.get(slot) else { return false };
        let mark = (hash >> 32) as u16;
        let has_missed = missed.load(Relaxed) == mark;
        // The miss is recorded only three times in four. Otherwise two blocks that share a slot and
        // are read in turn would never get in.
        if !has_missed && earlier_misses.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62 != 0 {
            missed.store(mark, Relaxed);
        }
        has_missed
    }

    /// Keeps `block`, which the host may then read.
    pub(crate) fn insert(&self, hash: u64, block: &[u8]) {
        let place = self.head.fetch_add(block.len().div_ceil(8) as u64, Relaxed);
        // A block that would straddle the ring's end is left out this time.
        if self.ring.write(self.offset(place), block).is_none() {
            return;
        }
        let victim = self.bucket(hash).into_iter().flatten().max_by_key(|hint| {
            let hint = hint.load(Relaxed);
            if is_for(hint, hash) { u64::MAX } else { age(place, hint) }
        });
        if let Some(victim) = victim {
            victim.store(hash & !PLACE_MASK | place & PLACE_MASK, Relaxed);
        }
    }

    /// How much of the ring has been written.
    pub(crate) fn used(&self) -> u64 {
        self.head.load(Relaxed).min(self.words()) * 8
    }

    fn words(&self) -> u64 {
        (self.ring.len() as u64 / 8).max(1)
    }

    fn offset(&self, place: u64) -> usize {
        (place % self.words()) as usize * 8
    }

    fn index(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.hints.len() as u64) >> 32) as usize
    }

    fn bucket(&self, hash: u64) -> Option<&[AtomicU64; WAYS]> {
        self.hints.get(self.index(hash))
    }
}

fn is_for(hint: u64, hash: u64) -> bool {
    (hint ^ hash) & !PLACE_MASK == 0
}

/// How many words lie between the hint's block and `head`.
fn age(head: u64, hint: u64) -> u64 {
    head.wrapping_sub(hint) & PLACE_MASK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_admits_blocks_that_are_read_in_turn_and_share_a_slot() {
        let cache = BlockCache::new(Region::private(4096).unwrap(), 4096);
        cache.insert(0, &[0; 4096]);
        let mut hot = [1 << 60 | 1 << 32, 2 << 60 | 2 << 32].into_iter().cycle();
        let is_hit = |&hash: &u64| cache.get(hash, &mut [0; 8]).is_some();
        hot.by_ref()
            .take(40)
            .filter(|hash| !is_hit(hash))
            .for_each(|hash| cache.offer(hash, &[1; 8]));
        assert!(hot.take(2).all(|hash| is_hit(&hash)));
    }

    #[test]
    fn uniform_reads_of_sixteen_times_the_ring_admit_few_blocks_of_any_size() {
        const RING: usize = 1 << 20;
        for (len, overhead) in [(1 << 10, RING), (16 << 10, RING), (16 << 10, RING / 128)] {
            let cache = BlockCache::new(Region::private(RING).unwrap(), overhead);
            let mut random = fastrand::Rng::with_seed(1);
            let blocks: Vec<u64> = (0..16 * RING / len).map(|_| random.u64(..)).collect();
            let reads = (0..50_000).filter_map(|_| random.choice(&blocks));
            let admitted = reads.filter(|&&hash| cache.has_missed_before(hash, len)).count();
            assert!((2_000..4_000).contains(&admitted), "{admitted} blocks of {len} bytes");
        }
    }
}
