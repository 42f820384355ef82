//! Reading every byte of one table again, past all caches.

use std::sync::Arc;

use super::block::{BlockLocation, BlockReader};
use super::index::{Partition, Summary};
use super::{Purpose, Run, RunCursor, Table, TableContext, TableMeta};
use crate::cursor::Cursor;
use crate::key::{Direction, KeyRange};
use crate::memory::{BlockCache, Pool, Region};
use crate::storage::{Directory, Trash};
use crate::{Error, ErrorKind, Result, Suite};

impl Table {
    /// Opens a table that belongs to no open store, such as one in a backup.
    pub(crate) fn alone(
        directory: Directory,
        suite: Suite,
        filter_seed: u64,
        meta: Arc<TableMeta>,
    ) -> Result<Arc<Self>> {
        let shared = TableContext {
            directory,
            suite,
            filter_seed,
            memory: Pool::new(4 << 20),
            open_files: Pool::new(1),
            cache: BlockCache::new(Region::private(0)?, 0),
            trash: Trash::unused(),
        };
        Ok(Self::new(meta, &Arc::new(shared)))
    }

    /// Reads and authenticates the whole table, and fails at the first damage.
    pub(crate) fn verify(&self) -> Result<()> {
        self.shared.directory.uncache(self.meta.name);
        // A second handle has nothing cached, and so reads what is in the file now.
        let twin = Self::new(Arc::clone(&self.meta), &self.shared);
        if twin.with_file(|file| file.is_longer_than(self.meta.size))? {
            return Err(self.tampered(self.meta.size, "bytes follow the end of the table"));
        }
        let run = Run::new(0, vec![twin])?;
        let all = Arc::new(KeyRange::all());
        let mut cursor = RunCursor::new(run, all, Direction::Forward, Purpose::FullRead)?;
        let mut entries = 0;
        while cursor.head().is_some() {
            cursor.value()?;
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
