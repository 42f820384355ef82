//! The value files of a store at one moment, and how much of each is live.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DataFile, DataFileMeta, Record, ValueLogMeta, table};
use crate::codec::{Decoder, Encode};
use crate::key::Sequence;
use crate::pointer::Pointer;
use crate::table::{MAX_AMOUNT, MAX_WHOLE_READ, ReadAhead, TableContext, TableMeta};
use crate::{Error, Result};

/// What the MANIFEST records of a value file.
#[derive(Clone)]
pub(crate) struct ValueFileMeta {
    pub(crate) file: DataFileMeta,
    /// The first and the last sequence number that it covers.
    pub(crate) first: Sequence,
    pub(crate) last: Sequence,
    /// The weight that stands for the whole file. For a value table that is the weight of its
    /// values. For a log it is its size, so that all else in it counts as dead.
    pub(crate) whole: u64,
    /// The weight of the pointers into it that tables hold.
    pub(crate) live: u64,
}

impl ValueFileMeta {
    /// The bytes of the file that live values take.
    pub(crate) fn live_bytes(&self) -> u64 {
        let share = u128::from(self.file.size()) * u128::from(self.live.min(self.whole));
        (share / u128::from(self.whole.max(1))) as u64
    }

    /// The rest of the file. It is 0 only if the file holds nothing but live values.
    pub(crate) fn dead_bytes(&self) -> u64 {
        self.file.size() - self.live_bytes()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        [self.first, self.last, self.whole, self.live].into_iter().for_each(|n| out.put_varint(n));
        match &self.file {
            DataFileMeta::Table(table) => {
                out.push(0);
                table.encode(out);
            }
            DataFileMeta::Log(log) => {
                out.push(1);
                log.encode(out);
            }
        }
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let (first, last) = (input.varint()?, input.varint()?);
        let (whole, live) = (input.varint()?, input.varint()?);
        let file = match input.byte()? {
            0 => DataFileMeta::Table(Arc::new(TableMeta::decode(input)?)),
            1 => DataFileMeta::Log(Arc::new(ValueLogMeta::decode(input)?)),
            _ => return None,
        };
        let is_sound = first <= last && whole.max(live) <= MAX_AMOUNT;
        is_sound.then_some(Self { file, first, last, whole, live })
    }
}

pub(crate) struct ValueFile {
    pub(crate) meta: ValueFileMeta,
    pub(crate) file: DataFile,
}

impl ValueFile {
    /// Reads and authenticates the whole file, and visits its values, live or dead, in the order in
    /// which they were written.
    pub(crate) fn for_each(&self, visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        match &self.file {
            DataFile::Table(table) => table::for_each(table, visit),
            DataFile::Log(log) => log.for_each(visit),
        }
    }
}

#[derive(Default)]
pub(crate) struct ValueFiles {
    /// The files, in the order of their sequence numbers.
    pub(crate) files: Vec<ValueFile>,
    /// The first sequence number of each, which is quicker to search.
    firsts: Vec<Sequence>,
    pub(crate) live_bytes: u64,
    pub(crate) dead_bytes: u64,
    /// The size of the largest file.
    pub(crate) largest: u64,
}

impl ValueFiles {
    /// The set that `metas` describe, in order. It shares the files that stay, and retires
    /// the rest.
    pub(crate) fn next<'a>(
        &self,
        metas: impl Iterator<Item = &'a ValueFileMeta> + Clone,
        shared: &Arc<TableContext>,
    ) -> Result<Self> {
        if !metas.clone().is_sorted_by(|a, b| a.last < b.first) {
            return Err(Error::tampered("MANIFEST", 0, "value files overlap"));
        }
        let mut old: BTreeMap<_, _> =
            self.files.iter().map(|it| (it.meta.file.name(), &it.file)).collect();
        let files = metas.clone().map(|meta| {
            let file = old.remove(&meta.file.name()).cloned();
            ValueFile { meta: meta.clone(), file: file.unwrap_or_else(|| meta.file.open(shared)) }
        });
        let files = files.collect();
        old.values().for_each(|file| file.sealed().retire());
        Ok(Self {
            files,
            firsts: metas.clone().map(|meta| meta.first).collect(),
            live_bytes: metas.clone().map(ValueFileMeta::live_bytes).sum(),
            dead_bytes: metas.clone().map(ValueFileMeta::dead_bytes).sum(),
            largest: metas.map(|meta| meta.file.size()).max().unwrap_or(0),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The size of all files.
    pub(crate) fn bytes(&self) -> u64 {
        self.live_bytes + self.dead_bytes
    }

    /// The file into which the entry with this `sequence` number points.
    #[inline]
    pub(crate) fn file_of(&self, sequence: Sequence) -> Result<&ValueFile> {
        let after = self.firsts.partition_point(|&first| first <= sequence);
        let file = self.files.get(after.wrapping_sub(1)).filter(|it| sequence <= it.meta.last);
        file.ok_or_else(|| Error::tampered("MANIFEST", 0, "a pointer leads to no value file"))
    }

    /// The authenticated value of a table's entry. A point read goes through the cache, and a scan
    /// or a merge reads `ahead`.
    #[inline]
    pub(crate) fn get(
        &self,
        key: &[u8],
        sequence: Sequence,
        pointer: Pointer,
        ahead: Option<&mut ReadAhead>,
    ) -> Result<Vec<u8>> {
        match &self.file_of(sequence)?.file {
            DataFile::Table(table) => table::get(table, key, sequence, ahead),
            DataFile::Log(log) => log.get(key, sequence, pointer, ahead),
        }
    }

    /// Hints that the value of a table's entry will be read soon. A large one is left out, since a
    /// scan that ends first would waste much.
    pub(super) fn prefetch(&self, sequence: Sequence, pointer: Pointer) -> Result<()> {
        match &self.file_of(sequence)?.file {
            _ if u64::from(pointer.len) > MAX_WHOLE_READ => Ok(()),
            DataFile::Table(table) => table::prefetch(table, sequence),
            DataFile::Log(log) => log.prefetch(pointer),
        }
    }
}
