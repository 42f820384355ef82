//! Creating, opening and closing a store.
//!
//! - An open locks, checks format and key, verifies the logs, checks freshness, and only then writes.
//! - It writes only new files, under a new epoch's names. They count from the moment at which the
//!   new MANIFEST is whole, so recovery may itself crash any number of times.
//! - It moves all that it replays into tables or, if there is no room for them yet, records where
//!   each log ends. So a tail that was hidden from one recovery can never stand in for later writes.
//! - A missing or emptied store is never made anew. Only `create` makes one.

mod admit;
mod close;
mod inspect;
mod replay;
mod resume;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use self::admit::{Admitted, Gate};
use self::inspect::{Found, inspect};
pub(crate) use self::inspect::{manifest_names, newest_manifest, no_manifest};
use crate::api::{Config, Intent};
use crate::engine::Engine;
use crate::freshness::Lineage;
use crate::key::Sequence;
use crate::storage::{Directory, FileKind, FileName};
use crate::version::{Identity, Log, Manifest, State};
use crate::witness::{Claim, Quorum, Rounds, Witnesses};
use crate::{Error, ErrorKind, KeyFile, Options, Result};

/// Opens the store, after creating it if `creates`. The caller holds the lock.
pub(crate) fn open(
    directory: &Directory,
    key: &KeyFile,
    options: &Options,
    config: Config,
    creates: bool,
) -> Result<Arc<Engine>> {
    let quorum = key.witnesses().map(|set| Quorum::connect(set, options).map(Arc::new));
    let gate = Gate { directory, key, options, quorum: quorum.transpose()? };
    let mut intent = options.intent.clone();
    if creates {
        create(&gate)?;
        if gate.quorum.is_some() {
            intent = Intent::Enroll { from: None, abandon: false };
        }
    }
    let Admitted { found, epoch, published, claim, retiring } = gate.admit(&intent)?;
    let Found { mut manifest, files, mut last, torn_bytes } = found;

    let logs = manifest.state.logs.clone();
    let live: BTreeSet<_> = manifest.state.files().chain([manifest.name]).collect();
    let synced: Vec<_> = logs.iter().map(|log| log.name).chain([manifest.name]).collect();
    if config.read_only {
        // Its heartbeats must be for synced state, and a killed writer may have left some unsynced.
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
    }
    let mut engine = Engine::new(directory.clone(), manifest, config)?;
    // For an open that finds no room. Dead files go only once what dropped them is synced.
    let make_room = || {
        directory.sync_existing(synced.iter().copied())?;
        // A later owner may need any of the files, until the witnesses hold this epoch.
        if claim.is_none() {
            discard_all_but(directory, &files, &live);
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
    engine.rounds = claim.map(|claim| engine.publish_first(claim, retiring, last)).transpose()?;
    if !engine.config.read_only {
        if engine.is_interrupted() {
            engine.remove_dead_files(&files);
            // If there is still no room, the store is open all the same, for reads.
            let _ = engine.space.hold_base().and_then(|()| engine.resume(&mut engine.wal.lock()));
            engine.check_not_halted()?;
            engine.forget_old_register()?;
        } else {
            engine.forget_old_register()?;
            engine.remove_dead_files(&files);
        }
        engine.fit_reserve();
        engine.seek_room_if_out();
    }
    if torn_bytes > 0 {
        tracing::warn!(bytes = torn_bytes, "dropped the torn tail of a log, as a crash leaves it");
    }
    engine.counters.torn_bytes.store(torn_bytes, Relaxed);
    Ok(Arc::new(engine))
}

/// A directory that is gone is a rollback, if witnesses know of a store.
pub(crate) fn explain_absence(
    error: Error,
    directory: &Directory,
    key: &KeyFile,
    options: &Options,
) -> Error {
    let Some(set) = key.witnesses().filter(|_| error.kind() == ErrorKind::NotAStore) else {
        return error;
    };
    match Quorum::connect(set, options).and_then(|quorum| quorum.read()) {
        Ok((_, Some(_))) => admit::wiped(directory),
        _ => error,
    }
}

/// Writes an empty, closed store in epoch 0.
fn create(gate: &Gate<'_>) -> Result<()> {
    let Gate { directory, key, options, quorum } = gate;
    let is_published = quorum.as_ref().map(|quorum| quorum.read()).transpose()?;
    let is_published = is_published.is_some_and(|(_, newest)| newest.is_some());
    let (listing, label) = (directory.list()?, &directory.label);
    let is_absent = |kind| matches!(kind, ErrorKind::NotAStore | ErrorKind::Unfinished);
    match inspect(directory, key, &[]) {
        Err(error) if is_absent(error.kind()) && is_published => {
            return Err(admit::wiped(directory));
        }
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Unfinished) => {
            return Err(error);
        }
        Err(error) if error.kind() == ErrorKind::NotAStore => {}
        Ok(found) if !is_published && was_never_opened(&found) => {}
        // Its first heartbeat may yet reach a witness, so it keeps its identity.
        Ok(found)
            if !is_published
                && gate.is_unfinished(&found)
                && found.manifest.state.identity.suite == options.suite =>
        {
            return Ok(());
        }
        _ => {
            let message = format!("{label} already holds a store");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
    }
    if listing.foreign {
        return Err(Error::invalid(format!(
            "{label} holds other files; a store needs its own directory"
        )));
    }
    // What is there can only be left from a creation that failed halfway.
    let number = listing.files.iter().map(|name| name.number).max().unwrap_or(0).saturating_add(1);
    let name = FileName { epoch: 0, number, kind: FileKind::Manifest };
    let identity = Identity::generate(key.store(), options.suite)?;
    let mut state =
        State::new(identity, options.compression.unwrap_or_default(), Lineage::default());
    state.register = key.witnesses().map(Witnesses::id);
    Manifest::create(directory, key.root(), name, &state)
}

fn was_never_opened(found: &Found) -> bool {
    found.manifest.name.epoch == 0 && found.files.iter().all(|name| name.kind != FileKind::Table)
}

impl Engine {
    /// Replays the logs and, unless the store is read-only, begins its epoch at `last`. The inner
    /// error is a lack of space for that.
    fn recover(
        &self,
        logs: &[Log],
        last: Sequence,
        make_room: impl Fn() -> Result<()>,
    ) -> Result<Result<()>> {
        self.space.adopt_reserve()?;
        self.replay(logs, make_room).inspect_err(|_| self.discard_own_tables())?;
        self.visible.store(last, Release);
        self.synced.store(last, Release);
        if self.config.read_only {
            return Ok(Ok(()));
        }
        let flushed = self.with_room(|| self.flush_all());
        let begun = match flushed {
            Err(cause) if !cause.is_out_of_space() => {
                self.discard_own_tables();
                return Err(cause);
            }
            Err(cause) => Err(cause),
            Ok(()) => self.with_room(|| self.start_afresh(&mut self.wal.lock(), last)),
        };
        match begun {
            Err(cause) if cause.is_out_of_space() => Ok(Err(cause)),
            Err(cause) => Err(cause),
            Ok(()) => {
                // The open removes these along with all else that is dead.
                self.manifest.lock().take_unnamed();
                Ok(Ok(()))
            }
        }
    }

    /// Begins the epoch with no more than a MANIFEST, which keeps the logs. Writes stay interrupted
    /// until those are flushed.
    fn begin_without_room(&self, cause: &Error) -> Result<()> {
        self.record_state().map_err(Error::naming_lack_of_space)?;
        self.interrupt(cause);
        Ok(())
    }

    fn discard_own_tables(&self) {
        let (view, epoch) = (self.view.load(), self.freshness.lineage.current.number);
        let names = view.version.tables().map(|table| table.meta.name);
        for name in names.filter(|name| !self.config.read_only && name.epoch == epoch) {
            self.tables.directory.discard(name);
        }
    }

    /// The old register is retired first, so that the store never opens under both.
    fn publish_first(
        &self,
        claim: Claim,
        retiring: Option<Claim>,
        last: Sequence,
    ) -> Result<Rounds> {
        let heartbeat = self.freshness.issue(last)?;
        if let Some(old) = retiring {
            old.publish(heartbeat.clone(), Some(claim.quorum.set.id()))?;
        }
        claim.publish(heartbeat, None)?;
        Ok(Rounds::new(claim, last))
    }

    /// Removes those of `files` that the synced MANIFEST does not name. With witnesses, a round has
    /// succeeded since it was synced.
    fn remove_dead_files(&self, files: &BTreeSet<FileName>) {
        let manifest = self.manifest.lock();
        let live: BTreeSet<_> = manifest.state.files().chain([manifest.name]).collect();
        discard_all_but(&self.tables.directory, files, &live);
    }
}

/// MANIFESTs go first, so that none is left behind without its files.
fn discard_all_but(directory: &Directory, files: &BTreeSet<FileName>, live: &BTreeSet<FileName>) {
    let mut dead: Vec<_> = files.difference(live).copied().collect();
    dead.sort_by_key(|name| name.kind);
    dead.into_iter().for_each(|name| directory.discard(name));
}
