//! A clean close leaves tables and one MANIFEST whose header gives its length. No log is left
//! open, so after it any changed byte is an error.

use super::{Engine, Worker};
use crate::tree::View;
use crate::{ErrorKind, Result};

impl Engine {
    /// Ends the `workers`, makes all durable, and lets go of every file, even after a failure.
    pub(crate) fn close(&self, workers: Vec<Worker>) -> Result<()> {
        // The close adds a table to level 0. Without this wait, processes that end sooner than a
        // compaction does would grow that level for ever. If it fails, `write_out` says why.
        let _ = self.scheduler.wait_until(View::can_close);
        // Likewise for garbage. It is enough that each process frees some.
        let dead = self.tree.view().version.values.dead_bytes;
        let _ = self.scheduler.wait_until(|view| {
            view.version.values.dead_bytes < dead || !self.compactor.is_far_behind(&view.version)
        });
        self.health.close();
        self.publisher.wake();
        workers.into_iter().for_each(Worker::join);
        let closed = if self.config.read_only { Ok(()) } else { self.write_out() };
        self.release();
        closed.inspect(|()| tracing::debug!(sequence = self.tree.visible(), "closed the store"))
    }

    /// Moves all that the logs hold into tables, and writes the last MANIFEST.
    fn write_out(&self) -> Result<()> {
        // These two locks wait for a commit or a compaction that is under way on a caller's thread.
        let wal = self.log.lock().take();
        let _no_merge = self.compactor.lock();
        // Even if the store has failed, what was acknowledged should reach the disk.
        let synced = wal.as_ref().map_or(Ok(()), |wal| wal.give_up());
        // If it is only interrupted, the tables that are written next take the log's place.
        let is_synced = synced.inspect_err(|cause| drop(self.health.interrupt(cause))).is_ok();
        self.health.check_not_failed()?;
        let last = self.tree.visible();
        if is_synced {
            self.syncer.note_synced(last);
        }
        if self.health.is_interrupted() {
            self.resumer.check_no_later_epoch()?;
        } else if let Some(wal) = wal.filter(|_| is_synced) {
            wal.offer_to(&self.tree.view().active);
        }

        self.resumer.detach_manifest();
        self.tree.forget_logs();
        let manifest = self.space.with_room(|| {
            self.flusher.flush_all()?;
            self.tree.close_manifest()
        })?;
        self.syncer.note_synced(last);
        if let Err(error) = self.publisher.check_quorum().and_then(|()| self.publisher.run_round())
        {
            // The dead files stay for the next open to remove.
            if self.publisher.stable()? == last {
                return Ok(());
            }
            let what = "the store is closed, but its last writes are not stable";
            return Err(error.leading_to(ErrorKind::OutcomeUnknown, what));
        }
        // Where locks exclude no one, files of a later epoch are another instance's.
        let mut files = self.tree.directory().list()?.files;
        files.retain(|file| *file < manifest);
        self.tree.remove_dead_files(&files);
        self.space.fit_reserve();
        self.tree.directory().sync_names()
    }

    /// Lets go of every file and MemTable, though handles to the store may live on.
    fn release(&self) {
        self.tree.detach_manifest();
        self.syncer.detach();
        self.resumer.release();
        self.publisher.end();
        self.tree.release();
    }
}
