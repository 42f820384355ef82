//! A clean close leaves tables and one MANIFEST whose header gives its length. No log is left
//! open, so after it any changed byte is an error.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::engine::Engine;
use crate::storage::FileKind;
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Follows `begin_close`, once the background threads have ended.
    pub(crate) fn finish_close(&self) -> Result<()> {
        if self.config.read_only {
            return Ok(());
        }
        // Waits for a commit or a compaction that is under way on a caller's thread.
        let wal = self.wal.lock().take();
        let _compacting = self.compacting.lock();
        // Even if the store has failed, what was acknowledged should reach the disk.
        let synced = wal.map_or(Ok(()), |wal| {
            wal.writer.give_up().map_err(|cause| Error::in_log(wal.log.name, cause))
        });
        // If it is only interrupted, the tables that are written next take the log's place.
        let is_synced = synced.inspect_err(|cause| drop(self.interrupt(cause))).is_ok();
        self.failure().map_or(Ok(()), Err)?;
        let last = self.visible.load(Acquire);
        if is_synced {
            self.synced.fetch_max(last, Release);
        }
        if self.is_interrupted() {
            self.check_no_later_epoch()?;
        }

        self.detach_manifest();
        self.manifest.lock().state.logs.clear();
        let name = self.with_room(|| {
            self.flush_all()?;
            let name = self.new_name(FileKind::Manifest);
            self.manifest.lock().close(name).map(|()| name)
        })?;
        self.synced.fetch_max(last, Release);
        if let Some(rounds) = &self.rounds
            && let Err(error) = rounds.check().and_then(|()| self.round())
        {
            // The dead files stay for the next open to remove.
            if rounds.stable.load(Acquire) == last {
                return Ok(());
            }
            let what = "the store is closed, but its last writes are not stable";
            return Err(error.leading_to(ErrorKind::OutcomeUnknown, what));
        }
        // Where locks exclude no one, files of a later epoch are another instance's.
        let mut files = self.tables.directory.list()?.files;
        files.retain(|file| *file < name);
        self.remove_dead_files(&files);
        self.fit_reserve();
        self.tables.directory.sync_names()
    }

    /// Lets go of every file and MemTable, though handles to the store may live on.
    pub(crate) fn release(&self) {
        self.manifest.lock().detach();
        *self.open_log.lock() = None;
        *self.spare_wal.lock() = None;
        self.rounds.iter().for_each(|rounds| rounds.end());
        if let Ok(empty) = crate::memtable::MemTable::new(0, Default::default(), None) {
            let _ = self.install(Vec::new(), |view| {
                (view.active, view.frozen, view.version) =
                    (empty.into(), Vec::new(), Default::default());
            });
        }
    }
}
