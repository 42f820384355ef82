//! The statistics of all the stores of one process, as if they were one.

use std::sync::Arc;

use lsm::{Db, Stats};

/// Adds the sizes and the work of a member's `shards` to those of its `first` store. They share its
/// budget and its cache, so those figures are the member's already.
pub(crate) fn total_stats(first: &Db, shards: &[Arc<Db>]) -> Stats {
    let mut total = first.stats();
    for stats in shards.iter().map(|shard| shard.stats()) {
        for (sum, level) in total.levels.iter_mut().zip(&stats.levels) {
            sum.tables += level.tables;
            sum.bytes += level.bytes;
            sum.entries += level.entries;
        }
        total.memtable_bytes += stats.memtable_bytes;
        total.memory_used += stats.memtable_bytes;
        total.log_bytes_written += stats.log_bytes_written;
        total.flush_bytes_written += stats.flush_bytes_written;
        total.compaction_bytes_written += stats.compaction_bytes_written;
        total.stall_micros += stats.stall_micros;
        total.out_of_space |= stats.out_of_space;
        total.reserve_bytes += stats.reserve_bytes;
        total.value_files += stats.value_files;
        total.value_bytes_live += stats.value_bytes_live;
        total.value_bytes_dead += stats.value_bytes_dead;
    }
    total
}
