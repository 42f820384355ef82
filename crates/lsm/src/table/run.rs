//! Tables that do not overlap, in key order.

use std::ops::Range;
use std::sync::Arc;

use super::{Fences, Table};
use crate::key::{KeyRange, compare};
use crate::{Error, Result};

pub(crate) struct Run {
    pub(crate) level: usize,
    pub(crate) tables: Vec<Arc<Table>>,
    ends: Fences,
    /// The total weight of the tables before each table, and last that of all of them.
    offsets: Vec<u64>,
}

impl Run {
    /// Fails if two of the tables overlap.
    pub(crate) fn new(level: usize, mut tables: Vec<Arc<Table>>) -> Result<Arc<Self>> {
        tables.sort_by(|a, b| a.meta.range.start.cmp(&b.meta.range.start));
        let disjoint = tables.is_sorted_by(|a, b| a.meta.range.end <= b.meta.range.start);
        let ends: Vec<_> = tables.iter().map(|table| &table.meta.range.end).collect();
        let ends = Fences::new(&ends).filter(|_| disjoint);
        let ends =
            ends.ok_or_else(|| Error::tampered("MANIFEST", 0, "tables of a level overlap"))?;
        let sums = tables.iter().scan(0, |sum, table| {
            *sum += table.weight();
            Some(*sum)
        });
        let offsets = std::iter::once(0).chain(sums).collect();
        Ok(Arc::new(Self { level, tables, ends, offsets }))
    }

    /// The one table that may hold `key`.
    #[inline]
    pub(crate) fn table_for(&self, key: &[u8]) -> Option<&Arc<Table>> {
        let table = self.tables.get(self.tables_before(key));
        table.filter(|table| compare(&table.meta.range.start, key).is_le())
    }

    /// How many tables end at or before `key`.
    #[inline]
    pub(crate) fn tables_before(&self, key: &[u8]) -> usize {
        self.ends.find(key)
    }

    pub(crate) fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        let end = self.tables.partition_point(|table| table.meta.range.start < range.end);
        self.tables_before(&range.start).min(end)..end
    }

    pub(crate) fn tables_in(&self, range: &KeyRange) -> &[Arc<Table>] {
        self.tables.get(self.overlapping(range)).unwrap_or_default()
    }

    /// The weight of the tables that overlap `range`.
    pub(crate) fn bytes_in(&self, range: &KeyRange) -> u64 {
        let Range { start, end } = self.overlapping(range);
        self.offsets.get(end).zip(self.offsets.get(start)).map_or(0, |(end, start)| end - start)
    }
}
