//! Writing a table, front to back, under a fresh key.

use std::sync::Arc;

use authcrypto::{Kind, MacKey, Sealer};

use super::filter::Filter;
use super::index::{IndexBuilder, Span};
use super::key_block::{KeyBlock, KeyBlockBuilder};
use super::{TableContext, TableMeta, header_footer, sealed_block};
use crate::key::{KeyRange, MAX_SEQUENCE, Sequence, Stamp, common_prefix_len, successor};
use crate::pointer::Value;
use crate::range_delete::RangeDelete;
use crate::storage::{AppendFile, FileName};
use crate::{Compression, Error, ErrorKind, Result};

const WRITE_SIZE: usize = 512 << 10;
/// Small values share a value block, and so a tag, up to this size. Opening that costs little more
/// than opening one value.
const VALUE_BLOCK_SIZE: usize = 1024;
/// The disk is set to work each time a table has grown this much, so that little is left to wait for
/// at its sync.
const WRITEBACK_SIZE: u64 = 4 << 20;
/// A block ends after about this many keys, because a point read checks the order of every key in
/// its block.
const BLOCK_KEYS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) block_size: usize,
    pub(crate) compression: Compression,
}

pub(crate) struct TableBuilder {
    shared: Arc<TableContext>,
    layout: Layout,
    file: Box<dyn AppendFile>,
    sealer: Sealer,
    mac_key: MacKey,
    meta: TableMeta,
    /// Sealed bytes that are not yet written, and after them the open value block.
    out: Vec<u8>,
    /// Where in `out` the open value block starts.
    value_block_start: Option<usize>,
    last_key: Vec<u8>,
    // The open block.
    keys: KeyBlockBuilder,
    block_start: u64,
    block_keys: usize,
    block_pointers: usize,
    block_value_bytes: usize,
    last_fence: Vec<u8>,
    checker: KeyBlock,
    // The open partition.
    blocks: IndexBuilder,
    hashes: Vec<u64>,
    partition_start: u64,
    partitions: IndexBuilder,
}

impl TableBuilder {
    /// The memory that one builder needs.
    pub(crate) const MEMORY: usize = 2 * WRITE_SIZE;

    pub(crate) fn create(
        shared: &Arc<TableContext>,
        name: FileName,
        layout: Layout,
    ) -> Result<Self> {
        Self::new(shared, shared.directory.create(name)?, name, layout)
    }

    /// Writes to `file`, which is new and empty, wherever that is.
    pub(crate) fn new(
        shared: &Arc<TableContext>,
        file: Box<dyn AppendFile>,
        name: FileName,
        layout: Layout,
    ) -> Result<Self> {
        let mut sealer = Sealer::random()?;
        let mac_key = sealer.key().mac_key();
        let out = header_footer::header(&mac_key);
        sealer.skip(out.len())?;
        Ok(Self {
            file,
            shared: Arc::clone(shared),
            layout,
            meta: TableMeta {
                name,
                key: sealer.key().clone(),
                size: 0,
                range: KeyRange::default(),
                oldest: MAX_SEQUENCE,
                newest: 0,
                entries: 0,
                tombstones: 0,
                shadowed: 0,
                range_deletes: 0,
                pointers: 0,
                pointed: 0,
            },
            block_start: sealer.position(),
            partition_start: sealer.position(),
            sealer,
            mac_key,
            out,
            value_block_start: None,
            last_key: Vec::new(),
            keys: KeyBlockBuilder::default(),
            block_keys: 0,
            block_pointers: 0,
            block_value_bytes: 0,
            last_fence: Vec::new(),
            checker: KeyBlock::default(),
            blocks: IndexBuilder::default(),
            hashes: Vec::new(),
            partitions: IndexBuilder::default(),
        })
    }

    pub(crate) fn size(&self) -> u64 {
        self.sealer.position()
    }

    /// What [`Table::weight`](super::Table::weight) would be so far.
    pub(crate) fn weight(&self) -> u64 {
        self.size() + if self.shared.keeps_pointers { 0 } else { self.meta.pointed }
    }

    /// Adds the next entry. Keys ascend, and the versions of one key come newest first.
    pub(crate) fn add(&mut self, key: &[u8], stamp: Stamp, value: Value<&[u8]>) -> Result<()> {
        if self.meta.entries == 0 {
            key.clone_into(&mut self.meta.range.start);
            self.hashes.push(self.shared.hash(key));
        } else if key == self.last_key {
            self.meta.shadowed += 1;
        } else {
            let filled = self.keys.len() + self.block_value_bytes;
            // A compressed block has no limit on its keys, because LZ4 does better on more bytes.
            // Pointers do not compress, so they keep that limit.
            let is_crowded = self.block_keys >= BLOCK_KEYS
                && (self.layout.compression == Compression::None
                    || self.block_pointers >= BLOCK_KEYS);
            let len = if let Value::Inline(value) = value { value.len() } else { 0 };
            if is_crowded || filled.max(len) >= self.layout.block_size {
                // The fence is the shortest key that is above the last key and not above this one.
                let fence = key.get(..=common_prefix_len(&self.last_key, key));
                self.finish_block(fence.ok_or_else(out_of_order)?)?;
            }
            self.hashes.push(self.shared.hash(key));
        }
        self.keys.add_key(&self.last_key, key, stamp);
        self.block_keys += 1;
        key.clone_into(&mut self.last_key);
        self.meta.entries += 1;
        self.note_sequence(stamp.sequence());
        match value {
            _ if !stamp.is_value() => self.meta.tombstones += 1,
            Value::Inline(value) => self.add_value(key, value)?,
            Value::Apart(pointer) => {
                self.keys.add_pointer(pointer);
                self.meta.pointers += 1;
                self.block_pointers += 1;
                self.meta.pointed += pointer.weight();
            }
        }
        Ok(())
    }

    fn add_value(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let macs_each_record = self.shared.suite.macs_each_record();
        // With compression, value blocks are larger, because LZ4 finds more repetition in them.
        let value_block_size = match self.layout.compression {
            Compression::None => VALUE_BLOCK_SIZE,
            Compression::Lz4 => 2 * self.layout.block_size,
        };
        let is_full =
            |start| macs_each_record || self.out.len() - start + value.len() > value_block_size;
        if self.value_block_start.is_some_and(is_full) {
            self.finish_value_block()?;
        }
        self.keys.add_value(value.len(), self.value_block_start.is_none());
        self.value_block_start.get_or_insert(self.out.len());
        self.block_value_bytes += value.len();
        self.out.extend_from_slice(value);
        if macs_each_record {
            self.out.extend(self.mac_key.sign(&[key, value]));
        }
        Ok(())
    }

    fn finish_value_block(&mut self) -> Result<()> {
        if let Some(start) = self.value_block_start.take() {
            let position = self.size();
            self.seal(Kind::Values, start)?;
            self.keys.add_value_block(self.size() - position);
        }
        Ok(())
    }

    fn finish_block(&mut self, fence: &[u8]) -> Result<()> {
        self.finish_value_block()?;
        let start = self.block_start;
        let split = self.size();
        let keys_start = self.out.len();
        self.keys.finish(&mut self.out);
        let encloses = |first: &[u8], last: &[u8]| *self.last_fence <= *first && last < fence;
        (self.checker.check(self.out.split_at(keys_start).1, start..split, encloses))
            .ok_or_else(out_of_order)?;
        self.seal(Kind::Keys, keys_start)?;
        self.blocks.add(Span { start, split, end: self.size() }, fence);
        fence.clone_into(&mut self.last_fence);
        if self.blocks.is_full() {
            self.finish_partition()?;
        }
        self.block_start = self.size();
        self.block_keys = 0;
        self.block_pointers = 0;
        self.block_value_bytes = 0;
        Ok(())
    }

    fn finish_partition(&mut self) -> Result<()> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        let split = self.size();
        let index_start = self.out.len();
        std::mem::take(&mut self.blocks).encode(&mut self.out).ok_or_else(out_of_order)?;
        Filter::new(&self.hashes).encode(&mut self.out);
        self.hashes.clear();
        self.seal(Kind::Partition, index_start)?;
        let span = Span { start: self.partition_start, split, end: self.size() };
        self.partitions.add(span, &self.last_fence);
        self.partition_start = span.end;
        Ok(())
    }

    /// Writes the rest and syncs the file. The table must have an entry or a range delete.
    pub(crate) fn finish(mut self, deletes: &[RangeDelete]) -> Result<TableMeta> {
        let mut keys = None;
        if self.meta.entries > 0 {
            let end = successor(&self.last_key);
            self.finish_block(&end)?;
            self.finish_partition()?;
            keys = Some(KeyRange { start: std::mem::take(&mut self.meta.range.start), end });
        }
        let ranges = deletes.iter().map(|delete| &delete.range).chain(&keys);
        self.meta.range = KeyRange::hull(ranges).ok_or_else(out_of_order)?;
        self.meta.range_deletes = deletes.len() as u64;

        let summary_offset = self.size();
        let summary_start = self.out.len();
        std::mem::take(&mut self.partitions).encode(&mut self.out).ok_or_else(out_of_order)?;
        for delete in deletes {
            delete.encode(&mut self.out);
            self.note_sequence(delete.sequence);
        }
        self.seal(Kind::Summary, summary_start)?;
        let footer = header_footer::footer(&self.mac_key, summary_offset);
        self.meta.size = self.size() + footer.len() as u64;
        self.out.extend(footer);
        self.write()?;
        self.file.sync().map_err(|cause| Error::io("sync", self.meta.name, cause))?;
        Ok(self.meta)
    }

    fn note_sequence(&mut self, sequence: Sequence) {
        self.meta.oldest = self.meta.oldest.min(sequence);
        self.meta.newest = self.meta.newest.max(sequence);
    }

    /// Seals `out` from `start` on. After that it holds no plaintext, and so may be written to the
    /// file.
    fn seal(&mut self, kind: Kind, start: usize) -> Result<()> {
        let compression = match kind {
            Kind::Values | Kind::Keys => self.layout.compression,
            _ => Compression::None,
        };
        sealed_block::seal(&mut self.sealer, kind, compression, &mut self.out, start)?;
        if self.out.len() >= WRITE_SIZE { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        self.file.append(&self.out).map_err(|cause| Error::io("write", self.meta.name, cause))?;
        if self.size() % WRITEBACK_SIZE < self.out.len() as u64 && self.size() >= WRITEBACK_SIZE {
            self.file.begin_sync().map_err(|cause| Error::io("sync", self.meta.name, cause))?;
        }
        self.out.clear();
        self.out.shrink_to(Self::MEMORY);
        Ok(())
    }
}

fn out_of_order() -> Error {
    Error::new(ErrorKind::Io, "refused to write a table whose keys are out of order; this is a bug")
}

#[cfg(test)]
mod tests {
    use authcrypto::{MAC_LEN, Suite};

    use super::*;
    use crate::lookup::Lookup;
    use crate::storage::FileKind;
    use crate::table::Table;
    use crate::{Db, Options, RootKey};

    /// Writes one record, lets `edit` change its value and HMAC before they are sealed, and reads
    /// it back.
    fn read_back(edit: impl FnOnce(&mut [u8])) -> Result<Option<Vec<u8>>> {
        let dir = tempfile::tempdir().unwrap();
        let options = Options::default().suite(Suite::Tweezer).memory_budget(8 << 20);
        let db = Db::create(dir.path(), &RootKey::from_bytes([7; 32]), options).unwrap();
        let shared = db.engine().tree().table_context();
        let name = db.engine().tree().new_name(FileKind::Table);
        let layout = Layout { block_size: 1024, compression: Compression::None };
        let mut builder = TableBuilder::create(shared, name, layout).unwrap();
        builder.add(b"key", Stamp::value(1), Value::Inline(b"value")).unwrap();
        edit(builder.out.split_at_mut(builder.value_block_start.unwrap()).1);
        let table = Table::new(Arc::new(builder.finish(&[]).unwrap()), shared);
        let found = table.get(&Lookup { key: b"key", hash: shared.hash(b"key"), at: 1 })?;
        Ok(found.and_then(|found| match found.value {
            Value::Inline(value) => Some(value),
            Value::Apart(_) => None,
        }))
    }

    /// The value block's tag holds here, so only the record's own HMAC can object.
    #[test]
    fn a_tweezer_record_must_match_its_hmac() {
        assert_eq!(read_back(|_| {}).unwrap().unwrap(), b"value");
        for at in [0, 4, 5, 4 + MAC_LEN] {
            let error = read_back(|record| *record.get_mut(at).unwrap() ^= 1).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Tampered, "byte {at}");
        }
    }
}
