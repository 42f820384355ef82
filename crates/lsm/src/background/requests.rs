//! Background work that a caller asks for, and waits for.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Scheduler, Task};
use crate::compaction::CompactionState;
use crate::memtable::Footprint;
use crate::table::Run;
use crate::tree::View;
use crate::version::{BOTTOM, bytes};
use crate::wal::Wal;
use crate::{Progress, Result};

impl Scheduler {
    /// Freezes the MemTable, once the one before it is flushed and level 0 has room, and starts one
    /// that the writes of `first` fit.
    pub(crate) fn switch_memtable(&self, wal: &mut Wal, first: Footprint) -> Result<()> {
        self.wait_until(View::can_freeze)?;
        self.log.switch_memtable(wal, first)
    }

    /// Returns once tables hold every commit that was made before the call.
    pub(crate) fn flush(&self) -> Result<()> {
        self.resumer.prepare_to_write()?;
        let last = self.tree.visible();
        let frozen = self.log.lock().as_mut().map_or(Ok(()), |wal| self.freeze_unless_empty(wal));
        let is_flushed = |view: &View| view.frozen.iter().all(|it| it.last_sequence() > Some(last));
        match frozen.and_then(|()| self.wait_until(is_flushed)) {
            // Moving onto new files flushes too.
            Err(_) if self.health.is_interrupted() => self.resumer.prepare_to_write(),
            result => result,
        }
    }

    /// Like [`flush`](Self::flush), for a caller that holds the log.
    pub(crate) fn flush_locked(&self, wal: &mut Wal) -> Result<()> {
        self.freeze_unless_empty(wal)?;
        self.wait_until(|view| view.frozen.is_empty())
    }

    fn freeze_unless_empty(&self, wal: &mut Wal) -> Result<()> {
        if self.tree.view().active.last_sequence().is_none() {
            return Ok(());
        }
        self.switch_memtable(wal, Footprint::default())
    }

    /// Sweeps the whole store on this thread. If it `rewrites_all`, no file stays as it is.
    pub(crate) fn compact(
        &self,
        rewrites_all: bool,
        mut report: impl FnMut(Progress),
    ) -> Result<()> {
        let sweep = self.compactor.begin_full_sweep(rewrites_all);
        self.flush()?;
        // This flush is no sign that writers need a core.
        self.hints.end_write_burst();
        // As an estimate, each table is read once, and those above the bottom level twice.
        let estimate =
            |run: &Arc<Run>| bytes(&run.tables) * if run.level == BOTTOM { 1 } else { 2 };
        let total = {
            let version = self.tree.version();
            version.runs.iter().map(estimate).sum::<u64>() + version.values.bytes()
        };
        let mut done = 0;
        let mut advance = |read: u64| {
            done = (done + read).min(total);
            report(Progress { done, total });
        };
        self.repeat(|state| self.compactor.sweep_step(state, &sweep, &mut advance))?;
        let mark = self.compactor.mark();
        self.repeat(|state| self.compactor.sweep_values_step(state, (&sweep, mark), &mut advance))?;
        advance(total);
        match self.tree.renew_manifest() {
            // Moving onto new files starts a MANIFEST too.
            Err(_) if self.health.is_interrupted() => self.resumer.prepare_to_write()?,
            renewed => renewed?,
        }
        self.run_until_idle()
    }

    /// Takes `step` under the compaction lock, until it says that nothing was left to do.
    fn repeat(&self, mut step: impl FnMut(&mut CompactionState) -> Result<bool>) -> Result<()> {
        loop {
            let mut state = self.compactor.lock();
            let outcome = self.merge_with_room(&mut state, &mut step);
            if !self.errors.note(Task::Compact, outcome)? {
                return Ok(());
            }
            // The background gets the lock between steps, so that level 0 does not starve.
            MutexGuard::unlock_fair(state);
        }
    }

    /// Does background work on this thread until none is left.
    pub(crate) fn run_until_idle(&self) -> Result<()> {
        match self.try_run_until_idle() {
            // The MANIFEST has found the disk full, and the work goes on with new files.
            Err(_) if self.health.is_interrupted() => self.try_run_until_idle(),
            result => result,
        }
    }

    fn try_run_until_idle(&self) -> Result<()> {
        self.resumer.prepare_to_write()?;
        // Deletes free nothing while they are in memory.
        if self.health.is_out_of_space() {
            self.flush()?;
        }
        loop {
            while self.step(Task::Flush)? {}
            self.hints.end_write_burst();
            self.tree.release_spare_memory();
            // If the witnesses are away, the files stay until they are back.
            let _ = self.publisher.release_trash();
            let generation = self.tree.view().generation;
            let worked =
                self.step(Task::Compact)? || self.step(Task::Tidy)? || self.step(Task::Flush)?;
            // What another thread has finished meanwhile may have made more work due.
            if !worked && self.tree.view().generation == generation {
                if let Some(_no_writer) = self.log.try_lock() {
                    self.space.trim_reserve();
                }
                self.seek_room_if_out();
                return Ok(());
            }
        }
    }

    /// Flushes, so that deletes take effect and logs are freed, and then looks whether `incoming`
    /// bytes of new data fit. If they do, the store is no longer out of space.
    pub(crate) fn seek_room(&self, wal: &mut Wal, incoming: u64) -> Result<()> {
        self.flush_locked(wal)?;
        let _no_merge = self.compactor.lock();
        let _no_flush = self.flusher.pause();
        self.space.probe_for_room(incoming)
    }

    /// Looks for room if the store is out of space. If there is none, it stays so, and says so to
    /// whoever asks.
    pub(crate) fn seek_room_if_out(&self) {
        if self.health.is_out_of_space()
            && let Some(wal) = &mut *self.log.lock()
        {
            let _ = self.seek_room(wal, 0);
        }
    }
}
