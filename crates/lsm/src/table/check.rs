//! Reading every byte of one table again, past all caches.

use std::sync::Arc;

use super::block::{BlockLocation, BlockReader};
use super::index::{Partition, Summary};
use super::{RunCursor, Table};
use crate::cursor::Cursor;
use crate::key::{KeyRange, Sequence};
use crate::pointer::Pointer;
use crate::{Error, ErrorKind, Result};

impl Table {
    /// Reads and authenticates the whole table, and fails at the first damage.
    pub(crate) fn verify(&self) -> Result<()> {
        self.verify_with(|_, _| Ok(()))
    }

    /// Like [`verify`](Self::verify), and visits each pointer with its sequence number.
    pub(crate) fn verify_with(
        &self,
        mut visit: impl FnMut(Sequence, Pointer) -> Result<()>,
    ) -> Result<()> {
        self.shared.directory.uncache(self.meta.name);
        // A second handle has nothing cached, and so reads what is in the file now.
        let twin = Self::new(Arc::clone(&self.meta), &self.shared);
        twin.check_end()?;
        let mut cursor = RunCursor::of_whole(&twin)?;
        let mut entries = 0;
        while let Some((_, stamp)) = cursor.head() {
            match cursor.pointer() {
                Some(pointer) => visit(stamp.sequence(), pointer)?,
                None => _ = cursor.value()?,
            }
            cursor.advance()?;
            entries += 1;
        }
        if entries != self.meta.entries {
            return Err(self.tampered(0, "entries are missing"));
        }
        Ok(())
    }

    /// The ranges of keys in which the table cannot be read, in order.
    pub(crate) fn unreadable_ranges(&self) -> Result<Vec<KeyRange>> {
        let all = &self.meta.range;
        let mut ranges = Vec::<KeyRange>::new();
        let mut note = |range: KeyRange, error: Error| {
            match ranges.last_mut() {
                _ if error.kind() != ErrorKind::Tampered => return Err(error),
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
            Ok(())
        };
        let summary = match Summary::load(self) {
            Ok(summary) => summary,
            Err(error) => return note(all.clone(), error).map(|()| ranges),
        };
        for number in 0..summary.index.fences.len() {
            let range = summary.index.fences.range_of(number, all);
            match Partition::load(self, &summary, number) {
                Err(error) => note(range, error)?,
                Ok(partition) => (0..partition.index.fences.len()).try_for_each(|block| {
                    let read = read_block(&BlockLocation {
                        table: self,
                        summary: &summary,
                        partition: &partition,
                        block,
                    });
                    read.or_else(|error| {
                        note(partition.index.fences.range_of(block, &range), error)
                    })
                })?,
            }
        }
        Ok(ranges)
    }
}

fn read_block(location: &BlockLocation<'_>) -> Result<()> {
    let mut block = BlockReader::default();
    block.open_keys(location)?;
    block
        .keys
        .within(&KeyRange::all())
        .try_for_each(|i| block.value(location.table, location.summary, i).map(drop))
}
