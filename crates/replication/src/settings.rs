//! One member's sizes and times. Members may differ in them, and none decides what is committed.

use crate::rules::Rules;

const MIB: usize = 1 << 20;

/// A follower campaigns after it has heard from no leader for this many ticks, or up to twice as
/// many. A leader sends a heartbeat at every tick.
pub(crate) const ELECTION_TICKS: usize = 10;
/// A message that has had no answer is sent again after this many ticks.
pub(crate) const RESEND_TICKS: u64 = 3;
/// A peer that has been silent for this many ticks counts as absent.
pub(crate) const ABSENT_TICKS: u64 = 3 * ELECTION_TICKS as u64;

/// The sizes and times of one group on one member.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The only cluster that this member may be in, if one has admitted it.
    pub cluster: Option<u64>,
    /// The most operations in one command that this member's memory budget holds.
    pub most_operations: usize,
    /// A request fails after this many ticks.
    pub patience: u64,
    /// An entry, a message or one job of applying takes no more commands past this size.
    pub batch_bytes: usize,
    /// The limit on each of three queues: commands that wait for an entry, entries that wait for a
    /// quorum, and entries that wait for this member's disk.
    pub backlog_bytes: usize,
    /// This much of the applied log stays in memory, for followers that are a little behind.
    pub cache_bytes: usize,
    /// The size at which the log moves on to a new file. The store is synced as often.
    pub segment_bytes: usize,
    /// This much of the log stays on disk, so that a member which restarts needs no snapshot.
    pub retained_bytes: usize,
    /// Up to this much of the log stays on disk while a live follower needs it.
    pub pinned_bytes: usize,
    /// Only a test changes these.
    #[doc(hidden)]
    pub rules: Rules,
}

impl Settings {
    /// The settings of one among `count` groups, which together have these.
    pub(crate) fn shared_by(&self, count: usize) -> Self {
        let part = |bytes: usize, least: usize| (bytes / count.max(1)).max(least).min(bytes);
        Self {
            backlog_bytes: part(self.backlog_bytes, MIB),
            cache_bytes: part(self.cache_bytes, 0),
            retained_bytes: part(self.retained_bytes, 16 * MIB),
            ..self.clone()
        }
    }

    /// The settings for a store with this memory budget, in bytes.
    pub fn new(memory_budget: usize) -> Self {
        Self {
            cluster: None,
            most_operations: lsm::most_operations(memory_budget),
            patience: 5 * ELECTION_TICKS as u64,
            batch_bytes: MIB / 2,
            backlog_bytes: (memory_budget / 32).clamp(MIB, 32 * MIB),
            cache_bytes: memory_budget / 64,
            segment_bytes: 4 * MIB,
            retained_bytes: 128 * MIB,
            pinned_bytes: 2048 * MIB,
            rules: Rules::default(),
        }
    }
}
