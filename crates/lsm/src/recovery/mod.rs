//! Creating, opening and closing a store.
//!
//! - An open locks, checks format and key, verifies the logs, checks freshness, and only then writes.
//! - It writes only new files, under a new epoch's names. They count from the moment at which the
//!   new MANIFEST is whole, so recovery may itself crash any number of times.
//! - It moves all that it replays into tables. No log outlives its epoch, so a tail that was hidden
//!   from one recovery can never stand in for later writes.
//! - A missing or emptied store is never made anew. Only `create` makes one.

mod close;
mod replay;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use authcrypto::RootKey;

use crate::api::Config;
use crate::engine::Engine;
use crate::freshness::{Freshness, Lineage};
use crate::storage::{Directory, FileKind, FileName};
use crate::version::{Change, Identity, Manifest, State};
use crate::{Error, ErrorKind, KeyFile, Options, Result};

/// Writes an empty, closed store in epoch 0. The caller holds the lock.
pub(crate) fn create(directory: &Directory, key: &KeyFile, options: &Options) -> Result<()> {
    let (listing, label) = (directory.list()?, &directory.label);
    match find_manifest(directory, key.root(), &listing.files) {
        Err(error) if error.kind() == ErrorKind::NotAStore => {}
        Ok(manifest) if was_never_opened(directory, &manifest, &listing.files) => {}
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        _ => {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{label} already holds a store"),
            ));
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
    let state = State::new(identity, options.compression.unwrap_or_default(), Lineage::default());
    Manifest::create(directory, key.root(), name, &state)
}

fn was_never_opened(
    directory: &Directory,
    manifest: &Manifest,
    files: &BTreeSet<FileName>,
) -> bool {
    manifest.name.epoch == 0
        && files.iter().all(|name| name.kind != FileKind::Table)
        && check_files(directory, manifest, files).is_ok()
}

/// The caller holds the lock.
pub(crate) fn open(
    directory: Directory,
    key: &KeyFile,
    options: &Options,
    config: Config,
) -> Result<Arc<Engine>> {
    let files = directory.list()?.files;
    let mut manifest = find_manifest(&directory, key.root(), &files)?;
    if key.store().is_some_and(|store| store != manifest.state.identity.store) {
        let message =
            format!("the key file names another store than the one in {}", directory.label);
        return Err(Error::new(ErrorKind::WrongKey, message));
    }
    check_files(&directory, &manifest, &files)?;
    let (last, torn_bytes) = replay::find_ends(&directory, &mut manifest.state)?;
    let torn_bytes = torn_bytes + manifest.torn_bytes;
    if let Some(heartbeat) = &options.expected {
        Freshness::new(&manifest.state).check(heartbeat, last)?;
    }

    let logs = manifest.state.logs.clone();
    if config.read_only {
        // Its heartbeats must be for synced state, and a killed writer may have left some unsynced.
        directory.sync_existing(logs.iter().map(|log| log.name).chain([manifest.name]))?;
    } else {
        let state = &mut manifest.state;
        state.lineage.begin(unused_epoch(state.lineage.current.number, &files), last)?;
        state.compression = options.compression.unwrap_or(state.compression);
        state.logs.clear();
    }
    let engine = Engine::new(directory, manifest, config)?;
    if let Err(error) = engine.replay(&logs) {
        let written =
            engine.view.load().version.tables().map(|table| table.meta.name).collect::<Vec<_>>();
        let epoch = engine.freshness.lineage.current.number;
        let is_new = |name: &FileName| !engine.config.read_only && name.epoch == epoch;
        written.into_iter().filter(is_new).for_each(|name| engine.tables.directory.discard(name));
        return Err(error);
    }
    if !engine.config.read_only {
        engine.begin_epoch()?;
        engine.remove_dead_files(&files);
    }
    if torn_bytes > 0 {
        tracing::warn!(bytes = torn_bytes, "dropped the torn tail of a log, as a crash leaves it");
    }
    engine.counters.torn_bytes.store(torn_bytes, Relaxed);
    engine.visible.store(last, Release);
    engine.synced.store(last, Release);
    Ok(Arc::new(engine))
}

/// The newest MANIFEST whose first record is whole.
fn find_manifest(
    directory: &Directory,
    key: &RootKey,
    files: &BTreeSet<FileName>,
) -> Result<Manifest> {
    let manifests = files.iter().rev().filter(|name| name.kind == FileKind::Manifest);
    for &name in manifests.clone() {
        if let Some(manifest) = Manifest::load(directory, key, name)? {
            return Ok(manifest);
        }
    }
    Err(match manifests.clone().next() {
        _ if manifests.filter(|name| name.epoch == 0).count() == files.len() => {
            directory.not_a_store()
        }
        Some(name) => Error::tampered(name, 0, "the MANIFEST is damaged or cut short"),
        None => Error::tampered("MANIFEST", 0, "the file is missing"),
    })
}

fn check_files(
    directory: &Directory,
    manifest: &Manifest,
    files: &BTreeSet<FileName>,
) -> Result<()> {
    if let Some(name) = manifest.state.files().find(|name| !files.contains(name)) {
        return Err(Directory::missing(name));
    }
    // A log gets records only after a synced MANIFEST names it. So a newer one that has any shows
    // that what looked like a torn MANIFEST was once durable.
    let newer_logs =
        files.iter().filter(|name| name.kind == FileKind::Wal && **name > manifest.newest_file);
    for &name in newer_logs {
        if directory.open(name)?.is_longer_than(hashchain::HEADER_LEN as u64)? {
            let reason = format!("the MANIFEST has lost the record that names {name}");
            return Err(Error::tampered(manifest.name, 0, &reason));
        }
    }
    Ok(())
}

/// The first epoch after `current` of which a crashed open has left no file.
fn unused_epoch(current: u64, files: &BTreeSet<FileName>) -> u64 {
    let after = |epoch: u64| epoch.saturating_add(1);
    files
        .iter()
        .fold(after(current), |epoch, name| if name.epoch == epoch { after(epoch) } else { epoch })
}

impl Engine {
    fn begin_epoch(&self) -> Result<()> {
        let wal = self.create_wal()?;
        let mut manifest = self.manifest.lock();
        manifest.state.apply(Change::PlaceLog(wal.log.clone()));
        manifest.rewrite(self.new_name(FileKind::Manifest))?;
        drop(manifest);
        *self.wal.lock() = Some(wal);
        Ok(())
    }

    /// Removes those of `files` that the synced MANIFEST does not name.
    fn remove_dead_files(&self, files: &BTreeSet<FileName>) {
        let manifest = self.manifest.lock();
        let live: BTreeSet<_> = manifest.state.files().chain([manifest.name]).collect();
        // MANIFESTs go first, so that none is left behind without its files.
        let mut dead: Vec<_> = files.difference(&live).collect();
        dead.sort_by_key(|name| name.kind);
        dead.into_iter().for_each(|&name| self.tables.directory.discard(name));
    }
}
