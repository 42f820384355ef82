//! Reading one block: fetch it, open and check its keys, and open only the values that are wanted.

use std::ops::Range;

use authcrypto::{Kind, MAC_LEN};

use super::index::{Partition, Span, Summary};
use super::key_block::{KeyBlock, Place};
use super::{SealedFile, TableFile, sealed_block};
use crate::Result;
use crate::key::Stamp;
use crate::lookup::{Found, Lookup};
use crate::memory::release_if_large;
use crate::pointer::Value;

/// A block up to this size is read whole. A larger one holds a large value, which is read only if
/// it is wanted. Such a block is never cached.
pub(crate) const MAX_WHOLE_READ: u64 = 128 << 10;

/// Where a block is: its table, the partition within that, and its number within the partition.
pub(super) struct BlockLocation<'a> {
    pub(super) table: &'a TableFile,
    pub(super) summary: &'a Summary,
    pub(super) partition: &'a Partition,
    pub(super) block: usize,
}

impl BlockLocation<'_> {
    pub(super) fn span(&self) -> Option<Span> {
        self.partition.index.span(self.block)
    }

    fn encloses(&self, first: &[u8], last: &[u8]) -> bool {
        let range = &self.table.meta.range;
        self.partition.index.fences.encloses(self.block, first, last)
            && self.summary.index.fences.encloses(self.partition.number, first, last)
            && range.contains(first)
            && range.contains(last)
    }
}

/// Sealed bytes of one table that have been copied in, and are not yet verified.
#[derive(Default)]
pub(super) struct ReadBuffer {
    held: Range<u64>,
    /// This is at least as long as `held`. It never shrinks, so it need not be zeroed for each
    /// read. Nothing is decrypted in it, so whatever a read leaves in it is fit for the cache.
    buffer: Vec<u8>,
}

impl ReadBuffer {
    pub(super) fn get(&self, range: Range<u64>) -> Option<&[u8]> {
        let start = range.start.checked_sub(self.held.start)? as usize;
        let len = (range.end - range.start) as usize;
        self.buffer.get(start..start + len).filter(|_| range.end <= self.held.end)
    }

    pub(super) fn clear(&mut self) {
        self.held = 0..0;
    }

    pub(super) fn read(&mut self, file: &SealedFile, range: Range<u64>) -> Result<()> {
        file.read(range.start, self.claim(range))
    }

    /// Room for the bytes of `range`, which the caller fills in. Claiming the same range again
    /// returns those bytes.
    fn claim(&mut self, range: Range<u64>) -> &mut [u8] {
        let len = (range.end - range.start) as usize;
        if self.buffer.len() < len {
            self.buffer = vec![0; len];
        }
        self.held = range;
        self.buffer.split_at_mut(len).0
    }
}

/// The buffers for reading blocks, one after another.
#[derive(Default)]
pub(super) struct BlockReader {
    pub(super) read_buffer: ReadBuffer,
    pub(super) keys: KeyBlock,
    /// The contents of the key block or value block that was opened last.
    plain: Vec<u8>,
    /// The number of the value block that `plain` holds, if it holds one.
    open_value_block: Option<u32>,
}

impl BlockReader {
    /// Looks a key up in one block. The block comes from the cache if that holds it intact, and
    /// otherwise from the file.
    pub(super) fn get(
        &mut self,
        location: &BlockLocation<'_>,
        lookup: &Lookup<'_>,
    ) -> Result<Option<Found>> {
        let Some(Span { start, end, .. }) = location.span() else { return Ok(None) };
        let cache = &location.table.shared.cache;
        if end - start > MAX_WHOLE_READ {
            cache.misses.add(1);
            self.read_buffer.clear();
            return self.search(location, lookup);
        }
        let hash = location.table.cache_key(start);
        if let Some(hit) = cache.get(hash, self.read_buffer.claim(start..end))
            && let Ok(found) = self.search(location, lookup)
        {
            cache.hits.add(1);
            if hit.is_near_eviction {
                cache.insert(hash, self.read_buffer.claim(start..end));
            }
            return Ok(found);
        }
        self.read_buffer.read(location.table, start..end)?;
        cache.offer(hash, self.read_buffer.claim(start..end));
        self.search(location, lookup)
    }

    pub(super) fn search(
        &mut self,
        location: &BlockLocation<'_>,
        lookup: &Lookup<'_>,
    ) -> Result<Option<Found>> {
        self.open_keys(location)?;
        let Some(i) = self.keys.find(lookup.key, Stamp::newest_at(lookup.at)) else {
            return Ok(None);
        };
        let value = self.value(location.table, location.summary, i)?.to_owned();
        self.release();
        Ok(self.keys.entry(i).map(|entry| Found { stamp: entry.stamp, value }))
    }

    /// Authenticates the block's keys and runs the order check.
    pub(super) fn open_keys(&mut self, location: &BlockLocation<'_>) -> Result<()> {
        let span =
            location.span().ok_or_else(|| location.table.tampered(0, "an index is malformed"))?;
        self.open(location.table, location.summary, Kind::Keys, span.split..span.end)?;
        self.keys
            .check(&self.plain, span.start..span.split, |first, last| {
                location.encloses(first, last)
            })
            .ok_or_else(|| location.table.tampered(span.split, "a key block is out of order"))
    }

    /// The authenticated value of entry `i`, or its pointer. It is empty for a tombstone.
    pub(super) fn value(
        &mut self,
        table: &TableFile,
        summary: &Summary,
        i: usize,
    ) -> Result<Value<&[u8]>> {
        let Some(entry) = self.keys.entry(i).cloned() else { return Ok(Value::NONE) };
        let (value_block, start, end) = match entry.place {
            Place::Nowhere => return Ok(Value::NONE),
            Place::Apart(pointer) => return Ok(Value::Apart(pointer)),
            Place::Inline { value_block, start, end } => {
                (value_block, start as usize, end as usize)
            }
        };
        let place = self.keys.value_block(value_block);
        let place = place.ok_or_else(|| table.tampered(0, "a key block is malformed"))?;
        let offset = place.start;
        if self.open_value_block != Some(value_block) {
            self.open(table, summary, Kind::Values, place)?;
            self.open_value_block = Some(value_block);
        }
        let mac_holds = |value: &&[u8]| {
            summary.record_key.as_ref().is_none_or(|key| {
                let mac = self.plain.get(end..end + MAC_LEN).unwrap_or_default();
                key.verify(&[self.keys.key(&entry), value], mac).is_ok()
            })
        };
        (self.plain.get(start..end).filter(mac_holds).map(Value::Inline))
            .ok_or_else(|| table.tampered(offset, "a value does not match its key"))
    }

    /// Frees the memory of a large value.
    #[inline]
    pub(super) fn release(&mut self) {
        release_if_large(&mut self.plain);
        if self.plain.is_empty() {
            self.open_value_block = None;
        }
    }

    /// Decrypts the key block or value block at `at` into `plain`. It reads the file if the read
    /// buffer does not hold those bytes.
    fn open(
        &mut self,
        table: &TableFile,
        summary: &Summary,
        kind: Kind,
        at: Range<u64>,
    ) -> Result<()> {
        self.open_value_block = None;
        if let Some(sealed) = self.read_buffer.get(at.clone()) {
            sealed.clone_into(&mut self.plain);
        } else {
            self.plain.resize((at.end - at.start) as usize, 0);
            table.read(at.start, &mut self.plain)?;
        }
        sealed_block::open(&summary.opener, kind, at.start, &mut self.plain)
            .ok_or_else(|| table.tampered(at.start, "a block was changed"))
    }
}
