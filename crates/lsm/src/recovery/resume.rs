//! Moving onto a new log and a new MANIFEST: at an open, and after either has failed.
//!
//! A file that has failed is never written or synced again. What it should hold is still in
//! memory, and goes from there into tables.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::engine::Engine;
use crate::key::Sequence;
use crate::storage::{FileKind, FileName};
use crate::version::Change;
use crate::write::Wal;
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Like `check_writable`, after an attempt to end an interruption. In an outage that takes long,
    /// and is left to the background.
    #[inline]
    pub(crate) fn prepare_to_write(&self) -> Result<()> {
        if self.is_interrupted() && (self.is_out_of_space() || self.config.manual) {
            self.resume(&mut self.wal.lock())?;
        }
        self.check_writable()
    }

    /// Ends the interruption, if there is one.
    #[cold]
    pub(crate) fn resume(&self, wal: &mut Option<Wal>) -> Result<()> {
        self.check_not_halted()?;
        if !self.is_interrupted() {
            return Ok(());
        }
        // An instance that has opened the store in the meantime knows nothing of the new log.
        if let Err(cause) = self.try_to_resume(wal).and_then(|()| self.check_no_later_epoch()) {
            let cause = self.interrupt(&cause);
            return self.check_writable().and(Err(cause));
        }
        let mut manifest = self.manifest.lock();
        // A merge that was under way may have failed on the new MANIFEST too. Its tables are in doubt.
        if manifest.is_detached() {
            return self.check_writable();
        }
        manifest.take_unnamed().into_iter().for_each(|name| self.tables.trash.add(name));
        self.set_interruption(None);
        drop(manifest);
        tracing::info!("the store has moved onto new files");
        self.empty_trash();
        Ok(())
    }

    fn try_to_resume(&self, wal: &mut Option<Wal>) -> Result<()> {
        self.check_no_later_epoch()?;
        let visible = self.visible.load(Acquire);
        let doubtful = wal.as_ref().map_or(0, |wal| wal.last_offered);
        if !self.config.is_remote && wal.as_ref().is_some_and(|wal| wal.writer.give_up().is_ok()) {
            self.synced.fetch_max(visible, Release);
        }
        // The old log may hold a commit that failed. No heartbeat from here on is within its
        // reach, so the host can never pass it off as what followed.
        let last = if doubtful > visible { doubtful + 1 } else { visible };

        self.detach_manifest();
        if let Some(cause) = self.interruption().filter(Error::is_out_of_space) {
            self.draw_on_reserve(&cause);
        }
        match self.start_afresh(wal, last) {
            // Files in doubt may be what takes the room. They can go once a MANIFEST omits them.
            Err(cause) if cause.is_out_of_space() && self.manifest.lock().has_unnamed_files() => {
                self.record_state()?.into_iter().for_each(|name| self.tables.trash.add(name));
                self.draw_on_reserve(&cause);
                self.space.hold_base()?;
                self.start_afresh(wal, last)
            }
            result => result,
        }
    }

    /// Where no lock keeps it out, another instance may have opened the store in the meantime.
    pub(super) fn check_no_later_epoch(&self) -> Result<()> {
        let own = self.freshness.lineage.current.number;
        let files = self.tables.directory.list()?.files;
        let is_later = super::manifest_names(&files).next().is_some_and(|name| name.epoch > own);
        if is_later {
            return Err(Error::new(ErrorKind::Fenced, "another instance has opened the store"));
        }
        Ok(())
    }

    /// From here on, changes count only once a new MANIFEST holds them.
    pub(super) fn detach_manifest(&self) {
        // A flush that is under way must not drop a log by a change that is not yet durable.
        let _flushing = self.flushing.lock();
        self.manifest.lock().detach();
    }

    /// Flushes every MemTable, and starts a log that goes on after `last` and a MANIFEST that names
    /// no other. The old MANIFEST is detached. After a failure this may be called again.
    pub(super) fn start_afresh(&self, wal: &mut Option<Wal>, last: Sequence) -> Result<()> {
        self.flush_all()?;
        let mut spare = self.spare_wal.lock();
        // A MANIFEST that has failed may name it, so it is not given up.
        let next = match &mut *spare {
            Some(next) => next,
            none => none.insert(self.create_wal()?),
        };
        let mut manifest = self.manifest.lock();
        self.failure().map_or(Ok(()), Err)?;
        manifest.drop_logs_but(next.log.name);
        manifest.state.apply(Change::Flushed(last));
        manifest.state.apply(Change::PlaceLog(next.log.clone()));
        manifest.supersede(self.new_name(FileKind::Manifest))?;
        drop(manifest);
        *self.open_log.lock() = Some((next.log.name, next.writer.syncer()));
        *wal = spare.take();
        self.counters.log_syncs.store(0, Relaxed);
        self.visible.store(last, Release);
        self.synced.store(last, Release);
        Ok(())
    }

    /// Writes a MANIFEST of the state as it is, logs and all, for which the base of the reserve has
    /// room. Returns the files that it has set free.
    pub(super) fn record_state(&self) -> Result<Vec<FileName>> {
        self.space.reserve.shrink_to(0);
        let mut manifest = self.manifest.lock();
        self.failure().map_or(Ok(()), Err)?;
        manifest.supersede(self.new_name(FileKind::Manifest))?;
        manifest.detach();
        Ok(manifest.take_unnamed())
    }
}
