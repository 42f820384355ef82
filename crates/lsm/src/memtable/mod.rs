//! The newest writes, in memory: keys in a B-tree, values in an arena.
//!
//! One thread writes at a time, and readers ignore what is above their sequence. The B-tree's lock
//! is held for one insertion or one short search, and never for a copy of a value or for I/O.

mod arena;
mod cursor;
mod deletes;
mod footprint;
mod key;
mod spare;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::RwLock;

use self::arena::Arena;
pub(crate) use self::arena::Place;
pub(crate) use self::cursor::MemCursor;
use self::deletes::Deletes;
pub(crate) use self::footprint::{Footprint, NODE_SIZE};
use self::key::MemKey;
pub(crate) use self::spare::SpareArena;
use crate::Result;
use crate::batch::Operation;
use crate::key::{KeyRange, Sequence, Stamp};
use crate::lookup::{Found, Lookup};
use crate::memory::HostMemory;
use crate::pointer::{Pointer, Value};
use crate::range_delete::{RangeDelete, RangeDeletes};
use crate::values::ValueLogMeta;

/// Range deletes slow reads and free nothing until they are flushed, so this many fill a MemTable.
const MAX_RANGE_DELETES: usize = 1024;

type Entries = BTreeMap<MemKey, Place>;

pub(crate) struct MemTable {
    entries: RwLock<Entries>,
    arena: Arena,
    /// A Bloom filter with all bits of a key in one word. It answers most lookups of absent keys.
    filter: Box<[AtomicU64]>,
    range_deletes: ArcSwap<Deletes>,
    has_range_deletes: AtomicBool,
    index_size: AtomicUsize,
    data_size: AtomicUsize,
    /// The most trusted memory that this may use.
    capacity: usize,
    last_sequence: AtomicU64,
    log: OnceLock<Arc<ValueLogMeta>>,
}

impl MemTable {
    /// Makes a MemTable of `capacity` bytes, or more if the writes of `first` need it.
    pub(crate) fn new(
        capacity: usize,
        first: Footprint,
        host: Option<&Arc<HostMemory>>,
        spare: &Arc<SpareArena>,
    ) -> Result<Self> {
        let filter: Box<[_]> = (0..=capacity / 1024).map(|_| AtomicU64::new(0)).collect();
        let index_size = size_of_val(&*filter);
        let resident = capacity.saturating_sub(index_size + first.index);
        let arena = Arena::new(capacity, first, host, spare.take(resident))?;
        Ok(Self {
            entries: RwLock::default(),
            capacity: capacity.max(index_size + first.index + arena.trusted_size_with(first)),
            arena,
            filter,
            range_deletes: ArcSwap::default(),
            has_range_deletes: AtomicBool::new(false),
            index_size: AtomicUsize::new(index_size),
            data_size: AtomicUsize::new(0),
            last_sequence: AtomicU64::new(0),
            log: OnceLock::new(),
        })
    }

    pub(crate) fn has_room(&self, more: Footprint) -> bool {
        let index = self.index_size.load(Relaxed) + more.index;
        index + self.arena.trusted_size_with(more).max(self.arena.resident()) <= self.capacity
            && self.arena.has_room(more)
            && !(self.has_range_deletes() && self.range_deletes.load().len() >= MAX_RANGE_DELETES)
    }

    /// Trusted memory in use.
    pub(crate) fn size(&self) -> usize {
        self.index_size.load(Relaxed) + self.arena.trusted_size_with(Footprint::default())
    }

    /// The footprint of all that this holds, wherever its values are.
    #[inline]
    pub(crate) fn data_size(&self) -> u64 {
        self.data_size.load(Relaxed) as u64
    }

    /// The newest change that this holds.
    pub(crate) fn last_sequence(&self) -> Option<Sequence> {
        Some(self.last_sequence.load(Relaxed)).filter(|&sequence| sequence > 0)
    }

    /// Notes the log that holds just these writes, and has been synced to its end.
    pub(crate) fn set_log(&self, log: ValueLogMeta) {
        self.log.get_or_init(|| Arc::new(log));
    }

    /// The log that may stay for this MemTable's values, if there is one.
    pub(crate) fn log(&self) -> Option<&Arc<ValueLogMeta>> {
        self.log.get()
    }

    /// Adds `operations`, numbered from `first`. The caller has checked that there is room.
    /// `logged` is asked, for each put in turn, where its value is attached to the log.
    pub(crate) fn apply<'a>(
        &self,
        first: Sequence,
        operations: impl Iterator<Item = Operation<'a>>,
        hash: impl Fn(&[u8]) -> u64,
        mut logged: impl FnMut(&[u8], &[u8]) -> Option<Pointer>,
    ) -> Result<()> {
        let mut deletes = Vec::new();
        for (operation, sequence) in operations.zip(first..) {
            match operation {
                Operation::Put { key, value } => {
                    let place = self.arena.store(value, logged(key, value))?;
                    self.insert(key, hash(key), Stamp::value(sequence), place);
                }
                Operation::Delete { key } => {
                    self.insert(key, hash(key), Stamp::tombstone(sequence), Place::default());
                }
                Operation::DeleteRange { start, end } if start < end => {
                    deletes
                        .push(Arc::new(RangeDelete { range: KeyRange::new(start, end), sequence }));
                }
                Operation::DeleteRange { .. } => {}
            }
            let footprint = Footprint::of([operation].into_iter());
            self.index_size.fetch_add(footprint.index, Relaxed);
            self.data_size.store(self.data_size.load(Relaxed) + footprint.size(), Relaxed);
            self.last_sequence.store(sequence, Relaxed);
        }
        if !deletes.is_empty() {
            let all = self.range_deletes.load().with(deletes);
            self.range_deletes.store(Arc::new(all));
            self.has_range_deletes.store(true, Relaxed);
        }
        Ok(())
    }

    fn insert(&self, key: &[u8], hash: u64, stamp: Stamp, place: Place) {
        if let Some((word, bits)) = self.filter_bits(hash) {
            word.store(word.load(Relaxed) | bits, Relaxed);
        }
        let key = MemKey::new(key, stamp);
        self.entries.write().insert(key, place);
    }

    #[inline]
    fn filter_bits(&self, hash: u64) -> Option<(&AtomicU64, u64)> {
        let word = self.filter.get((((hash >> 32) * self.filter.len() as u64) >> 32) as usize)?;
        Some((word, (0..4).fold(0, |bits, i| bits | 1 << (hash >> (6 * i) & 63))))
    }

    /// The newest version of the key that the lookup may see.
    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup<'_>) -> Result<Option<Found>> {
        let Some((stamp, place)) = self.find(lookup) else { return Ok(None) };
        let mut value = Vec::new();
        if stamp.is_value() {
            self.arena.load(place, &mut value)?;
        }
        Ok(Some(Found { stamp, value: Value::Inline(value) }))
    }

    /// The sequence number of the newest version that the lookup may see, or 0.
    pub(crate) fn newest(&self, lookup: &Lookup<'_>) -> Sequence {
        self.find(lookup).map_or(0, |(stamp, _)| stamp.sequence())
    }

    #[inline]
    fn find(&self, lookup: &Lookup<'_>) -> Option<(Stamp, Place)> {
        // The filter is large, so an empty MemTable would cost each read a cache miss.
        self.last_sequence()?;
        match self.filter_bits(lookup.hash) {
            Some((word, bits)) if word.load(Relaxed) & bits != bits => None,
            _ => self.search(lookup),
        }
    }

    fn search(&self, lookup: &Lookup<'_>) -> Option<(Stamp, Place)> {
        let target = MemKey::new(lookup.key, Stamp::newest_at(lookup.at));
        let entries = self.entries.read();
        let (key, place) = entries.range(target..).next()?;
        (key.bytes() == lookup.key).then_some((key.stamp, *place))
    }

    #[inline]
    fn has_range_deletes(&self) -> bool {
        self.has_range_deletes.load(Relaxed)
    }

    /// Builds one set of all the MemTable's range deletes.
    pub(crate) fn range_deletes(&self) -> RangeDeletes {
        RangeDeletes::new(self.range_deletes.load().since(0).cloned())
    }

    /// Whether a range that was deleted after `sequence` is `wanted`.
    pub(crate) fn has_deleted(
        &self,
        sequence: Sequence,
        wanted: impl Fn(&KeyRange) -> bool,
    ) -> bool {
        self.has_range_deletes()
            && self.range_deletes.load().since(sequence).any(|delete| wanted(&delete.range))
    }

    /// The newest range delete of `key` that a reader at `at` sees, or 0.
    #[inline]
    pub(crate) fn deleted_at(&self, key: &[u8], at: Sequence) -> Sequence {
        if self.has_range_deletes() { self.range_deletes.load().newest(key, at) } else { 0 }
    }

    /// Visits every version of every key, in order, with the place of its value. No one may be
    /// writing.
    pub(crate) fn for_each(
        &self,
        mut visit: impl FnMut(&[u8], Stamp, Place) -> Result<()>,
    ) -> Result<()> {
        self.entries
            .read()
            .iter()
            .try_for_each(|(key, place)| visit(key.bytes(), key.stamp, *place))
    }

    /// Visits the versions with these ascending sequence numbers, in that order.
    pub(crate) fn for_each_of(
        &self,
        sequences: &[Sequence],
        mut visit: impl FnMut(&[u8], Stamp, Place) -> Result<()>,
    ) -> Result<()> {
        let entries = self.entries.read();
        let is_wanted = |key: &MemKey| sequences.binary_search(&key.stamp.sequence()).is_ok();
        let mut wanted: Vec<_> = entries.iter().filter(|(key, _)| is_wanted(key)).collect();
        wanted.sort_unstable_by_key(|(key, _)| key.stamp);
        wanted.into_iter().try_for_each(|(key, place)| visit(key.bytes(), key.stamp, *place))
    }

    /// Loads the value of the version with this `stamp` and `place` into `buffer`, and returns it.
    /// It is empty for a tombstone.
    pub(crate) fn load<'a>(
        &self,
        stamp: Stamp,
        place: Place,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if !stamp.is_value() {
            return Ok(&[]);
        }
        self.arena.load(place, buffer).map(|()| &**buffer)
    }

    /// Where the value at `place` is in the log, if it was logged as an attachment.
    pub(crate) fn logged(&self, place: Place) -> Option<Pointer> {
        self.arena.logged(place)
    }
}
