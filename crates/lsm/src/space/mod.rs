//! Running out of disk space, and coming back from it.
//!
//! The reserve holds three things, which are given up from the last to the first:
//!
//! 1. The base: room for a new MANIFEST, with which an open can free what a crash has left.
//! 2. Room to flush all that the logs hold. No write is logged before the reserve covers it.
//! 3. Room for deletes and for one merge, with which the store makes itself smaller.
//!
//! From the first write that fails for space, new data is refused and other work may draw on the
//! reserve. That ends once the reserve is whole again, and there is room beside it.

mod deletes;
mod limits;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(crate) use self::limits::{DELETE_MEMORY, Limits, Load};
use crate::config::Config;
use crate::durability::Publisher;
use crate::health::Health;
use crate::signal::Signal;
use crate::storage::Reserve;
use crate::tree::Tree;
use crate::{Error, Result};

/// The reserve's smallest file has this size, or that of a MemTable if that is less.
const MIN_FILE_SIZE: u64 = 64 << 10;
/// After a merge has failed for space, this many are kept small.
const SMALL_MERGES: u32 = 256;

/// Owns the reserve, and decides how large it must be and who may draw on it.
pub(crate) struct DiskSpace {
    reserve: Reserve,
    /// A read-only store needs no reserve, and remote storage has no size to hold a part of.
    has_reserve: bool,
    /// This many more merges are kept small enough to fit the reserve.
    small_merges: AtomicU32,
    /// The size of all small deletes that were made while out of space.
    small_deletes: AtomicU64,
    /// Whether the background has been asked to make the reserve grow.
    is_growing: AtomicBool,
    config: Arc<Config>,
    publisher: Arc<Publisher>,
    tree: Arc<Tree>,
    health: Arc<Health>,
    signal: Arc<Signal>,
}

impl DiskSpace {
    pub(crate) fn new(
        config: Arc<Config>,
        publisher: Arc<Publisher>,
        tree: Arc<Tree>,
        health: Arc<Health>,
        signal: Arc<Signal>,
    ) -> Self {
        let min_file_size = MIN_FILE_SIZE.min(config.memtable_size as u64);
        Self {
            reserve: Reserve::new(tree.directory().storage(), min_file_size),
            has_reserve: !config.is_remote && !config.read_only,
            small_merges: 0.into(),
            small_deletes: 0.into(),
            is_growing: false.into(),
            config,
            publisher,
            tree,
            health,
            signal,
        }
    }

    /// Takes over the reserve that earlier processes have left.
    pub(crate) fn adopt_reserve(&self) -> Result<()> {
        if self.has_reserve { self.reserve.adopt() } else { Ok(()) }
    }

    /// The size of the reserve's files.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.reserve.held()
    }

    /// The limits on tables and merges, for a store whose tables take `bytes`. They are lower if
    /// a merge has lately failed for space, because merges must then fit the reserve.
    pub(crate) fn limits(&self, bytes: u64) -> Limits {
        let is_out_of_space = self.health.is_out_of_space();
        let is_short = self.small_merges.load(Relaxed) > 0 || is_out_of_space;
        Limits { is_out_of_space, ..Limits::new(&self.config, bytes, is_short) }
    }

    /// Makes the reserve cover a write of `incoming` bytes to a store that is not out of space.
    #[inline]
    pub(crate) fn cover_data(&self, incoming: u64) -> Result<()> {
        let needed = self.floor(incoming) + self.leeway();
        if self.has_reserve
            && self.reserve.held() < needed + needed / 8
            && !self.is_growing.swap(true, Relaxed)
        {
            self.signal.notify();
        }
        self.hold(needed)
    }

    /// Adds a file to the reserve before a writer has to, and says whether one was wanted.
    pub(crate) fn grow_reserve_ahead(&self) -> Result<bool> {
        let mut wanted = self.whole_reserve(0);
        if self.is_growing.load(Relaxed) {
            let needed = self.floor(0) + self.leeway();
            wanted = wanted.max(needed + needed / 4);
        }
        if !self.has_reserve || self.health.is_out_of_space() || self.reserve.held() >= wanted {
            self.is_growing.store(false, Relaxed);
            return Ok(false);
        }
        match self.reserve.add_file(wanted) {
            Err(cause) if cause.is_out_of_space() => self.health.shortage().begin(&cause),
            result => result?,
        }
        Ok(true)
    }

    /// Brings the reserve to the size that the store calls for now, as far as there is room.
    pub(crate) fn fit_reserve(&self) {
        let whole = self.whole_reserve(0);
        self.reserve.shrink_to(whole);
        if let Err(cause) = self.hold(whole)
            && cause.is_out_of_space()
        {
            self.health.shortage().begin(&cause);
        }
    }

    /// Gives back what the reserve holds for writes that have long been flushed. The caller holds
    /// the log, because a writer counts on what it has found in the reserve.
    pub(crate) fn trim_reserve(&self) {
        self.reserve.shrink_to(self.whole_reserve(0));
    }

    /// Makes the reserve hold at least its base.
    pub(crate) fn hold_base(&self) -> Result<()> {
        self.hold(self.base())
    }

    /// Gives up the whole reserve, base and all, so that a MANIFEST can be written.
    pub(crate) fn release_base(&self) {
        self.reserve.shrink_to(0);
    }

    /// Frees room for some deletes, or for a MANIFEST that must not fail. The reserve still covers
    /// a write of `incoming` bytes.
    pub(crate) fn make_leeway(&self, incoming: u64) {
        self.health.shortage().set_credit(0);
        self.reserve.give(self.leeway(), self.floor(incoming));
    }

    /// Takes new data again, if the whole reserve and more than `incoming` bytes fit. This may fill
    /// the disk for a moment, so the caller holds the log and keeps flushes and merges out.
    pub(crate) fn probe_for_room(&self, incoming: u64) -> Result<()> {
        self.empty_trash();
        let whole = self.whole_reserve(incoming);
        // The margin keeps the store from running out again at once.
        if let Err(cause) = self.hold(whole + whole / 16 + self.leeway() + incoming) {
            self.make_leeway(0);
            return Err(cause);
        }
        self.reserve.shrink_to(whole);
        self.health.shortage().end();
        Ok(())
    }

    /// Does `work`, and if it fails for space, does it again on all the reserve but its base.
    pub(crate) fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(cause) if cause.is_out_of_space() => self.draw_on_reserve(&cause),
            result => return result,
        }
        work().map_err(Error::naming_lack_of_space)
    }

    /// Gives up all the reserve but its base, because of `cause`.
    pub(crate) fn draw_on_reserve(&self, cause: &Error) {
        self.health.shortage().begin(cause);
        self.empty_trash();
        self.reserve.shrink_to(self.base());
    }

    /// Gives up the part of the reserve that a merge may take, because of `cause`.
    pub(crate) fn draw_for_merge(&self, cause: &Error) {
        self.health.shortage().begin(cause);
        self.reserve.shrink_to(self.floor(0));
    }

    /// Lowers the [`limits`](Self::limits) for a while, after a merge has failed for space.
    pub(crate) fn keep_merges_small(&self) {
        self.small_merges.store(SMALL_MERGES, Relaxed);
    }

    /// Counts a merge towards the end of the lower limits.
    pub(crate) fn count_merge(&self) {
        let _ = self.small_merges.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }

    /// Removes at once all obsolete files that may be removed.
    pub(crate) fn empty_trash(&self) {
        // If the witnesses are away, the files that wait for them stay.
        let _ = self.publisher.release_trash();
        while self.health.check_not_failed().is_ok() && self.remove_obsolete_file() {}
    }

    /// Removes one obsolete file, and says whether there was one.
    pub(crate) fn remove_obsolete_file(&self) -> bool {
        self.tree.trash().remove_one(self.tree.directory())
    }

    /// The base has room for several MANIFESTs, as an open that crashes may leave one behind.
    fn base(&self) -> u64 {
        self.reserve.min_file_size + 3 * self.tree.manifest_len()
    }

    /// The leeway has room for the log of some deletes, and for the MANIFESTs that follow them.
    fn leeway(&self) -> u64 {
        self.base() + 2 * self.reserve.min_file_size
    }

    /// The most that it takes to flush the MemTables, once `incoming` bytes are added to them.
    #[inline]
    fn flush_room(&self, incoming: u64) -> u64 {
        let bytes = self.tree.view().memtables().map(|it| it.data_size()).sum::<u64>() + incoming;
        bytes + bytes / 16
    }

    fn merge_room(&self) -> u64 {
        limits::merge_room(&self.config, &self.tree.view().version)
    }

    /// The part of the reserve that neither a merge nor a delete may take.
    fn floor(&self, incoming: u64) -> u64 {
        self.base() + self.flush_room(incoming)
    }

    /// The size of a whole reserve. A flush frees a log as large as its tables, so a merge can use
    /// the same room after it.
    fn whole_reserve(&self, incoming: u64) -> u64 {
        let to_shrink = self.merge_room() + self.room_for_deletes();
        self.base() + self.leeway() + self.flush_room(incoming).max(to_shrink)
    }

    #[inline]
    fn hold(&self, bytes: u64) -> Result<()> {
        if self.has_reserve { self.reserve.grow_to(bytes) } else { Ok(()) }
    }
}
