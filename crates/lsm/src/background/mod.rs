//! Background work, one step at a time. The steps run on the engine's threads or, where there are
//! none or the work is failing, on the thread of whoever needs them done.

mod errors;
mod requests;
mod task;

use std::sync::Arc;

use self::errors::BackgroundErrors;
pub use self::task::Task;
use crate::compaction::{CompactionState, Compactor, Flusher};
use crate::durability::{LogSyncer, Publisher};
use crate::health::Health;
use crate::recovery::Resumer;
use crate::signal::Signal;
use crate::space::DiskSpace;
use crate::tree::{CompactionHints, Tree, View};
use crate::wal::CommitLog;
use crate::{Error, Result};

/// Hands each task to the part that does it, tries again where the disk is full, and lets callers
/// wait for the result. It owns no thread.
pub(crate) struct Scheduler {
    errors: BackgroundErrors,
    /// No thread takes steps, so whoever waits for them has to.
    is_manual: bool,
    resumer: Arc<Resumer>,
    compactor: Arc<Compactor>,
    flusher: Arc<Flusher>,
    log: Arc<CommitLog>,
    space: Arc<DiskSpace>,
    publisher: Arc<Publisher>,
    syncer: Arc<LogSyncer>,
    hints: Arc<CompactionHints>,
    tree: Arc<Tree>,
    health: Arc<Health>,
    signal: Arc<Signal>,
}

impl Scheduler {
    #[expect(clippy::too_many_arguments, reason = "each is a part that this one works with")]
    pub(crate) fn new(
        is_manual: bool,
        resumer: Arc<Resumer>,
        compactor: Arc<Compactor>,
        flusher: Arc<Flusher>,
        log: Arc<CommitLog>,
        space: Arc<DiskSpace>,
        publisher: Arc<Publisher>,
        syncer: Arc<LogSyncer>,
        hints: Arc<CompactionHints>,
        tree: Arc<Tree>,
        health: Arc<Health>,
        signal: Arc<Signal>,
    ) -> Self {
        let errors = BackgroundErrors::new(publisher.clone(), health.clone(), signal.clone());
        Self {
            errors,
            is_manual,
            resumer,
            compactor,
            flusher,
            log,
            space,
            publisher,
            syncer,
            hints,
            tree,
            health,
            signal,
        }
    }

    /// Does one step of `task`, and says whether there was any.
    pub(crate) fn step(&self, task: Task) -> Result<bool> {
        if task == Task::Tidy && self.health.is_interrupted() {
            return self.resumer.resume(&mut self.log.lock()).map(|()| true);
        }
        self.health.check_writable()?;
        let outcome = match task {
            Task::Flush => self.space.with_room(|| {
                self.health.check_writable()?;
                self.flusher.flush_oldest()
            }),
            Task::Compact => self.merge_with_room(&mut self.compactor.lock(), |state| {
                self.compactor.compact_what_is_due(state)
            }),
            Task::Tidy => self.tidy(),
            Task::Witness => return self.publisher.run_round().map(|()| true),
        };
        self.errors.note(task, outcome)
    }

    /// Waits until background work has made the view `done`. Where that work is failing, the caller
    /// does it, and so hears why.
    pub(crate) fn wait_until(&self, done: impl Fn(&View) -> bool) -> Result<()> {
        loop {
            let ticket = self.signal.ticket();
            self.health.check_writable()?;
            if done(&self.tree.view()) {
                return Ok(());
            }
            let must_work = self.is_manual || self.errors.blocking_writers().is_some();
            if !(must_work && (self.step(Task::Flush)? || self.compact_unless(&done)?)) {
                self.signal.wait(ticket);
            }
        }
    }

    /// Fails if a full MemTable would have to wait for a flush or a merge that is failing.
    pub(crate) fn check_keeping_up(&self) -> Result<()> {
        let error = self.errors.blocking_writers();
        error.filter(|_| !self.tree.view().can_freeze()).map_or(Ok(()), Err)
    }

    /// Takes a step of compaction, unless the view is `done` by now. Another thread may have
    /// flushed meanwhile, and the caller should not get the error of a merge that it no longer
    /// needs.
    fn compact_unless(&self, done: impl Fn(&View) -> bool) -> Result<bool> {
        Ok(done(&self.tree.view()) || self.step(Task::Compact)?)
    }

    fn tidy(&self) -> Result<bool> {
        let has_synced = self.syncer.sync_if_requested()?;
        Ok(self.space.remove_obsolete_file() || self.space.grow_reserve_ahead()? || has_synced)
    }

    /// Runs `merge`, which says whether there was anything to do. If that fails for space it tries
    /// a small merge, then a small one on the reserve, and last the one that frees most.
    fn merge_with_room(
        &self,
        state: &mut CompactionState,
        mut merge: impl FnMut(&mut CompactionState) -> Result<bool>,
    ) -> Result<bool> {
        let mut outcome = merge(state);
        for draws_on_reserve in [false, true] {
            let Some(cause) = outcome.as_ref().err().filter(|it| it.is_out_of_space()) else {
                break;
            };
            self.space.keep_merges_small();
            if self.health.is_interrupted()
                && let Some(mut wal) = self.log.try_lock_from_compaction()
            {
                self.resumer.resume(&mut wal)?;
            }
            self.space.empty_trash();
            if draws_on_reserve || self.health.is_out_of_space() {
                self.space.draw_for_merge(cause);
            }
            outcome = merge(state);
        }
        if outcome.as_ref().is_err_and(Error::is_out_of_space) {
            let ran = self.compactor.merge_for_space(state);
            outcome = ran.and_then(|ran| if ran { Ok(true) } else { outcome });
        }
        self.space.count_merge();
        outcome.map_err(Error::naming_lack_of_space)
    }
}
