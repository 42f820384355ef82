//! What readers, writers and flushes tell compaction about the workload.
//!
//! A hint only changes when and where compaction works, so losing one is harmless.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::key::{KeyRange, Sequence};
use crate::memory::Counter;
use crate::signal::Signal;
use crate::version::Version;

/// Compaction checks whether an early merge would help readers each time they have made this many
/// reads.
pub(crate) const READS_PER_CHECK: u64 = 1 << 15;
/// Compaction rewrites about this many bytes while a scan passes one dead entry.
pub(crate) const BYTES_PER_DEAD_ENTRY: u64 = 100;
/// With fewer reads than this between two flushes, a burst of writes counts as unread.
const FEW_READS: u64 = 1 << 10;
/// Only this many separate ranges with dead entries are remembered.
const MAX_DEAD_RANGES: usize = 8;

/// How the store is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    Quiet,
    /// Flushes follow each other closely.
    Burst,
    /// Flushes follow each other closely, and hardly anyone reads meanwhile.
    UnreadBurst,
}

pub(crate) struct CompactionHints {
    /// Each flush sets this, and it is cleared once little has been written for a while.
    in_write_burst: AtomicBool,
    /// Whether there were many reads between the last two flushes.
    was_read: AtomicBool,
    /// The reads that have had several runs to search since the last flush.
    multi_run_reads: Counter,
    /// The ranges with the most dead entries come first.
    dead_ranges: Mutex<Vec<DeadRange>>,
    /// The changes up to this sequence number are wanted in tables.
    flush_up_to: AtomicU64,
    /// How many more bytes of values flushes have brought than collection has freed, since there
    /// was last little garbage.
    collection_debt: AtomicU64,
    signal: Arc<Signal>,
}

/// A range of keys in which scans have passed over deleted entries.
pub(crate) struct DeadRange {
    pub(crate) range: KeyRange,
    /// The entries were dead by this sequence number.
    pub(crate) up_to: Sequence,
    pub(crate) dead_entries: u64,
}

impl CompactionHints {
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        Self {
            in_write_burst: AtomicBool::new(false),
            was_read: AtomicBool::new(false),
            multi_run_reads: Counter::default(),
            dead_ranges: Mutex::default(),
            flush_up_to: AtomicU64::new(0),
            collection_debt: AtomicU64::new(0),
            signal,
        }
    }

    pub(crate) fn note_flush(&self) {
        self.in_write_burst.store(true, Relaxed);
        self.was_read.store(self.multi_run_reads() >= FEW_READS, Relaxed);
        self.multi_run_reads.reset();
    }

    pub(crate) fn in_write_burst(&self) -> bool {
        self.in_write_burst.load(Relaxed)
    }

    pub(crate) fn pace(&self) -> Pace {
        let is_read = self.was_read.load(Relaxed) || self.multi_run_reads() >= FEW_READS;
        match (self.in_write_burst(), is_read) {
            (false, _) => Pace::Quiet,
            (true, true) => Pace::Burst,
            (true, false) => Pace::UnreadBurst,
        }
    }

    pub(crate) fn end_write_burst(&self) {
        self.in_write_burst.store(false, Relaxed);
    }

    /// Counts reads that have several runs to search, and now and then wakes compaction.
    #[inline]
    pub(crate) fn note_reads(&self, version: &Version, count: u64) {
        if version.runs.len() > 1 {
            let before = self.multi_run_reads.add(count);
            if before / READS_PER_CHECK != (before + count) / READS_PER_CHECK {
                self.signal.notify();
            }
        }
    }

    pub(crate) fn multi_run_reads(&self) -> u64 {
        self.multi_run_reads.get()
    }

    /// Remembers `new`, joined with the known ranges that it overlaps.
    pub(crate) fn note_dead_range(&self, mut new: DeadRange) {
        let mut known = self.dead_ranges.lock();
        for old in known.extract_if(.., |old| old.range.overlaps(&new.range)).collect::<Vec<_>>() {
            new.range = KeyRange::hull([&old.range, &new.range].into_iter()).unwrap_or_default();
            new.up_to = new.up_to.max(old.up_to);
            new.dead_entries = new.dead_entries.saturating_add(old.dead_entries);
        }
        known.push(new);
        known.sort_by_key(|it| std::cmp::Reverse(it.dead_entries));
        known.truncate(MAX_DEAD_RANGES);
        self.signal.notify();
    }

    /// Notes that `bytes` in `range` were deleted by `up_to`. They count as so many dead entries
    /// that a sweep is due once a quarter of the range is dead.
    pub(crate) fn note_dead_bytes(&self, range: KeyRange, up_to: Sequence, bytes: u64) {
        if !range.is_empty() {
            let dead_entries = bytes / (BYTES_PER_DEAD_ENTRY / 4);
            self.note_dead_range(DeadRange { range, up_to, dead_entries });
        }
    }

    /// Removes and returns the first range that `is_due`.
    pub(crate) fn take_dead_range(&self, is_due: impl Fn(&DeadRange) -> bool) -> Option<DeadRange> {
        let mut known = self.dead_ranges.lock();
        let due = known.iter().position(is_due)?;
        Some(known.remove(due))
    }

    /// Notes that a flush has added `bytes` of values while garbage is due for collection.
    pub(crate) fn add_collection_debt(&self, bytes: u64) {
        self.collection_debt.fetch_add(bytes, Relaxed);
    }

    /// Notes that `bytes` of value files have been freed.
    pub(crate) fn pay_collection_debt(&self, bytes: u64) {
        let pay = |debt: u64| Some(debt.saturating_sub(bytes));
        let _ = self.collection_debt.fetch_update(Relaxed, Relaxed, pay);
    }

    #[inline]
    pub(crate) fn collection_debt(&self) -> u64 {
        self.collection_debt.load(Relaxed)
    }

    /// Asks for a flush of the changes up to `sequence`, as a delete frees nothing before that.
    pub(crate) fn request_flush(&self, sequence: Sequence) {
        self.flush_up_to.fetch_max(sequence, SeqCst);
        self.signal.notify();
    }

    /// The last sequence number for which a flush has been requested.
    pub(crate) fn requested_flush(&self) -> Sequence {
        self.flush_up_to.load(SeqCst)
    }
}
