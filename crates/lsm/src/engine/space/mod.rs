//! Running out of space, and coming back from it.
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

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::Engine;
use crate::api::Config;
use crate::storage::{Directory, Reserve};
use crate::version::State;
use crate::{Error, Result};

/// The reserve is counted in these, or in MemTables if those are smaller.
const UNIT: u64 = 64 << 10;
/// After a merge has failed for space, this many are kept small.
const SMALL_MERGES: u32 = 256;

pub(crate) struct Space {
    pub(crate) reserve: Reserve,
    /// Remote storage has no size that a reserve could hold a part of.
    has_reserve: bool,
    manifest_len: AtomicU64,
    small_merges: AtomicU32,
    /// The size of all small deletes that were made while out of space.
    small_deletes: AtomicU64,
    /// How many more bytes of deletes are known to leave room for a merge.
    credit: AtomicU64,
    out: AtomicBool,
    /// The background has been asked to make the reserve grow.
    is_growing: AtomicBool,
}

impl Space {
    pub(super) fn new(directory: &Directory, config: &Config, state: &State) -> Self {
        Self {
            reserve: Reserve::new(directory, UNIT.min(config.memtable_size as u64)),
            has_reserve: !config.is_remote && !config.read_only,
            manifest_len: state.encoded_len().into(),
            small_merges: 0.into(),
            small_deletes: 0.into(),
            credit: 0.into(),
            out: false.into(),
            is_growing: false.into(),
        }
    }

    pub(super) fn note_state(&self, state: &State) {
        self.manifest_len.store(state.encoded_len(), Relaxed);
    }

    pub(crate) fn adopt_reserve(&self) -> Result<()> {
        if self.has_reserve { self.reserve.adopt() } else { Ok(()) }
    }

    /// Several MANIFESTs, as an open that crashes may leave one behind.
    fn base(&self) -> u64 {
        self.reserve.unit + 3 * self.manifest_len.load(Relaxed)
    }

    pub(crate) fn hold_base(&self) -> Result<()> {
        self.hold(self.base())
    }

    /// For the log of some deletes, and for the MANIFESTs that follow them.
    fn leeway(&self) -> u64 {
        self.base() + 2 * self.reserve.unit
    }

    #[inline]
    fn hold(&self, bytes: u64) -> Result<()> {
        if self.has_reserve { self.reserve.grow_to(bytes) } else { Ok(()) }
    }
}

impl Engine {
    /// Whether a merge has lately failed for space, so that merges must fit the reserve.
    pub(crate) fn is_short_of_space(&self) -> bool {
        self.space.small_merges.load(Relaxed) > 0 || self.is_out_of_space()
    }

    /// Whether new data is refused.
    #[inline]
    pub(crate) fn is_out_of_space(&self) -> bool {
        self.space.out.load(Acquire)
    }

    #[cold]
    pub(crate) fn run_out_of_space(&self, cause: &Error) {
        if !self.space.out.swap(true, AcqRel) {
            self.space.credit.store(0, Relaxed);
            tracing::warn!(%cause, "out of space; new data is refused until there is room");
            self.signal.notify();
        }
    }

    /// The most that it takes to flush the MemTables, once `incoming` bytes are added to them.
    #[inline]
    fn flush_room(&self, incoming: u64) -> u64 {
        let bytes = self.view.load().memtables().map(|it| it.data_size()).sum::<u64>() + incoming;
        bytes + bytes / 16
    }

    /// What neither a merge nor a delete may take.
    fn reserve_floor(&self, incoming: u64) -> u64 {
        self.space.base() + self.flush_room(incoming)
    }

    /// A flush frees a log as large as its tables, so a merge can use the same room after it.
    fn whole_reserve(&self, incoming: u64) -> u64 {
        let to_shrink = self.merge_room() + self.room_for_deletes();
        self.space.base() + self.space.leeway() + self.flush_room(incoming).max(to_shrink)
    }

    /// Makes the reserve cover a write of `incoming` bytes to a store that is not out of space.
    #[inline]
    pub(crate) fn cover_data(&self, incoming: u64) -> Result<()> {
        let (space, needed) = (&self.space, self.reserve_floor(incoming) + self.space.leeway());
        if space.has_reserve
            && space.reserve.held() < needed + needed / 8
            && !space.is_growing.swap(true, Relaxed)
        {
            self.signal.notify();
        }
        space.hold(needed)
    }

    /// Adds a file to the reserve before a writer has to, and says whether one was wanted.
    pub(super) fn grow_reserve_ahead(&self) -> Result<bool> {
        let space = &self.space;
        let mut wanted = self.whole_reserve(0);
        if space.is_growing.load(Relaxed) {
            let needed = self.reserve_floor(0) + space.leeway();
            wanted = wanted.max(needed + needed / 4);
        }
        if !space.has_reserve || self.is_out_of_space() || space.reserve.held() >= wanted {
            space.is_growing.store(false, Relaxed);
            return Ok(false);
        }
        match space.reserve.add_file(wanted) {
            Err(cause) if cause.is_out_of_space() => self.run_out_of_space(&cause),
            result => result?,
        }
        Ok(true)
    }

    /// Brings the reserve to the size that the store calls for now, as far as there is room.
    pub(crate) fn fit_reserve(&self) {
        let whole = self.whole_reserve(0);
        self.space.reserve.shrink_to(whole);
        if let Err(cause) = self.space.hold(whole)
            && cause.is_out_of_space()
        {
            self.run_out_of_space(&cause);
        }
    }

    /// Frees room for some deletes, or for a MANIFEST that must not fail. The reserve still covers
    /// a write of `incoming` bytes.
    pub(crate) fn make_leeway(&self, incoming: u64) {
        self.space.credit.store(0, Relaxed);
        self.space.reserve.give(self.space.leeway(), self.reserve_floor(incoming));
    }

    /// Gives back what the reserve holds for writes that have long been flushed.
    pub(super) fn trim_reserve(&self) {
        // Not under a writer, which counts on what it has found there.
        if let Some(_wal) = self.wal.try_lock() {
            self.space.reserve.shrink_to(self.whole_reserve(0));
        }
    }

    /// Takes new data again, if the whole reserve and more than `incoming` bytes fit. The caller
    /// holds `wal`, as this may fill the disk for a moment.
    pub(crate) fn look_for_room(&self, incoming: u64) -> Result<()> {
        let (_compacting, _flushing) = (self.compacting.lock(), self.flushing.lock());
        self.empty_trash();
        let (space, whole) = (&self.space, self.whole_reserve(incoming));
        // The margin keeps the store from running out again at once.
        if let Err(cause) = space.hold(whole + whole / 16 + space.leeway() + incoming) {
            self.make_leeway(0);
            return Err(cause);
        }
        space.reserve.shrink_to(whole);
        if space.out.swap(false, AcqRel) {
            tracing::info!("there is room again");
            self.signal.notify();
        }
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

    pub(crate) fn draw_on_reserve(&self, cause: &Error) {
        self.run_out_of_space(cause);
        self.empty_trash();
        self.space.reserve.shrink_to(self.space.base());
    }

    /// Plans and runs one merge, and says whether there was one. If that fails for space it tries a
    /// small one, then a small one on the reserve, and last the one that frees most. The caller
    /// holds `compacting`.
    pub(crate) fn merge_with_room(&self, mut merge: impl FnMut() -> Result<bool>) -> Result<bool> {
        let mut outcome = merge();
        for draws in [false, true] {
            let Some(cause) = outcome.as_ref().err().filter(|it| it.is_out_of_space()) else {
                break;
            };
            self.space.small_merges.store(SMALL_MERGES, Relaxed);
            if self.is_interrupted()
                && let Some(mut wal) = self.wal.try_lock_for(Duration::from_millis(100))
            {
                self.resume(&mut wal)?;
            }
            self.empty_trash();
            if draws || self.is_out_of_space() {
                self.run_out_of_space(cause);
                self.space.reserve.shrink_to(self.reserve_floor(0));
            }
            outcome = merge();
        }
        if outcome.as_ref().is_err_and(Error::is_out_of_space) {
            outcome = self.merge_for_space().and_then(|ran| if ran { Ok(true) } else { outcome });
        }
        let _ = self.space.small_merges.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        outcome.map_err(Error::naming_lack_of_space)
    }
}
