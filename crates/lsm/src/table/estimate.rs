//! What compaction asks of a table before it decides to rewrite anything.

use std::sync::{Arc, OnceLock};

use super::index::Partition;
use super::{Purpose, Run, RunCursor, Table};
use crate::Result;
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange};

impl Table {
    /// The weight of the older pointers that this table hides, once that has been estimated.
    pub(crate) fn hidden_weight(&self) -> &OnceLock<u64> {
        &self.hidden_weight
    }

    /// Whether few of its keys have older versions. Only the first call has to `estimate` it.
    pub(crate) fn has_new_keys(&self, estimate: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let known = &self.has_new_keys;
        known.get().copied().map_or_else(|| estimate().inspect(|&it| _ = known.set(it)), Ok)
    }

    /// A key before which about this `share` of the table's blocks lie.
    pub(crate) fn key_near(&self, share: f64) -> Result<Vec<u8>> {
        self.with_summary(|summary| {
            let partitions = &summary.index.fences;
            let place = share * partitions.len() as f64;
            let number = place as usize;
            if number >= partitions.len() {
                return Ok(self.meta.range.start.clone());
            }
            let range = partitions.range_of(number, &self.meta.range);
            let load = || Partition::load(self, summary, number);
            summary.partitions.with(number, &self.shared.memory, load, |partition| {
                let blocks = &partition.index.fences;
                Ok(blocks.range_of((place.fract() * blocks.len() as f64) as usize, &range).start)
            })
        })
    }

    /// Whether one of the table's keys or range deletes lies in `range`.
    pub(crate) fn touches(self: &Arc<Self>, range: &KeyRange) -> Result<bool> {
        Ok(range.overlaps(&self.meta.range)
            && (range.contains(&self.meta.range.start)
                || self.with_range_deletes(|deletes| deletes.overlap(range))?
                || self.first_key_from(&range.start)?.is_some_and(|key| key < range.end)))
    }

    /// The table's least key that is not below `start`.
    pub(crate) fn first_key_from(self: &Arc<Self>, start: &[u8]) -> Result<Option<Vec<u8>>> {
        let run = Run::new(0, vec![Arc::clone(self)])?;
        let rest = KeyRange::new(start, &self.meta.range.end);
        let cursor = RunCursor::new(run, Arc::new(rest), Direction::Forward, Purpose::Scan)?;
        Ok(cursor.head().map(|(key, _)| key.to_vec()))
    }

    /// How much of the table's weight falls to the keys of `range`, going by where they are in the
    /// file, to within a block.
    pub(crate) fn bytes_in(&self, range: &KeyRange) -> Result<u64> {
        let bytes = self.offset_of(&range.end)?.saturating_sub(self.offset_of(&range.start)?);
        Ok((u128::from(self.weight()) * u128::from(bytes) / u128::from(self.meta.size.max(1)))
            as u64)
    }

    fn offset_of(&self, key: &[u8]) -> Result<u64> {
        if *key <= *self.meta.range.start {
            return Ok(0);
        }
        if *key >= *self.meta.range.end {
            return Ok(self.meta.size);
        }
        self.with_summary(|summary| {
            let number = summary.index.fences.find(key);
            if number == summary.index.fences.len() {
                return Ok(self.meta.size);
            }
            let load = || Partition::load(self, summary, number);
            summary.partitions.with(number, &self.shared.memory, load, |partition| {
                let block = partition.index.span(partition.index.fences.find(key));
                Ok(block.map_or(self.meta.size, |block| block.start))
            })
        })
    }
}
