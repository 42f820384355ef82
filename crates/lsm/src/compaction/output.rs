//! The tables that a flush or compaction writes. They are cut only between keys.

use std::iter::Peekable;
use std::sync::Arc;

use super::new_files::NewFiles;
use super::partitioner::Partitioner;
use super::retention::Retention;
use crate::Result;
use crate::key::{KeyRange, Stamp};
use crate::memory::Charge;
use crate::pointer::Value;
use crate::range_delete::RangeDelete;
use crate::space::DELETE_MEMORY;
use crate::table::{TableBuilder, TableMeta};
use crate::tree::Tree;
use crate::version::Change;

/// A table's range deletes are loaded all at once, so they may take at most the memory pool's size
/// divided by this.
const POOL_PER_TABLE: usize = 32;

pub(super) struct Output<'a> {
    tree: &'a Tree,
    retention: Retention,
    partitioner: Partitioner,
    last_key: Vec<u8>,
    /// Whether a version of `last_key` was kept.
    has_last_key: bool,
    /// The range deletes that start after the last key, in order.
    waiting: Peekable<std::vec::IntoIter<RangeDelete>>,
    /// The range deletes of the open table. The first `carried` began in an earlier one.
    deletes: Vec<RangeDelete>,
    carried: usize,
    /// The size of the keys of the range deletes that begin in the open table.
    delete_bytes: usize,
    builder: Option<TableBuilder>,
    tables: Vec<TableMeta>,
    created: NewFiles<'a>,
    _charge: Charge,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        tree: &'a Tree,
        mut retention: Retention,
        partitioner: Partitioner,
    ) -> Result<Self> {
        Ok(Self {
            tree,
            _charge: tree.table_context().memory.charge(TableBuilder::MEMORY + retention.memory()),
            waiting: retention.kept_deletes()?.into_iter().peekable(),
            retention,
            partitioner,
            last_key: Vec::new(),
            has_last_key: false,
            deletes: Vec::new(),
            carried: 0,
            delete_bytes: 0,
            builder: None,
            tables: Vec::new(),
            created: NewFiles::new(tree),
        })
    }

    /// Whether a version is to be [added](Self::add). It is called with each version, in order.
    #[inline]
    pub(super) fn keeps(&mut self, key: &[u8], stamp: Stamp) -> Result<bool> {
        let is_newest = key != self.last_key;
        if is_newest {
            key.clone_into(&mut self.last_key);
            self.has_last_key = false;
        }
        self.retention.keeps(key, is_newest, stamp)
    }

    #[inline]
    pub(super) fn add(&mut self, key: &[u8], stamp: Stamp, value: Value<&[u8]>) -> Result<()> {
        if !std::mem::replace(&mut self.has_last_key, true) {
            self.add_deletes_up_to(key)?;
            self.move_to(key)?;
        }
        self.builder()?.add(key, stamp, value)
    }

    /// Writes and syncs the rest.
    pub(super) fn finish(mut self) -> Result<Written<'a>> {
        let end = KeyRange::all().end;
        self.add_deletes_up_to(&end)?;
        self.move_to(&end)?;
        self.cut(&end)?;
        Ok(Written { tables: self.tables, created: self.created })
    }

    fn add_deletes_up_to(&mut self, key: &[u8]) -> Result<()> {
        while let Some(delete) = self.waiting.next_if(|delete| *delete.range.start <= *key) {
            let KeyRange { start, end } = &delete.range;
            self.move_to(start)?;
            if self.is_full_of_deletes() {
                self.cut(start)?;
            }
            self.delete_bytes += start.len() + end.len();
            self.deletes.push(delete);
        }
        Ok(())
    }

    /// Whether the open table has as many range deletes as it may. A cut copies the deletes that
    /// span it into the next table, so the table is not full until its new deletes outnumber the
    /// copied ones.
    fn is_full_of_deletes(&self) -> bool {
        let new = self.deletes.len() - self.carried;
        new > self.carried
            && new * DELETE_MEMORY + self.delete_bytes
                > self.tree.table_context().memory.limit() / POOL_PER_TABLE
    }

    /// Ends the open table if it should not hold `key`.
    fn move_to(&mut self, key: &[u8]) -> Result<()> {
        while let Some(forced_cut) = self.partitioner.forced_cut_up_to(key) {
            self.cut(&forced_cut)?;
        }
        let size = self.builder.as_ref().map_or(0, TableBuilder::weight) + self.delete_bytes as u64;
        if self.partitioner.cuts_before(key, size) { self.cut(key) } else { Ok(()) }
    }

    /// Ends the open table before `key`, and splits its range deletes there.
    fn cut(&mut self, key: &[u8]) -> Result<()> {
        let (mut before, after): (Vec<_>, _) =
            self.deletes.drain(..).partition(|delete| *delete.range.start < *key);
        self.deletes = after;
        for delete in before.iter_mut().filter(|delete| *delete.range.end > *key) {
            let end = std::mem::replace(&mut delete.range.end, key.to_vec());
            let range = KeyRange { start: key.to_vec(), end };
            self.deletes.push(RangeDelete { range, sequence: delete.sequence });
        }
        self.carried = self.deletes.len();
        self.delete_bytes = 0;
        if !before.is_empty() {
            self.builder()?;
        }
        self.tables.extend(self.builder.take().map(|builder| builder.finish(&before)).transpose()?);
        Ok(())
    }

    fn builder(&mut self) -> Result<&mut TableBuilder> {
        match &mut self.builder {
            Some(builder) => Ok(builder),
            none => Ok(none.insert(self.created.table()?)),
        }
    }
}

/// Finished tables, which are removed again unless they are kept.
pub(super) struct Written<'a> {
    tables: Vec<TableMeta>,
    created: NewFiles<'a>,
}

impl Written<'_> {
    pub(super) fn bytes(&self) -> u64 {
        self.tables.iter().map(|meta| meta.size).sum()
    }

    /// Returns the changes that put the tables into `level`.
    pub(super) fn keep_at(mut self, level: usize) -> Vec<Change> {
        self.created.keep();
        self.tables.into_iter().map(|meta| Change::PlaceTable(level, Arc::new(meta))).collect()
    }
}
