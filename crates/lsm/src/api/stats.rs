//! What a store reports about itself. None of it is a user's data.

use crate::engine::Engine;
use crate::version::LEVELS;
use crate::{Compression, Suite};

/// A store's sizes, and its counters since it was opened.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stats {
    /// The store's random id, in hexadecimal.
    pub store_id: String,
    /// The suite that it was created with.
    pub suite: Suite,
    /// The compression of new tables.
    pub compression: Compression,
    /// The size from which new values are kept apart, if any are.
    pub separate_values: Option<u64>,
    /// The number of its latest open for writing.
    pub epoch: u64,
    /// The sequence number of the last change.
    pub sequence: u64,
    /// The sequence number of the last change that is known to be synced.
    pub synced_sequence: u64,
    /// The sequence number of the last change that is stable. Without witnesses, 0.
    pub stable_sequence: u64,
    /// The sequence number to which the last restore, accepted loss or salvage jumped, or 0.
    pub restored_at: u64,
    /// How many witnesses it runs rounds with. A read-only store runs none.
    pub witnesses: u64,
    /// How many witnesses failed or refused the last heartbeat that was sent to them.
    pub witnesses_failing: u64,
    /// How many witness rounds have succeeded.
    pub witness_rounds: u64,
    /// The tables of each level, from level 0 down.
    pub levels: Vec<LevelStats>,
    /// How many files hold values that are kept apart.
    pub value_files: u64,
    /// The bytes of those files that tables point to. An overwritten or deleted value counts until
    /// compaction has dropped its pointer.
    pub value_bytes_live: u64,
    /// The rest of those files, which garbage collection frees.
    pub value_bytes_dead: u64,
    /// Trusted memory in MemTables.
    pub memtable_bytes: u64,
    /// The budget of trusted memory.
    pub memory_budget: u64,
    /// How much of the budget is in use.
    pub memory_used: u64,
    /// Bytes written to write-ahead logs.
    pub log_bytes_written: u64,
    /// Bytes written by flushes.
    pub flush_bytes_written: u64,
    /// Bytes written by compactions and by garbage collection.
    pub compaction_bytes_written: u64,
    /// Time for which back-pressure and changes of MemTable held writers up.
    pub stall_micros: u64,
    /// Blocks that point reads found in the cache.
    pub cache_hits: u64,
    /// Blocks that point reads fetched from a file.
    pub cache_misses: u64,
    /// Bytes that the open dropped from the torn tails of logs.
    pub torn_bytes_dropped: u64,
    /// Whether new data is refused for lack of space.
    pub out_of_space: bool,
    /// The disk space that the store holds back for when the disk is full. It is 0 for a read-only
    /// store.
    pub reserve_bytes: u64,
}

/// The tables of one level.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LevelStats {
    /// How many there are.
    pub tables: u64,
    /// The size of their files.
    pub bytes: u64,
    /// Their entries, with old versions and tombstones.
    pub entries: u64,
}

impl Stats {
    pub(super) fn of(engine: &Engine) -> Self {
        let tree = engine.tree();
        let tables = tree.table_context();
        let config = engine.config();
        let freshness = engine.freshness();
        let publisher = engine.publisher();
        let view = tree.view();
        let level = |level| {
            let tables = view.version.tables_at(level);
            let entries = tables.clone().map(|table| table.meta.entries).sum();
            let bytes = tables.clone().map(|table| table.meta.size).sum();
            LevelStats { tables: tables.count() as u64, bytes, entries }
        };
        let memtable_bytes = view.memtables().map(|memtable| memtable.size() as u64).sum();
        let cache_bytes = tables.cache.used().min(config.cache_size as u64);
        let claim = publisher.claim().ok();
        let quorum = claim.as_ref().map(|claim| &claim.quorum);
        Self {
            store_id: hex::encode(freshness.store),
            suite: tables.suite,
            compression: tree.layout().compression,
            separate_values: tree.separation().min_bytes().map(|bytes| bytes as u64),
            epoch: freshness.lineage.current.number,
            restored_at: freshness.lineage.restored_at(),
            stable_sequence: publisher.stable().unwrap_or(0),
            witnesses: quorum.map_or(0, |quorum| quorum.set.addresses().len() as u64),
            witnesses_failing: quorum.map_or(0, |quorum| quorum.in_trouble() as u64),
            witness_rounds: publisher.rounds_succeeded(),
            synced_sequence: engine.syncer().synced(),
            sequence: tree.visible(),
            levels: (0..LEVELS).map(level).collect(),
            value_files: view.version.values.files.len() as u64,
            value_bytes_live: view.version.values.live_bytes,
            value_bytes_dead: view.version.values.dead_bytes,
            memtable_bytes,
            memory_budget: config.memory_budget as u64,
            memory_used: memtable_bytes + cache_bytes + tables.memory.used() as u64,
            log_bytes_written: engine.log().bytes_written(),
            flush_bytes_written: engine.flusher().bytes_written(),
            compaction_bytes_written: engine.compactor().bytes_written(),
            stall_micros: engine.writer().stall_micros(),
            cache_hits: tables.cache.hits.get(),
            cache_misses: tables.cache.misses.get(),
            torn_bytes_dropped: engine.torn_bytes(),
            out_of_space: engine.health().is_out_of_space(),
            reserve_bytes: engine.space().reserve_bytes(),
        }
    }
}
