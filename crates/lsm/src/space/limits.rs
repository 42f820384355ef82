//! How large tables and merges may be.
//!
//! A merge needs free disk space for all that it writes. So tables and merges are sized in
//! proportion to the store, up to what `table_size` allows, and a store needs only a tenth of its
//! size to spare.

use std::sync::Arc;

use crate::config::Config;
use crate::table::{Table, TableContext, TableMeta};
use crate::version::Version;

/// A loaded range delete takes this much memory beside its keys.
pub(crate) const DELETE_MEMORY: usize = 320;
/// However small the store, a merge may read this much.
const MIN_MERGE: u64 = 4 << 20;
/// The limit on a merge is computed from a table size of at least this. Smaller tables are mostly
/// overhead, and four of them would be too little for a merge.
const MIN_TABLE_SIZE: u64 = 2 << 10;
/// On remote storage there are fewer and larger files, by this factor.
const REMOTE_FACTOR: u64 = 8;
/// A merge may write this much more than it reads, for the headers, footers and summaries of its
/// new tables.
const CUTTING_OVERHEAD: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The size at which a new table is started.
    pub(crate) table: u64,
    /// The most that one merge reads, unless that is only a table and one below it.
    pub(crate) merge: u64,
    /// The most memory that the range deletes of one merge may take, unless that merge reads only a
    /// table and one below it.
    pub(crate) delete_memory: u64,
    /// A table below this size is hardly worth a file of its own, and is joined to its neighbours.
    pub(crate) tiny_table: u64,
    /// The most that a collection of several value files writes.
    pub(crate) value_table: u64,
    pub(crate) is_out_of_space: bool,
    pub(crate) is_remote: bool,
}

/// The bytes that a merge of some tables reads, and the memory that their range deletes take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) bytes: u64,
    delete_memory: u64,
}

impl Load {
    pub(crate) fn of<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> Self {
        Self::default().and(tables)
    }

    pub(crate) fn and<'a>(self, tables: impl IntoIterator<Item = &'a Arc<Table>>) -> Self {
        tables.into_iter().fold(self, |load, table| Self {
            bytes: load.bytes + table.weight(),
            delete_memory: load.delete_memory + delete_memory(&table.meta),
        })
    }
}

/// Estimates the memory of a table's range deletes, whose keys are taken to be as long as its
/// bounds.
fn delete_memory(table: &TableMeta) -> u64 {
    let keys = (table.range.start.len() + table.range.end.len()) as u64;
    table.range_deletes * DELETE_MEMORY as u64 + (table.range_deletes * keys).min(table.size)
}

impl Limits {
    /// The limits for a store whose tables take `bytes`.
    pub(super) fn new(config: &Config, bytes: u64, is_short_of_space: bool) -> Self {
        let factor = if config.is_remote { REMOTE_FACTOR } else { 1 };
        let share = (bytes / 11).max(factor * MIN_MERGE);
        let largest = 4 * config.table_size.max(MIN_TABLE_SIZE);
        Self {
            table: (share / 5 * 2).min(config.table_size),
            // Larger merges let a flush be cut into fewer tables.
            merge: (share * if is_short_of_space { 1 } else { 3 }).min(largest),
            delete_memory: config.pool_size as u64 / 3,
            tiny_table: factor * config.table_size.min(config.memtable_size as u64) / 128,
            value_table: value_table(config),
            is_out_of_space: false,
            is_remote: config.is_remote,
        }
    }

    /// Whether merges put values in the place of pointers. A store that is out of space leaves
    /// them, as their files would stay until the last pointer into each had gone.
    pub(crate) fn brings_values_back(&self, context: &TableContext) -> bool {
        !context.keeps_pointers && !self.is_out_of_space
    }

    pub(crate) fn allow(&self, load: Load) -> bool {
        load.bytes <= self.merge && load.delete_memory <= self.delete_memory
    }
}

/// A value table is at most about as large as a log, so that the same room will do for both.
fn value_table(config: &Config) -> u64 {
    config.table_size.min(config.memtable_size as u64).max(MIN_TABLE_SIZE)
}

/// The most that one merge or collection writes while the store is short of space. Only files that
/// were compressed, and are rewritten without compression, can come to more.
pub(super) fn merge_room(config: &Config, version: &Version) -> u64 {
    let limit = Limits::new(config, version.bytes, true).merge;
    let read = limit.max(version.largest_pair).min(version.file_bytes);
    let values = &version.values;
    let read = read.max(values.largest.max(value_table(config)).min(values.live_bytes));
    read + read / 32 + CUTTING_OVERHEAD.min(4 * read)
}
