//! The tables that a flush or compaction writes. They are cut only between keys.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Retention;
use crate::Result;
use crate::engine::Engine;
use crate::key::{KeyRange, Stamp};
use crate::memory::Charge;
use crate::range_delete::RangeDelete;
use crate::storage::{FileKind, FileName};
use crate::table::{TableBuilder, TableMeta};
use crate::version::{Change, Run};

pub(super) struct Output<'a> {
    engine: &'a Engine,
    retention: Retention,
    table_size: u64,
    /// The next level down. A table that ends where one of its tables does is cheaper to merge.
    next_level: Option<Arc<Run>>,
    last_key: Vec<u8>,
    /// What is left of the range deletes, in the order of their starts.
    deletes: VecDeque<RangeDelete>,
    builder: Option<TableBuilder>,
    tables: Vec<TableMeta>,
    /// Removed again unless `finish` succeeds.
    created: Vec<FileName>,
    _charge: Charge,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        retention: Retention,
        table_size: u64,
        next_level: Option<Arc<Run>>,
    ) -> Self {
        Self {
            engine,
            deletes: retention.kept_deletes().collect(),
            retention,
            table_size,
            next_level,
            last_key: Vec::new(),
            builder: None,
            tables: Vec::new(),
            created: Vec::new(),
            _charge: engine.tables.memory.charge(TableBuilder::MEMORY),
        }
    }

    pub(super) fn add(&mut self, key: &[u8], stamp: Stamp, value: &[u8]) -> Result<()> {
        let is_newest = key != self.last_key;
        if is_newest {
            if self.should_cut_before(key) {
                let deletes = self.take_deletes_before(key);
                self.finish_table(&deletes)?;
            }
            key.clone_into(&mut self.last_key);
        }
        if self.retention.keeps(key, is_newest, stamp) {
            self.builder()?.add(key, stamp, value)?;
        }
        Ok(())
    }

    /// Returns the changes that put the tables into `level`, and adds their size to `written`.
    pub(super) fn finish(mut self, level: usize, written: &AtomicU64) -> Result<Vec<Change>> {
        let deletes = Vec::from(std::mem::take(&mut self.deletes));
        self.finish_table(&deletes)?;
        self.created.clear();
        written.fetch_add(self.tables.iter().map(|meta| meta.size).sum(), Relaxed);
        Ok(self.tables.drain(..).map(|meta| Change::PlaceTable(level, Arc::new(meta))).collect())
    }

    fn should_cut_before(&self, key: &[u8]) -> bool {
        let size = self.builder.as_ref().map_or(0, TableBuilder::size);
        let crosses_end =
            |run: &Arc<Run>| run.tables_before(key) > run.tables_before(&self.last_key);
        size >= self.table_size
            || (size > self.table_size / 2 && self.next_level.as_ref().is_some_and(crosses_end))
    }

    /// Splits the range deletes at `key`, so that neighbouring tables do not overlap.
    fn take_deletes_before(&mut self, key: &[u8]) -> Vec<RangeDelete> {
        let count = self.deletes.partition_point(|delete| *delete.range.start < *key);
        let mut taken: Vec<_> = self.deletes.drain(..count).collect();
        for delete in taken.iter_mut().filter(|delete| *delete.range.end > *key) {
            let end = std::mem::replace(&mut delete.range.end, key.to_vec());
            let range = KeyRange { start: key.to_vec(), end };
            self.deletes.push_front(RangeDelete { range, sequence: delete.sequence });
        }
        taken
    }

    fn builder(&mut self) -> Result<&mut TableBuilder> {
        match &mut self.builder {
            Some(builder) => Ok(builder),
            none => {
                let name = self.engine.new_name(FileKind::Table);
                let builder = TableBuilder::create(&self.engine.tables, name, self.engine.layout)?;
                self.created.push(name);
                Ok(none.insert(builder))
            }
        }
    }

    fn finish_table(&mut self, deletes: &[RangeDelete]) -> Result<()> {
        if !deletes.is_empty() {
            self.builder()?;
        }
        self.tables.extend(self.builder.take().map(|builder| builder.finish(deletes)).transpose()?);
        Ok(())
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        self.created.iter().for_each(|&name| self.engine.tables.directory.discard(name));
    }
}
