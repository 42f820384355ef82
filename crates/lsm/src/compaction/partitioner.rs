//! Where one new table ends and the next begins.
//!
//! A table should overlap few tables below it, and hold keys that will be changed or dropped
//! together. This is the job of RocksDB's `SstPartitioner`.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::key::{KeyRange, KeyspaceId, compare};
use crate::space::Limits;
use crate::table::Run;

/// One flush or merge may make at most this many extra small tables, to set distant keys apart from
/// the rest.
const MAX_SPARE_CUTS: u64 = 8;
/// The approximate size of a table without its entries.
const MIN_TABLE: u64 = 256;

pub(super) struct Partitioner {
    limits: Limits,
    /// The keys, in ascending order, that no table may span.
    forced_cuts: VecDeque<Vec<u8>>,
    /// The keys, in ascending order, at which a table ends unless it would be tiny.
    preferred_cuts: VecDeque<Vec<u8>>,
    below: Vec<Arc<Run>>,
    /// A key before this one cannot have leapt over tables below, so it needs no closer look.
    horizon: Vec<u8>,
    spare_cuts: u64,
    /// Whether the open table follows one that was cut for its size. It then ends at the next
    /// preferred cut, however small it is.
    is_remainder: bool,
    last_key: Vec<u8>,
}

impl Partitioner {
    /// Makes a partitioner for about `bytes` of output, at most.
    pub(super) fn new(
        limits: Limits,
        bytes: u64,
        below: Vec<Arc<Run>>,
        forced_cuts: Vec<Vec<u8>>,
        preferred_cuts: Vec<Vec<u8>>,
    ) -> Self {
        let limits = Limits { tiny_table: limits.tiny_table.max(MIN_TABLE), ..limits };
        Self {
            limits,
            forced_cuts: forced_cuts.into(),
            preferred_cuts: preferred_cuts.into(),
            below,
            horizon: Vec::new(),
            spare_cuts: (bytes / (4 * limits.tiny_table)).min(MAX_SPARE_CUTS),
            is_remainder: false,
            last_key: Vec::new(),
        }
    }

    /// Takes the next forced cut, if it is at or before `key`.
    pub(super) fn forced_cut_up_to(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.forced_cuts.front().filter(|forced_cut| compare(forced_cut, key).is_le())?;
        self.forced_cuts.pop_front()
    }

    /// Whether the open table should end before `key`. It must be called with each key in order,
    /// and with the `size` of the open table, which may be 0.
    pub(super) fn cuts_before(&mut self, key: &[u8], size: u64) -> bool {
        if key == self.last_key {
            return false;
        }
        let passes_preferred_cut = self.passes_preferred_cut(key);
        let leaps = self.leaps_to(key);
        let Limits { table, tiny_table, .. } = self.limits;
        let passes_end = |run: &Arc<Run>| {
            run.level > 0 && run.tables_before(key) > run.tables_before(&self.last_key)
        };
        let cuts = size >= table
            || (passes_preferred_cut && (size >= tiny_table || self.is_remainder))
            || (leaps && size >= tiny_table.max(table / 16))
            || (size > table / 2 && self.below.first().is_some_and(passes_end));
        self.is_remainder = !passes_preferred_cut && (self.is_remainder || size >= table);
        key.clone_into(&mut self.last_key);
        if !cuts && leaps && size > 0 && self.spare_cuts > 0 {
            self.spare_cuts -= 1;
            return true;
        }
        cuts
    }

    fn passes_preferred_cut(&mut self, key: &[u8]) -> bool {
        let count = self.preferred_cuts.len();
        while self.preferred_cuts.front().is_some_and(|cut| compare(cut, key).is_le()) {
            self.preferred_cuts.pop_front();
        }
        self.preferred_cuts.len() < count
    }

    /// Whether `key` is in another keyspace than the last key, or whole tables below lie between
    /// the two.
    fn leaps_to(&mut self, key: &[u8]) -> bool {
        let keyspace = <[u8]>::first_chunk::<{ KeyspaceId::LEN }>;
        let mut leaps = keyspace(key) != keyspace(&self.last_key);
        if compare(key, &self.horizon).is_ge() {
            leaps |= *key >= *self.horizon_of(&self.last_key);
            self.horizon = self.horizon_of(key);
        }
        leaps
    }

    /// The first key that counts as a leap from `key`: the end of the next table that lies wholly
    /// after it, in any run below. In a long run it takes several tables, or every key of a sparse
    /// flush would be a leap.
    fn horizon_of(&self, key: &[u8]) -> Vec<u8> {
        let ends = self.below.iter().filter_map(|run| {
            let next = run.tables.partition_point(|table| *table.meta.range.start <= *key);
            Some(&run.tables.get(next + run.tables.len() / 64)?.meta.range.end)
        });
        ends.min().cloned().unwrap_or_else(|| KeyRange::all().end)
    }
}

/// Gathers ascending `parts`, each given by its end and its size, into groups of at most `limit`
/// bytes. A larger part is a group by itself. Returns the end of each group but the last.
pub(super) fn preferred_cuts<'a>(
    parts: impl Iterator<Item = (&'a [u8], u64)>,
    limit: u64,
) -> Vec<Vec<u8>> {
    let mut preferred_cuts = Vec::new();
    let mut last_end = None;
    let mut bytes = 0;
    for (end, size) in parts {
        bytes += size;
        if let Some(last_end) = last_end.replace(end).filter(|_| bytes > limit) {
            preferred_cuts.push(last_end.to_vec());
            bytes = size;
        }
    }
    preferred_cuts
}
