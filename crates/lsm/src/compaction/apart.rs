//! The values that a flush keeps apart: in the log that holds them, or else in a new value table.

use std::sync::Arc;

use super::new_files::NewFiles;
use crate::Result;
use crate::config::Separation;
use crate::key::{Sequence, Stamp};
use crate::memtable::{MemTable, Place};
use crate::pointer::Pointer;
use crate::space::Limits;
use crate::tree::Tree;
use crate::values::{DataFileMeta, Record, ValueFileMeta};

/// About the memory that it takes to put one value back in the order of its writing.
const SORTING_MEMORY: usize = 48;

pub(super) struct Apart<'a> {
    tree: &'a Tree,
    memtable: &'a MemTable,
    separation: Separation,
    /// The sequence numbers of the values that were taken, and the weight of their pointers.
    sequences: Vec<Sequence>,
    weight: u64,
    are_all_logged: bool,
}

impl<'a> Apart<'a> {
    /// A store that is out of space keeps nothing apart. Its reserve has room to write each key
    /// once, and counts on the log to be freed.
    pub(super) fn new(tree: &'a Tree, memtable: &'a MemTable, limits: Limits) -> Self {
        let separation =
            if limits.is_out_of_space { Separation::default() } else { tree.separation() };
        Self { tree, memtable, separation, sequences: Vec::new(), weight: 0, are_all_logged: true }
    }

    /// Returns the pointer that stands for this version's value, if that is kept apart.
    #[inline]
    pub(super) fn take(&mut self, key: &[u8], stamp: Stamp, place: Place) -> Option<Pointer> {
        if !(stamp.is_value() && self.separation.takes(key, place.len())) {
            return None;
        }
        let logged = self.memtable.logged(place);
        let pointer =
            logged.unwrap_or(Pointer { offset: 0, len: (key.len() + place.len()) as u32 });
        self.are_all_logged &= logged.is_some();
        self.sequences.push(stamp.sequence());
        self.weight += pointer.weight();
        Some(pointer)
    }

    /// Returns the file that holds the values, if any were taken, and the bytes that were written
    /// for it.
    pub(super) fn finish(
        mut self,
        created: &mut NewFiles<'_>,
    ) -> Result<(Option<ValueFileMeta>, u64)> {
        let sequences = self.sequences.iter().copied();
        let Some((first, last)) = sequences.clone().min().zip(sequences.max()) else {
            return Ok((None, 0));
        };
        let live = self.weight;
        // A log that is mostly garbage would only have to be collected next.
        let log = self.memtable.log().filter(|log| self.are_all_logged && 2 * live >= log.end.len);
        if let Some(log) = log {
            let file = DataFileMeta::Log(Arc::clone(log));
            return Ok((Some(ValueFileMeta { file, first, last, whole: log.end.len, live }), 0));
        }

        let _charge =
            self.tree.table_context().memory.charge(self.sequences.len() * SORTING_MEMORY);
        self.sequences.sort_unstable();
        let mut table = created.value_table()?;
        let mut buffer = Vec::new();
        self.memtable.for_each_of(&self.sequences, |key, stamp, place| {
            let value = self.memtable.load(stamp, place, &mut buffer)?;
            table.add(Record { sequence: stamp.sequence(), key, value })
        })?;
        let file = DataFileMeta::Table(Arc::new(table.finish()?));
        let size = file.size();
        Ok((Some(ValueFileMeta { file, first, last, whole: live, live }), size))
    }
}
