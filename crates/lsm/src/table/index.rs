//! A table's two-level index. The summary finds a partition, and the partition a block.

use std::ops::Range;
use std::sync::Arc;

use authcrypto::{Kind, MacKey, Opener};

use super::filter::Filter;
use super::{Fences, TableFile, header_footer, sealed_block};
use crate::Result;
use crate::codec::{Decoder, Encode};
use crate::memory::{Charge, Slots};
use crate::range_delete::{RangeDelete, RangeDeletes};

/// The memory that the allocator's headers and the cache's bookkeeping take for one loaded index.
const OVERHEAD: usize = 256;

/// A part of the file that ends, from `split` on, in a description of what comes before. It is
/// either a block, which ends in its key block, or a partition, which ends in its index.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: u64,
    pub(super) split: u64,
    pub(super) end: u64,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct SpanEnd {
    end: u64,
    tail_len: u32,
}

/// Adjacent spans, and the keys that divide them. Only lengths are stored, so the spans leave no
/// byte of the file uncovered.
pub(super) struct Index {
    pub(super) fences: Fences,
    start: u64,
    ends: Box<[SpanEnd]>,
}

impl Index {
    #[inline]
    pub(super) fn span(&self, i: usize) -> Option<Span> {
        let SpanEnd { end, tail_len } = *self.ends.get(i)?;
        let start = self.ends.get(i.wrapping_sub(1)).map_or(self.start, |before| before.end);
        Some(Span { start, split: end - u64::from(tail_len), end })
    }

    /// Decodes an index. Returns `None` unless its spans fill `extent` exactly.
    fn decode(input: &mut Decoder<'_>, extent: Range<u64>) -> Option<Self> {
        let fences = Fences::decode(input)?;
        let mut ends = vec![SpanEnd { end: 0, tail_len: 0 }; fences.len()].into_boxed_slice();
        let mut end = extent.start;
        // A copy can stay in registers.
        let mut lengths = input.clone();
        for span in &mut ends {
            let body_len = lengths.varint()?;
            let tail_len: u32 = lengths.number()?;
            end = end.checked_add(body_len)?.checked_add(tail_len.into())?;
            *span = SpanEnd { end, tail_len };
        }
        *input = lengths;
        (end == extent.end).then_some(Self { fences, start: extent.start, ends })
    }

    fn memory(&self) -> usize {
        OVERHEAD + self.fences.memory() + size_of_val(&*self.ends)
    }
}

#[derive(Default)]
pub(super) struct IndexBuilder {
    fences: Vec<Vec<u8>>,
    lengths: Vec<u8>,
    fence_bytes: usize,
}

impl IndexBuilder {
    pub(super) fn add(&mut self, span: Span, fence: &[u8]) {
        self.fences.push(fence.to_vec());
        self.fence_bytes += fence.len();
        self.lengths.put_varint(span.split - span.start);
        self.lengths.put_varint(span.end - span.split);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fences.is_empty()
    }

    /// Whether this is as large as a partition's index should be.
    pub(super) fn is_full(&self) -> bool {
        self.fences.len() >= 256 || self.fence_bytes >= 16 << 10
    }

    /// Appends the index to `out`. Returns `None` if the fences are out of order.
    pub(super) fn encode(self, out: &mut Vec<u8>) -> Option<()> {
        Fences::encode(&self.fences, out)?;
        out.extend(self.lengths);
        Some(())
    }
}

/// What every read of a table needs: its cryptographic keys, the top level of its index, and its
/// range deletes.
pub(super) struct Summary {
    pub(super) index: Index,
    pub(super) partitions: Slots<Partition>,
    pub(super) opener: Opener,
    /// The key of the records' own MACs, if the suite has those.
    pub(super) record_key: Option<MacKey>,
    pub(super) range_deletes: RangeDeletes,
    _charge: Charge,
}

impl Summary {
    pub(super) fn load(table: &TableFile) -> Result<Self> {
        let opener = table.meta.key.opener()?;
        let mac_key = table.meta.key.mac_key();
        let place = header_footer::locate_summary(table, &mac_key)?;
        let bytes = read_sealed_block(table, &opener, Kind::Summary, place.clone())?;
        let decode = |mut input: Decoder<'_>| {
            let index = Index::decode(&mut input, header_footer::HEADER_LEN as u64..place.start)?;
            let mut deletes = Vec::new();
            while !input.is_empty() {
                let delete = RangeDelete::decode(&mut input)?;
                table.meta.range.covers(&delete.range).then(|| deletes.push(Arc::new(delete)))?;
            }
            Some((index, deletes))
        };
        let (index, deletes) = decode(Decoder(&bytes))
            .ok_or_else(|| table.tampered(place.start, "the summary is malformed"))?;
        let range_deletes = RangeDeletes::new(deletes.into_iter());
        let memory =
            size_of::<Self>() + index.memory() + 16 * index.ends.len() + range_deletes.memory();
        Ok(Self {
            partitions: Slots::new(index.ends.len()),
            index,
            opener,
            record_key: table.shared.suite.macs_each_record().then_some(mac_key),
            range_deletes,
            _charge: table.shared.memory.charge(memory),
        })
    }
}

/// The index and filter of a run of blocks.
pub(super) struct Partition {
    pub(super) filter: Filter,
    pub(super) index: Index,
    /// The partition's number in the summary's index.
    pub(super) number: usize,
    _charge: Charge,
}

impl Partition {
    pub(super) fn load(table: &TableFile, summary: &Summary, number: usize) -> Result<Self> {
        let malformed = |offset| table.tampered(offset, "an index is malformed");
        let span = summary.index.span(number).ok_or_else(|| malformed(0))?;
        let bytes =
            read_sealed_block(table, &summary.opener, Kind::Partition, span.split..span.end)?;
        let mut input = Decoder(&bytes);
        let (index, filter) = Index::decode(&mut input, span.start..span.split)
            .zip(Filter::decode(&mut input))
            .ok_or_else(|| malformed(span.split))?;
        // A quarter is added for the gaps that loading and evicting partitions leaves in the heap.
        let memory = (size_of::<Self>() + index.memory() + filter.memory()) / 4 * 5;
        Ok(Self { filter, index, number, _charge: table.shared.memory.charge(memory) })
    }
}

/// Reads and opens the sealed block at `place`. That range is authenticated, so it is safe to
/// allocate for it.
fn read_sealed_block(
    table: &TableFile,
    opener: &Opener,
    kind: Kind,
    place: Range<u64>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (place.end - place.start) as usize];
    table.read(place.start, &mut bytes)?;
    sealed_block::open(opener, kind, place.start, &mut bytes)
        .ok_or_else(|| table.tampered(place.start, "an index was changed"))?;
    Ok(bytes)
}
