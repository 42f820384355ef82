//! Replacing the MANIFEST as a whole: at an open, at a close, after a failure, and under a new key.

use std::collections::BTreeSet;

use authcrypto::Secret;

use super::Tree;
use crate::Result;
use crate::config::{KeyFile, Witnesses};
use crate::freshness::Lineage;
use crate::key::Sequence;
use crate::storage::{FileKind, FileName};
use crate::version::{Change, LogMeta};

/// What a key rotation changes in the MANIFEST.
pub(crate) struct KeyChange<'a> {
    pub(crate) key: &'a KeyFile,
    pub(crate) heartbeat_key: &'a Secret,
    /// The open log, which is empty, and so can be dropped with its key.
    pub(crate) old_log: FileName,
    pub(crate) new_log: LogMeta,
}

impl Tree {
    /// Stops writing to the MANIFEST. From here on, changes count only once a new one holds them.
    pub(crate) fn detach_manifest(&self) {
        self.manifest.lock().detach();
    }

    /// Starts a MANIFEST that names no log but `log`. Tables hold every commit up to `flushed`.
    pub(crate) fn start_manifest(&self, log: &LogMeta, flushed: Sequence) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let _guard = self.health.halt_on_panic();
        self.health.check_not_failed()?;
        manifest.drop_logs_but(log.name);
        manifest.state.apply(Change::Flushed(flushed));
        manifest.state.apply(Change::PlaceLog(log.clone()));
        manifest.supersede(self.new_name(FileKind::Manifest))
    }

    /// Writes a MANIFEST of the state as it is, logs and all, and leaves it detached. Returns the
    /// files that it has set free.
    pub(crate) fn save_state(&self) -> Result<Vec<FileName>> {
        let mut manifest = self.manifest.lock();
        let _guard = self.health.halt_on_panic();
        self.health.check_not_failed()?;
        manifest.supersede(self.new_name(FileKind::Manifest))?;
        manifest.detach();
        Ok(manifest.take_unnamed())
    }

    /// Ends the interruption if the new MANIFEST is still sound, and says whether it is. A merge
    /// that was under way may have failed on that one too, and its tables are then in doubt.
    pub(crate) fn end_interruption(&self) -> bool {
        let mut manifest = self.manifest.lock();
        if manifest.is_detached() {
            return false;
        }
        manifest.take_unnamed().into_iter().for_each(|name| self.trash().add(name));
        self.health.end_interruption();
        true
    }

    /// Forgets the files that the MANIFEST has set free, for an open that removes all dead files.
    pub(crate) fn forget_unnamed_files(&self) {
        self.manifest.lock().take_unnamed();
    }

    /// Removes those of `files` that the synced MANIFEST does not name. With witnesses, a round has
    /// succeeded since it was synced.
    pub(crate) fn remove_dead_files(&self, files: &BTreeSet<FileName>) {
        let manifest = self.manifest.lock();
        self.directory().discard_all_but(files, &manifest.live_files());
    }

    /// Drops every log from the detached MANIFEST, for a close that flushes all that they hold.
    pub(crate) fn forget_logs(&self) {
        self.manifest.lock().state.logs.clear();
    }

    /// Writes the MANIFEST of a closed store, and returns its name.
    pub(crate) fn close_manifest(&self) -> Result<FileName> {
        let name = self.new_name(FileKind::Manifest);
        self.manifest.lock().close(name).map(|()| name)
    }

    /// Starts a MANIFEST under a new root key, and returns the old one's name. If the key names
    /// another register, the MANIFEST keeps the secret that `old_register` returns.
    pub(crate) fn change_key(
        &self,
        change: KeyChange<'_>,
        old_register: impl FnOnce() -> Result<Secret>,
    ) -> Result<FileName> {
        let KeyChange { key, heartbeat_key, old_log, new_log } = change;
        let mut manifest = self.manifest.lock();
        let _guard = self.health.halt_on_panic();
        self.health.check_not_failed()?;
        self.health.check_not_interrupted()?;
        manifest.state.logs.retain(|log| log.name != old_log);
        manifest.state.apply(Change::PlaceLog(new_log));
        manifest.state.identity.heartbeat_keys.push(heartbeat_key.clone());
        let register = key.witnesses().map(Witnesses::id);
        if manifest.state.register != register {
            manifest.state.register = register;
            manifest.state.retiring = Some(old_register()?);
        }
        // A failure halts the store under the lock, as either of two files may now be the MANIFEST.
        let rotated = manifest.rotate(self.new_name(FileKind::Manifest), key.root());
        rotated.map_err(|cause| self.health.halt(&cause))
    }

    /// Drops the secret of the register that a key rotation has left. That register is retired,
    /// and the new one covers all that it did.
    pub(crate) fn forget_old_register(&self) -> Result<()> {
        if self.manifest.lock().state.retiring.is_none() {
            return Ok(());
        }
        self.install(vec![Change::Retiring(None)], |_| {})?;
        // A close may have detached the MANIFEST, and then the change is not durable yet.
        self.health.check_writable()
    }

    /// Has the next MANIFEST name no register. The one that this names is retired.
    pub(crate) fn drop_register(&self) {
        self.manifest.lock().state.register = None;
    }

    /// Gives an empty store its `tables` and `lineage` in one step, and has it go on from `last`.
    /// Readers are not shown the tables, so the store must be closed next. The caller holds the
    /// log.
    pub(crate) fn ingest(
        &self,
        tables: Vec<Change>,
        lineage: Lineage,
        last: Sequence,
    ) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let _guard = self.health.halt_on_panic();
        manifest.state.lineage = lineage;
        tables.into_iter().for_each(|table| manifest.state.apply(table));
        manifest.state.apply(Change::Flushed(last));
        let old = manifest.rewrite(self.new_name(FileKind::Manifest));
        self.trash().add(old.map_err(|cause| self.health.halt(&cause))?);
        self.set_visible(last);
        Ok(())
    }
}
