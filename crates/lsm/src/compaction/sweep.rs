//! Taking a range of keys down to the bottom level, which clears away all that is dead in it.
//!
//! The owner may ask for that. The engine does it by itself where scans have wasted about as much
//! time on dead entries as a sweep takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::SeqCst};

use parking_lot::Mutex;

use super::plan::Plan;
use super::planner::Planner;
use crate::engine::{Engine, Task};
use crate::key::{KeyRange, Sequence};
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
    /// The changes up to here are wanted in tables.
    flush_up_to: AtomicU64,
    /// Work may be waiting for the snapshots before this.
    held_before: AtomicU64,
    /// How many of those have ended.
    pub(super) releases: AtomicU64,
    /// When it was last found that no table is hidden, and that no garbage is worth clearing.
    pub(super) none_hidden: Looked,
    pub(super) no_garbage: Looked,
}

/// The moment of a search that found nothing, and need not be repeated until something changes.
pub(super) type Looked = Mutex<Option<(u64, u64)>>;

impl Sweeper {
    /// Notes that the last snapshot at `at` has ended, and says whether work may have waited for that.
    pub(crate) fn note_release(&self, at: Sequence) -> bool {
        let was_awaited = at < self.held_before.load(SeqCst);
        if was_awaited {
            self.releases.fetch_add(1, SeqCst);
        }
        was_awaited
    }

    /// Comes before a look at the snapshots, so that the end of none is missed.
    pub(super) fn await_snapshots_before(&self, sequence: Sequence) {
        self.held_before.fetch_max(sequence, SeqCst);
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
    scope: Scope,
}

/// Which tables a sweep takes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Scope {
    /// Those with garbage.
    Garbage,
    /// Also all that are above the bottom.
    UpperLevels,
    All,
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

    /// Asks for a flush of the changes up to `sequence`, as a delete frees nothing before that.
    pub(crate) fn flush_soon(&self, sequence: Sequence) {
        self.sweeper.flush_up_to.fetch_max(sequence, SeqCst);
        self.signal.notify();
    }

    /// Takes one step of the engine's own sweep, and says whether there was one.
    pub(super) fn sweep(&self) -> Result<bool> {
        let mut running = self.sweeper.running.lock();
        *running = running.take().or_else(|| self.grant_wish());
        let wanted = self.sweeper.flush_up_to.load(SeqCst);
        let up_to = running.as_ref().map_or(wanted, |sweep| sweep.up_to.max(wanted));
        if self.manifest.lock().state.flushed < up_to {
            let is_frozen =
                self.view.load().frozen.iter().any(|it| it.last_sequence() >= Some(up_to));
            return if is_frozen { Ok(false) } else { self.try_rotate() };
        }
        let Some(sweep) = &*running else { return Ok(false) };
        if !self.sweep_step(sweep, &mut |_| {})? {
            *running = None;
        }
        Ok(true)
    }

    fn grant_wish(&self) -> Option<Sweep> {
        let version = self.version();
        let is_due = |wish: &Wish| {
            let cost = bytes(version.runs.iter().flat_map(|run| run.tables_in(&wish.range)));
            wish.dead_entries >= MIN_DEAD_ENTRIES.max(cost / BYTES_PER_DEAD_ENTRY) && {
                self.sweeper.await_snapshots_before(wish.up_to);
                !self.snapshots.any_before(wish.up_to)
            }
        };
        let mut wishes = self.sweeper.wishes.lock();
        let due = wishes.iter().position(is_due)?;
        let Wish { range, up_to, .. } = wishes.remove(due);
        Some(Sweep {
            range,
            up_to,
            first_new: self.new_name(FileKind::Table),
            scope: Scope::Garbage,
        })
    }

    /// Says whether anything was left to do. The caller holds `compacting`.
    fn sweep_step(&self, sweep: &Sweep, report: &mut dyn FnMut(u64)) -> Result<bool> {
        let plan = match self.plan_drop()? {
            None => sweep.next_step(self.planner(&self.version()))?,
            plan => plan,
        };
        plan.map_or(Ok(false), |plan| self.run(plan, report).map(|()| true))
    }

    /// Sweeps the whole store on this thread.
    pub(crate) fn compact(
        &self,
        rewrites_all: bool,
        mut report: impl FnMut(Progress),
    ) -> Result<()> {
        let (up_to, first_new) = (self.visible.load(Acquire), self.new_name(FileKind::Table));
        let scope = if rewrites_all { Scope::All } else { Scope::UpperLevels };
        let sweep = Sweep { range: KeyRange::all(), up_to, first_new, scope };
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
            let outcome = self.merge_with_room(|| self.sweep_step(&sweep, &mut advance));
            if !self.note_outcome(Task::Compact, outcome)? {
                break;
            }
            // Level 0 must not starve while writes go on.
            parking_lot::MutexGuard::unlock_fair(turn);
        }
        advance(total);
        self.settle()
    }
}

impl Sweep {
    /// For the uppermost table that it has yet to take.
    fn next_step(&self, planner: Planner<'_>) -> Result<Option<Plan>> {
        let runs = planner.version.runs.iter();
        let mut tables =
            runs.flat_map(|run| run.tables_in(&self.range).iter().map(|it| (run.level, it)));
        let Some((level, table)) = tables.find(|(level, table)| self.takes(*level, table)) else {
            return Ok(None);
        };
        let range = &table.meta.range;
        if self.scope != Scope::Garbage {
            planner.at_any_price().down(level, table)
        } else if (1..BOTTOM).contains(&level)
            && !self.range.covers(range)
            && planner.at_any_price().overlap(level, range) > table.meta.size
        {
            // Nothing has paid for taking the rest of the table down.
            let walls = vec![self.range.start.clone(), self.range.end.clone()];
            Plan::merge(planner.version, std::slice::from_ref(table), level, walls)
        } else {
            planner.clear(level, table)
        }
        .map(Some)
    }

    fn takes(&self, level: usize, table: &Table) -> bool {
        let least = if level == BOTTOM { Scope::All } else { Scope::UpperLevels };
        table.meta.oldest <= self.up_to
            && (level < BOTTOM || table.meta.name < self.first_new)
            && (self.scope >= least || table.meta.has_garbage())
    }
}
