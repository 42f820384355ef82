//! Opening a store.
//!
//! - An open locks, checks format and key, verifies the logs, checks freshness, and only then
//!   writes.
//! - It writes only new files, under a new epoch's names. They count from the moment at which the
//!   new MANIFEST is whole, so recovery may itself crash any number of times.
//! - It moves all that it replays into tables or, if there is no room for them yet, records where
//!   each log ends. So a tail that was hidden from one recovery can never stand in for later
//!   writes.

use std::collections::BTreeSet;

use super::Engine;
use crate::config::{Config, Intent, Witnesses};
use crate::freshness::NO_REGISTER;
use crate::key::Sequence;
use crate::recovery::{self, Admitted, Found, Replay};
use crate::storage::{Directory, FileName};
use crate::version::LogMeta;
use crate::witness::Claim;
use crate::{Error, KeyFile, Options, Result};

impl Engine {
    /// Opens the store, after creating it if `creates`. The caller holds the directory's lock.
    pub(crate) fn open(
        directory: &Directory,
        key: &KeyFile,
        options: &Options,
        config: Config,
        creates: bool,
    ) -> Result<Self> {
        let Admitted { found, intent, epoch, published, claim, retiring } =
            recovery::admit(directory, key, options, creates)?;
        let Found { mut manifest, files, mut last, torn_bytes } = found;

        let logs = manifest.state.logs.clone();
        if !logs.is_empty() {
            let changes = last - manifest.state.flushed;
            tracing::info!(logs = logs.len(), changes, "recovering a store that was not closed");
        }
        let live = manifest.live_files();
        let synced: Vec<_> = logs.iter().map(|log| log.name).chain([manifest.name]).collect();
        if config.read_only {
            // A read-only store may only issue heartbeats for synced state, and a killed writer may
            // have left these files unsynced.
            directory.sync_existing(synced.iter().copied())?;
        } else {
            let state = &mut manifest.state;
            state.lineage.begin(epoch, last, &published);
            if let Intent::AcceptLoss(lost) = &intent {
                last = state.lineage.accept_loss(Some(lost), last)?;
            }
            state.retiring.take_if(|_| retiring.is_none());
            state.register = key.witnesses().map(Witnesses::id);
            state.compression = options.compression.unwrap_or(state.compression);
            state.separation = options.separation.unwrap_or(state.separation);
        }
        let engine = Self { torn_bytes, ..Self::new(directory.clone(), manifest, config)? };
        // An open that finds no room removes dead files, but only once what dropped them is synced.
        let make_room = || {
            directory.sync_existing(synced.iter().copied())?;
            // A later owner may need any of the files, until the witnesses hold this epoch.
            if claim.is_none() {
                directory.discard_all_but(&files, &live);
            }
            Ok(())
        };
        let recovered = match engine.recover(&logs, last, make_room) {
            // An accepted loss jumps past the logs, so it cannot keep them.
            Ok(Err(cause)) if !matches!(intent, Intent::AcceptLoss(_)) => {
                make_room().and_then(|()| engine.begin_without_room(&cause))
            }
            recovered => recovered.flatten(),
        };
        recovered.map_err(|error| match &claim {
            Some(claim) => claim.blame(error),
            None => error,
        })?;
        match claim {
            Some(claim) if matches!(intent, Intent::Leave) => {
                // The registers are retired first, so that the store never opens with and without.
                let heartbeat = engine.freshness.issue(last)?;
                let retire = |it: &Claim| it.publish(heartbeat.clone(), Some(NO_REGISTER));
                retiring.iter().chain([&claim]).try_for_each(retire)?;
                engine.tree.drop_register();
            }
            Some(claim) => engine.publisher.start(claim, retiring, last)?,
            None => {}
        }
        if !engine.config.read_only {
            engine.clean_up(&files)?;
        }
        engine.report_open();
        Ok(engine)
    }

    /// Replays the logs and, unless the store is read-only, begins its epoch at `last`. The inner
    /// error is a lack of space for that.
    fn recover(
        &self,
        logs: &[LogMeta],
        last: Sequence,
        make_room: impl Fn() -> Result<()>,
    ) -> Result<Result<()>> {
        self.space.adopt_reserve()?;
        let replay = Replay::new(&self.config, &self.flusher, &self.tree);
        replay.all(logs, make_room).inspect_err(|_| self.discard_own_tables())?;
        self.tree.set_visible(last);
        self.syncer.restart_at(last);
        if self.config.read_only {
            return Ok(Ok(()));
        }
        let begun = match self.space.with_room(|| self.flusher.flush_all()) {
            Err(cause) if !cause.is_out_of_space() => {
                self.discard_own_tables();
                return Err(cause);
            }
            Err(cause) => Err(cause),
            Ok(()) => {
                self.space.with_room(|| self.resumer.start_afresh(&mut self.log.lock(), last))
            }
        };
        match begun {
            Err(cause) if cause.is_out_of_space() => Ok(Err(cause)),
            Err(cause) => Err(cause),
            Ok(()) => {
                self.tree.forget_unnamed_files();
                Ok(Ok(()))
            }
        }
    }

    /// Begins the epoch with no more than a MANIFEST, which keeps the logs. Writes stay interrupted
    /// until those are flushed.
    fn begin_without_room(&self, cause: &Error) -> Result<()> {
        self.resumer.save_state().map_err(Error::naming_lack_of_space)?;
        self.health.interrupt(cause);
        Ok(())
    }

    /// Removes the tables that a failed open has flushed, which no MANIFEST names.
    fn discard_own_tables(&self) {
        let view = self.tree.view();
        let names = view.version.data_files().map(|file| file.sealed().name());
        for name in names.filter(|name| !self.config.read_only && name.epoch == self.tree.epoch()) {
            self.tree.directory().discard(name);
        }
    }

    /// Removes those of the earlier `files` that are dead, and sets up the reserve. The epoch has
    /// begun, and any witnesses hold it.
    fn clean_up(&self, files: &BTreeSet<FileName>) -> Result<()> {
        if self.health.is_interrupted() {
            self.tree.remove_dead_files(files);
            // If there is still no room, the store is open all the same, for reads.
            let _ = self.space.hold_base().and_then(|()| self.resumer.resume(&mut self.log.lock()));
            self.health.check_not_halted()?;
            self.tree.forget_old_register()?;
        } else {
            self.tree.forget_old_register()?;
            self.tree.remove_dead_files(files);
        }
        self.space.fit_reserve();
        self.scheduler.seek_room_if_out();
        Ok(())
    }

    fn report_open(&self) {
        if self.torn_bytes > 0 {
            let bytes = self.torn_bytes;
            tracing::warn!(bytes, "dropped the torn tail of a log, as a crash leaves it");
        }
        let version = self.tree.version();
        tracing::info!(
            epoch = self.tree.epoch(),
            sequence = self.tree.visible(),
            tables = version.tables().count(),
            bytes = version.file_bytes + version.values.bytes(),
            read_only = self.config.read_only,
            witnessed = self.publisher.is_active(),
            "opened the store"
        );
    }
}
