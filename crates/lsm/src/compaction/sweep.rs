//! Taking a range of keys down to the bottom level, which clears away all that is dead in it.
//!
//! The owner may ask for that. The engine does it by itself where scans have wasted about as much
//! time on dead entries as a sweep takes, and where a range delete has left whole tables dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::SeqCst};

use parking_lot::Mutex;

use super::Plan;
use crate::engine::Engine;
use crate::key::{KeyRange, Sequence};
use crate::range_delete::RangeDeletes;
use crate::storage::{FileKind, FileName};
use crate::table::Table;
use crate::version::{BOTTOM, Run, bytes};
use crate::{Progress, Result};

/// Compaction rewrites about this many bytes while a scan passes one dead entry.
const BYTES_PER_DEAD_ENTRY: u64 = 100;
const MIN_DEAD_ENTRIES: u64 = 10_000;
/// Separate places of waste that are kept in mind.
const MAX_WISHES: usize = 8;

#[derive(Default)]
pub(crate) struct Sweeper {
    wishes: Mutex<Vec<Wish>>,
    running: Mutex<Option<Sweep>>,
    waits_for_readers: AtomicBool,
}

impl Sweeper {
    pub(crate) fn was_waiting_for_readers(&self) -> bool {
        self.waits_for_readers.load(SeqCst) && self.waits_for_readers.swap(false, SeqCst)
    }
}

struct Wish {
    range: KeyRange,
    up_to: Sequence,
    dead_entries: u64,
}

#[derive(Clone)]
struct Sweep {
    range: KeyRange,
    /// Later writes are not chased, so that a sweep ends.
    up_to: Sequence,
    /// Tables from this name on were written since the sweep began.
    first_new: FileName,
    /// Whether a table with no garbage is rewritten too.
    rewrites_all: bool,
}

impl Engine {
    /// Notes that `dead_entries`, which were dead by `up_to`, were passed in `range`.
    pub(crate) fn note_waste(&self, range: KeyRange, up_to: Sequence, dead_entries: u64) {
        let mut wishes = self.sweeper.wishes.lock();
        let mut wish = Wish { range, up_to, dead_entries };
        for old in wishes.extract_if(.., |old| old.range.overlaps(&wish.range)).collect::<Vec<_>>()
        {
            wish.range = KeyRange::hull([&old.range, &wish.range].into_iter()).unwrap_or_default();
            wish.up_to = wish.up_to.max(old.up_to);
            wish.dead_entries = wish.dead_entries.saturating_add(old.dead_entries);
        }
        wishes.push(wish);
        wishes.sort_by_key(|wish| std::cmp::Reverse(wish.dead_entries));
        wishes.truncate(MAX_WISHES);
        self.signal.notify();
    }

    /// Asks for a sweep once a quarter of the range is dead.
    pub(crate) fn note_dead_bytes(&self, range: KeyRange, bytes: u64) {
        if !range.is_empty() {
            self.note_waste(range, self.visible.load(Acquire), bytes / (BYTES_PER_DEAD_ENTRY / 4));
        }
    }

    pub(super) fn note_range_deletes(&self, deletes: &RangeDeletes, runs: &[Arc<Run>]) {
        for delete in deletes.iter() {
            let mut tables = runs.iter().flat_map(|run| run.tables_in(&delete.range));
            if tables.any(|table| delete.range.covers(&table.meta.range)) {
                self.note_waste(delete.range.clone(), delete.sequence, u64::MAX);
            }
        }
    }

    /// Takes one step of the engine's own sweep, and says whether there was one.
    pub(super) fn sweep(&self) -> Result<bool> {
        let mut running = self.sweeper.running.lock();
        *running = running.take().or_else(|| self.grant_wish());
        let Some(sweep) = &*running else { return Ok(false) };
        if self.manifest.lock().state.flushed < sweep.up_to {
            let is_frozen =
                self.view.load().frozen.iter().any(|it| it.last_sequence() >= Some(sweep.up_to));
            return if is_frozen { Ok(false) } else { self.try_rotate() };
        }
        match self.next_step(sweep) {
            Some(plan) => self.run(plan?, &mut |_| {})?,
            None => *running = None,
        }
        Ok(true)
    }

    fn grant_wish(&self) -> Option<Sweep> {
        let version = self.version();
        let is_due = |wish: &Wish| {
            let cost = bytes(version.runs.iter().flat_map(|run| run.tables_in(&wish.range)));
            wish.dead_entries >= MIN_DEAD_ENTRIES.max(cost / BYTES_PER_DEAD_ENTRY) && {
                self.sweeper.waits_for_readers.store(true, SeqCst);
                !self.snapshots.any_before(wish.up_to)
            }
        };
        let mut wishes = self.sweeper.wishes.lock();
        let due = wishes.iter().position(is_due)?;
        let Wish { range, up_to, .. } = wishes.remove(due);
        Some(Sweep { range, up_to, first_new: self.new_name(FileKind::Table), rewrites_all: false })
    }

    fn next_step(&self, sweep: &Sweep) -> Option<Result<Plan>> {
        let version = self.version();
        let is_swept = |table: &Table| {
            table.meta.oldest <= sweep.up_to && table.meta.range.overlaps(&sweep.range)
        };
        Plan::for_first(&version, &self.config, is_swept).or_else(|| {
            let mut old =
                version.tables_at(BOTTOM).filter(|table| table.meta.name < sweep.first_new);
            old.find(|table| is_swept(table) && (sweep.rewrites_all || table.meta.has_garbage()))
                .map(Plan::in_place)
        })
    }

    /// Sweeps the whole store on this thread.
    pub(crate) fn compact(
        &self,
        rewrites_all: bool,
        mut report: impl FnMut(Progress),
    ) -> Result<()> {
        let (up_to, first_new) = (self.visible.load(Acquire), self.new_name(FileKind::Table));
        let sweep = Sweep { range: KeyRange::all(), up_to, first_new, rewrites_all };
        self.flush()?;
        // An estimate: each table is read once, and those above the bottom level twice.
        let estimate =
            |run: &Arc<Run>| bytes(&run.tables) * if run.level == BOTTOM { 1 } else { 2 };
        let (mut done, total) = (0, self.version().runs.iter().map(estimate).sum());
        let mut advance = |read: u64| {
            done = (done + read).min(total);
            report(Progress { done, total });
        };
        loop {
            let turn = self.compacting.lock();
            let Some(plan) = self.next_step(&sweep) else { break };
            plan.and_then(|plan| self.run(plan, &mut advance))
                .map_err(|cause| self.halt(&cause))?;
            // Level 0 must not starve while writes go on.
            parking_lot::MutexGuard::unlock_fair(turn);
        }
        advance(total);
        self.settle()
    }
}
