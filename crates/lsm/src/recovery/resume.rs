//! Moving onto a new log and a new MANIFEST: at an open, and after either has failed.
//!
//! A file that has failed is never written or synced again. What it should hold is still in
//! memory, and goes from there into tables.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::compaction::Flusher;
use crate::config::Config;
use crate::durability::{LogSyncer, Publisher};
use crate::health::Health;
use crate::key::Sequence;
use crate::space::DiskSpace;
use crate::storage::{FileName, manifest_names};
use crate::tree::Tree;
use crate::version::Manifest;
use crate::wal::{CommitLog, Wal};
use crate::{Error, ErrorKind, Result};

/// Puts the store on new files, and so ends an interruption, as RocksDB's `Resume` does.
pub(crate) struct Resumer {
    /// An empty log that is to follow one which has failed.
    spare_wal: Mutex<Option<Wal>>,
    config: Arc<Config>,
    flusher: Arc<Flusher>,
    log: Arc<CommitLog>,
    space: Arc<DiskSpace>,
    publisher: Arc<Publisher>,
    syncer: Arc<LogSyncer>,
    tree: Arc<Tree>,
    health: Arc<Health>,
}

impl Resumer {
    #[expect(clippy::too_many_arguments, reason = "each is a part that this one works with")]
    pub(crate) fn new(
        config: Arc<Config>,
        flusher: Arc<Flusher>,
        log: Arc<CommitLog>,
        space: Arc<DiskSpace>,
        publisher: Arc<Publisher>,
        syncer: Arc<LogSyncer>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        let spare_wal = Mutex::new(None);
        Self { spare_wal, config, flusher, log, space, publisher, syncer, tree, health }
    }

    /// Fails unless the store can write, after an attempt to end an interruption. In an outage
    /// such an attempt takes long, so it is left to the background.
    #[inline]
    pub(crate) fn prepare_to_write(&self) -> Result<()> {
        if self.health.is_interrupted() && (self.health.is_out_of_space() || self.config.manual) {
            self.resume(&mut self.log.lock())?;
        }
        self.health.check_writable()
    }

    /// Ends the interruption, if there is one.
    #[cold]
    pub(crate) fn resume(&self, wal: &mut Option<Wal>) -> Result<()> {
        self.health.check_not_halted()?;
        if !self.health.is_interrupted() {
            return Ok(());
        }
        // An instance that has opened the store in the meantime knows nothing of the new log.
        if let Err(cause) = self.try_to_resume(wal).and_then(|()| self.check_no_later_epoch()) {
            let cause = self.health.interrupt(&self.publisher.explain(&cause));
            return self.health.check_writable().and(Err(cause));
        }
        if !self.tree.end_interruption() {
            return self.health.check_writable();
        }
        tracing::info!("the store has moved onto new files");
        self.space.empty_trash();
        Ok(())
    }

    fn try_to_resume(&self, wal: &mut Option<Wal>) -> Result<()> {
        self.check_no_later_epoch()?;
        let visible = self.tree.visible();
        let doubtful = wal.as_ref().map_or(0, Wal::last_offered);
        if !self.config.is_remote && wal.as_ref().is_some_and(|wal| wal.give_up().is_ok()) {
            self.syncer.note_synced(visible);
        }
        // The old log may hold a commit that failed, so the sequence numbers skip past it. The old
        // log then satisfies no later heartbeat, and the host cannot present it as the store's
        // newest state.
        let last = if doubtful > visible { doubtful + 1 } else { visible };

        self.detach_manifest();
        if let Some(cause) = self.health.interruption().filter(Error::is_out_of_space) {
            self.space.draw_on_reserve(&cause);
        }
        match self.start_afresh(wal, last) {
            // Files that the failed MANIFEST may or may not name could be what fills the disk. They
            // can be removed once a new MANIFEST omits them.
            Err(cause)
                if cause.is_out_of_space()
                    && self.tree.with_manifest(Manifest::has_unnamed_files) =>
            {
                self.save_state()?.into_iter().for_each(|name| self.tree.trash().add(name));
                self.space.draw_on_reserve(&cause);
                self.space.hold_base()?;
                self.start_afresh(wal, last)
            }
            result => result,
        }
    }

    /// Fails if another instance has opened the store, as it can where no lock keeps it out.
    pub(crate) fn check_no_later_epoch(&self) -> Result<()> {
        let files = self.tree.directory().list()?.files;
        if manifest_names(&files).next().is_some_and(|name| name.epoch > self.tree.epoch()) {
            return Err(Error::new(ErrorKind::Fenced, "another instance has opened the store"));
        }
        Ok(())
    }

    /// Stops writing to the MANIFEST. From here on, changes count only once a new one holds them.
    pub(crate) fn detach_manifest(&self) {
        // A flush that is under way must not drop a log by a change that is not yet durable.
        let _no_flush = self.flusher.pause();
        self.tree.detach_manifest();
    }

    /// Flushes every MemTable, and starts a log that goes on after `last` and a MANIFEST that names
    /// no other. The old MANIFEST is detached. After a failure this may be called again.
    pub(crate) fn start_afresh(&self, wal: &mut Option<Wal>, last: Sequence) -> Result<()> {
        self.flusher.flush_all()?;
        let mut spare = self.spare_wal.lock();
        // A MANIFEST that has failed may name the spare log, so that is kept for the next attempt.
        let next = match &mut *spare {
            Some(next) => next,
            none => none.insert(self.log.create()?),
        };
        self.tree.start_manifest(next.meta(), last)?;
        self.log.attach(next);
        *wal = spare.take();
        self.syncer.reset_sync_count();
        self.tree.set_visible(last);
        self.syncer.restart_at(last);
        Ok(())
    }

    /// Writes a MANIFEST of the state as it is, logs and all, for which the base of the reserve has
    /// room. Returns the files that it has set free.
    pub(crate) fn save_state(&self) -> Result<Vec<FileName>> {
        self.space.release_base();
        self.tree.save_state()
    }

    /// Lets go of the spare log of a closed store.
    pub(crate) fn release(&self) {
        *self.spare_wal.lock() = None;
    }
}
