//! A replica's log as Raft reads it.
//!
//! Raft panics if it cannot read an entry that is yet to be applied, so all of those are in memory.
//! Older ones are only read for a follower that is behind. They are fetched from disk by a job, and
//! are checked there.

use std::cell::RefCell;
use std::collections::VecDeque;

use raft::eraftpb::{Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::state::{Lineage, Point, point_of, size_of_entry};

pub(super) struct Entries {
    initial: RaftState,
    /// The log has the entries after `base`, up to `last`.
    base: u64,
    last: u64,
    lineage: Lineage,
    /// The newest entries. Each comes with the size of all that were ever appended before it.
    recent: VecDeque<(Entry, usize)>,
    /// Some older entries that have been read back.
    fetched: Vec<Entry>,
    /// The first entry that each waiting follower needs.
    wanted: RefCell<Vec<(u64, GetEntriesContext)>>,
}

impl Entries {
    /// A log of the entries after `base` up to `last`, of which none is in memory.
    pub fn new(initial: RaftState, lineage: Lineage, base: u64, last: u64) -> Self {
        let (recent, fetched, wanted) = Default::default();
        Self { initial, base, last, lineage, recent, fetched, wanted }
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn at(&self, index: u64) -> Point {
        self.lineage.at(index).unwrap_or_default()
    }

    /// Adds `entries`, in place of any from the first one's index on.
    pub fn append(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            let previous = entry.index - 1;
            self.recent.truncate(self.offset(entry.index));
            self.lineage.cut_after(previous);
            self.lineage.push(point_of(&entry, self.at(previous)));
            self.last = entry.index;
            self.recent.push_back((entry, self.size_before(self.recent.len())));
        }
    }

    /// Empties the log, which from now on begins after a snapshot's last entry.
    pub fn restart_at(&mut self, point: Point) {
        let initial = std::mem::take(&mut self.initial);
        *self = Self::new(initial, Lineage::starting_at(point), point.index, point.index);
    }

    /// Forgets the entries up to `index`, which the disk no longer has.
    pub fn trim(&mut self, index: u64) {
        self.base = self.base.max(index);
        self.lineage.forget_before(self.base);
        self.evict(self.base, 0);
    }

    /// Drops entries up to `index` from memory, until at most `bytes` of those are left.
    pub fn evict(&mut self, index: u64, bytes: usize) {
        while self.size_between(0, index) > bytes {
            self.recent.pop_front();
        }
    }

    /// The size of the entries in memory that come `after` one index, up to the `last`.
    pub fn size_between(&self, after: u64, last: u64) -> usize {
        let before = |index: u64| self.size_before(self.offset(index.saturating_add(1)));
        before(last).saturating_sub(before(after))
    }

    /// The entries in memory from `first` to `last`. It stops short of `bytes`, but takes one.
    pub fn recent(&self, first: u64, last: u64, bytes: u64) -> Vec<Entry> {
        limited(self.recent.range(self.offset(first)..).map(|(entry, _)| entry), last, bytes)
    }

    /// The first entry that Raft is waiting for, if any.
    pub fn wanted(&self) -> Option<u64> {
        self.wanted.borrow().first().map(|(index, _)| *index)
    }

    /// Keeps `entries` in place of the last that were fetched, and returns what Raft is to retry.
    pub fn set_fetched(&mut self, entries: Vec<Entry>) -> Vec<GetEntriesContext> {
        self.fetched = entries;
        self.wanted.take().into_iter().map(|(_, context)| context).collect()
    }

    pub fn drop_fetched(&mut self) {
        self.fetched = Vec::new();
    }

    /// How many of the entries in memory come before `index`.
    fn offset(&self, index: u64) -> usize {
        let first = self.last + 1 - self.recent.len() as u64;
        index.saturating_sub(first).min(self.recent.len() as u64) as usize
    }

    fn size_before(&self, offset: usize) -> usize {
        match (self.recent.get(offset), self.recent.back()) {
            (Some((_, before)), _) => *before,
            (None, last) => last.map_or(0, |(entry, before)| before + size_of_entry(entry)),
        }
    }
}

fn limited<'a>(entries: impl Iterator<Item = &'a Entry>, last: u64, bytes: u64) -> Vec<Entry> {
    let mut size = 0;
    let fits = |entry: &&Entry| {
        let is_first = size == 0;
        size += size_of_entry(entry) as u64;
        entry.index <= last && (is_first || size <= bytes)
    };
    entries.take_while(fits).cloned().collect()
}

impl Storage for Entries {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let bytes = max_size.into().unwrap_or(u64::MAX);
        if low <= self.base {
            return Err(StorageError::Compacted.into());
        }
        if self.recent.front().is_some_and(|(first, _)| first.index <= low) {
            return Ok(self.recent(low, high - 1, bytes));
        }
        if let Ok(at) = self.fetched.binary_search_by_key(&low, |entry| entry.index) {
            return Ok(limited(self.fetched.iter().skip(at), high - 1, bytes));
        }
        // A follower that is left out here is tried again when it answers the next heartbeat.
        let mut wanted = self.wanted.borrow_mut();
        if context.can_async() && wanted.iter().all(|(index, _)| *index != low) {
            wanted.push((low, context));
        }
        Err(StorageError::LogTemporarilyUnavailable.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.base => Err(StorageError::Compacted.into()),
            _ if index > self.last => Err(StorageError::Unavailable.into()),
            _ => Ok(self.at(index).term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last)
    }

    /// Raft's message is never sent. It only starts a transfer, of a snapshot that is no older.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.base;
        snapshot.mut_metadata().term = self.at(self.base).term;
        Ok(snapshot)
    }
}
