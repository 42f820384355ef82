//! Making a store from a backup.
//!
//! The tables are copied under a new epoch's names, and verified where they have landed. Only then
//! is a MANIFEST written. Until it is whole, whatever store was there is as it was.

use std::sync::Arc;

use super::{Backups, CHUNK, Part, catalog};
use crate::freshness::{Epoch, Lineage};
use crate::key::{KeyspaceId, MAX_SEQUENCE};
use crate::keyspace::{LOG_POSITION, decode_log_position};
use crate::lookup::Lookup;
use crate::pointer::Value;
use crate::recovery::assembly::{self, Assembly};
use crate::recovery::newest_manifest;
use crate::storage::{Directory, FileKind, FileName, Listing, Storage, manifest_names};
use crate::table::SealedFile;
use crate::values::{DataFile, DataFileMeta};
use crate::version::{Identity, State};
use crate::witness::{Quorum, Witnesses};
use crate::{Db, Error, ErrorKind, Heartbeat, KeyFile, Options, Progress, Result};

/// What to restore, and as what. By default the [newest](Backups::newest) backup is restored as the
/// same store, into a directory that holds none.
#[derive(Debug, Default, Clone)]
#[non_exhaustive]
#[must_use]
pub struct Restore {
    number: Option<u64>,
    backup_key: Option<KeyFile>,
    replaces: bool,
    lost: Option<Heartbeat>,
    is_new: bool,
    part: Option<Part>,
}

impl Restore {
    /// Restores the backup with this number, instead of the newest.
    pub fn number(self, number: u64) -> Self {
        Self { number: Some(number), ..self }
    }

    /// Restores only this one of the backup's [parts](Backups::parts). No part of the stable API.
    #[doc(hidden)]
    pub fn part(self, part: Part) -> Self {
        Self { part: Some(part), ..self }
    }

    /// The key that the store had when the backup was made, if it has another now.
    ///
    /// If that key names another register than the current key does, the old register must have
    /// been retired. Giving a key without witnesses skips this check.
    pub fn backup_key(self, key: impl Into<KeyFile>) -> Self {
        Self { backup_key: Some(key.into()), ..self }
    }

    /// Takes the place of a store that is there, whose contents are then lost.
    pub fn replace(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Gives up the history that reached `heartbeat`, and replaces any store that is there. With
    /// witnesses this is required, and must name the heartbeat that they hold, so it works once.
    pub fn accept_loss(self, heartbeat: Heartbeat) -> Self {
        Self { lost: Some(heartbeat), replaces: true, ..self }
    }

    /// Makes another store with the same contents. It satisfies none of the first one's heartbeats,
    /// and touches none of its witnesses.
    pub fn as_new_store(self) -> Self {
        Self { is_new: true, ..self }
    }
}

impl Backups {
    /// Restores a backup into `target`, under `key`, and opens it. Sequence numbers jump forward.
    /// An [expected](Options::expect) heartbeat is checked against the backup.
    ///
    /// A crash leaves the store that was there, the restored one, or a directory that is refused as
    /// [unfinished](ErrorKind::Unfinished), or as rolled back while witnesses hold a heartbeat of
    /// the lost store. The same call then starts afresh.
    ///
    /// # Errors
    ///
    /// The errors of [`verify`](Self::verify) for the backup, those of [`Db::open`] for the
    /// restored store, and these:
    ///
    /// - `AlreadyExists` if `target` holds a store that `restore` does not replace.
    /// - `InvalidInput` if `target` holds other files, if `options` ask for anything but a plain
    ///   open for writing, if the store or the register that `key` names does not fit `restore`,
    ///   or if the backup is of a cluster with several shards.
    /// - `RolledBack` if the witnesses hold a heartbeat whose loss `restore` does not
    ///   [accept](Restore::accept_loss).
    pub fn restore(
        &self,
        target: Arc<dyn Storage>,
        key: impl Into<KeyFile>,
        mut options: Options,
        restore: Restore,
        mut report: impl FnMut(Progress),
    ) -> Result<Db> {
        let key = key.into();
        let directory = Directory::new(Arc::clone(&target));
        options.check_plain_open("a restore")?;
        let backup = match &restore.part {
            Some(Part(state)) => State::clone(state),
            None => {
                let backup_key = restore.backup_key.as_ref().unwrap_or(&key);
                let [only] = <[_; 1]>::try_from(self.open(restore.number, backup_key)?.1)
                    .map_err(|_| catalog::several_shards("the backup"))?;
                only
            }
        };
        for expected in std::mem::take(&mut options.expected) {
            backup.freshness().check(&expected, backup.flushed)?;
        }
        let lock = directory.lock(false)?;
        let term = check_witnesses(&backup, &key, &options, &restore)?;
        let listing = directory.list()?;
        let last = check_target(&directory, &listing, &key, &options, &restore)?;
        let last = last.max(self.log_position(&backup)?);
        let known_epoch = term.max(backup.lineage.current.number);
        let mut assembly =
            Assembly::begin(&directory, &listing, &key, FileKind::Restoring, known_epoch)?;
        let mut state = restored_state(&backup, &key, &restore, assembly.epoch(), last)?;

        let mut done = 0;
        let total = backup.data_files().map(|meta| meta.size()).sum();
        state.take_copies(&backup, |meta| {
            report(Progress { done, total });
            done += meta.size();
            let name = assembly.next_file(meta.name().kind);
            let source = self.data_file(&backup, meta)?;
            write_copy(source.sealed(), &*directory.create(name)?, name)?;
            // If the copy is damaged, the backup's own file is verified too, so that the error
            // names the file that is at fault.
            let verified =
                backup.identity.open_alone(directory.clone(), &meta.renamed(name))?.verify();
            verified.map(|()| name).map_err(|error| source.verify().err().unwrap_or(error))
        })?;
        assembly.finish(&key, &state)?;
        drop(lock);
        Db::open_assembled(target, &key, options, &state, restore.lost)
    }

    /// The position that a member's backup is at, or 0. Once a cluster has accepted a loss, its
    /// positions and etcd's revisions are far above its members' sequence numbers.
    fn log_position(&self, backup: &State) -> Result<u64> {
        let key = KeyspaceId::SYSTEM.key(LOG_POSITION);
        let metas = backup.tables.values().map(|(_, meta)| meta);
        let mut highest = 0;
        for meta in metas.filter(|meta| backup.is_member && meta.range.contains(&key)) {
            let file = self.data_file(backup, &DataFileMeta::Table(Arc::clone(meta)))?;
            let DataFile::Table(table) = file else { continue };
            let lookup = Lookup { key: &key, hash: table.hash(&key), at: MAX_SEQUENCE };
            if let Some(Value::Inline(value)) = table.get(&lookup)?.map(|found| found.value) {
                highest = highest.max(decode_log_position(value)?);
            }
        }
        Ok(highest)
    }
}

/// Checks that the key file and its witnesses allow this restore. Returns the highest term that the
/// witnesses hold.
fn check_witnesses(
    backup: &State,
    key: &KeyFile,
    options: &Options,
    restore: &Restore,
) -> Result<u64> {
    let refuse = |message: &str| Err(Error::invalid(message));
    if key.store().is_some_and(|store| (store == backup.identity.store) == restore.is_new) {
        return refuse("the key file names a store, and the restore would not make that one");
    }
    match &restore.lost {
        Some(_) if restore.is_new => return refuse("a new store has lost nothing"),
        Some(lost) => backup.freshness().check_origin(lost, true)?,
        None => {}
    }
    let Some(set) = key.witnesses() else {
        let is_waived = backup.register.is_some() && !restore.is_new;
        return if is_waived {
            refuse("the store has witnesses; use its key file, or restore it as a new store")
        } else {
            Ok(0)
        };
    };
    let (term, newest) = Quorum::connect(set, options)?.read_all()?;
    if !restore.is_new {
        newest.iter().try_for_each(|held| held.check_not_moved(None))?;
        let old = restore.backup_key.as_ref().and_then(KeyFile::witnesses);
        if let Some(old) = old.filter(|old| old.id() != set.id()) {
            let way_out = "give the backup's key file without its `witness`, `register` and \
                           `liars` lines";
            check_vacated(old, options, way_out)?;
        }
    }
    match (term, newest) {
        (term, None) if restore.is_new => Ok(term),
        (_, None) => {
            refuse("the witnesses hold no heartbeat of this store; restore it as a new one")
        }
        (_, Some(_)) if restore.is_new => {
            refuse("the key file's register is in use; a new store needs a new key file")
        }
        (term, Some(held)) if Some(&held.heartbeat) == restore.lost.as_ref() => Ok(term),
        (_, Some(held)) => {
            let message = format!(
                "the witnesses hold {}; to restore, accept the loss of just that",
                held.heartbeat
            );
            Err(Error::new(ErrorKind::RolledBack, message))
        }
    }
}

/// Fails unless the `old` register is retired. A key rotation that did not finish leaves it live,
/// and a store could go on there. Whoever has the old key can also make it look live, so the error
/// tells the owner of a `way_out`.
fn check_vacated(old: &Witnesses, options: &Options, way_out: &str) -> Result<()> {
    let way_out = format!("if you are sure that no store goes on under the old key, {way_out}");
    match Quorum::connect(old, options).and_then(|quorum| quorum.confirm_vacated()) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::invalid(format!(
            "the old key's register is not retired, as after a rotation that did not finish; \
             restore with the old key file, or {way_out}"
        ))),
        Err(cause) => {
            // A failure at the old register says nothing about the freshness of the restored store,
            // so it is not reported as a rollback.
            let kind = if cause.is_about_freshness() { ErrorKind::NoQuorum } else { cause.kind() };
            Err(cause
                .leading_to(kind, &format!("the old key's register cannot be read ({way_out})")))
        }
    }
}

/// Checks that the directory may be restored into. Returns the last sequence number in the tables
/// of the store that is there, or 0.
fn check_target(
    directory: &Directory,
    listing: &Listing,
    key: &KeyFile,
    options: &Options,
    restore: &Restore,
) -> Result<u64> {
    let label = &directory.label;
    // A store that an earlier attempt assembled but never published does not count as being there.
    // For a new store, `check_witnesses` has shown that its register holds no heartbeat.
    let is_earlier_attempt = |state: &State| {
        let mark = assembly::unpublished(directory, &listing.files, key, state)?;
        Ok::<_, Error>(restore.is_new && mark.is_some())
    };
    let (there, retiring) =
        match newest_manifest(directory, key, &mut manifest_names(&listing.files)) {
            Ok(Some(manifest)) if is_earlier_attempt(&manifest.state)? => (None, None),
            Ok(Some(manifest)) if manifest.state.is_member => {
                return Err(Error::invalid(format!(
                    "{label} belongs to a cluster's member; restore into an empty directory"
                )));
            }
            Ok(Some(manifest)) => (Some(manifest.state.flushed), manifest.state.retiring.clone()),
            Ok(None) => (None, None),
            Err(error) if error.kind() == ErrorKind::Tampered => (Some(0), None),
            Err(error) => return Err(error),
        };
    if there.is_some() && !restore.replaces {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("{label} already holds a store")));
    }
    if there.is_none() && listing.foreign {
        return Err(Error::invalid(format!(
            "{label} holds other files; a store needs its own directory"
        )));
    }
    if let Some((set, secret)) = key.witnesses().zip(retiring).filter(|_| !restore.is_new) {
        check_vacated(&set.with_register(secret), options, "restore into an empty directory")?;
    }
    Ok(there.unwrap_or(0))
}

/// Builds the restored store's state, without its tables. Its sequence numbers jump past `last`
/// too.
fn restored_state(
    backup: &State,
    key: &KeyFile,
    restore: &Restore,
    epoch: u64,
    last: u64,
) -> Result<State> {
    let mut state = State::new(backup.identity.clone(), backup.compression, backup.lineage.clone());
    state.separation = backup.separation;
    if restore.is_new {
        // The tables' filters were made with the old seed.
        let identity = Identity::generate(key.store(), backup.identity.suite)?;
        state.identity = Identity { filter_seed: backup.identity.filter_seed, ..identity };
        state.lineage = Lineage::default();
    }
    state.lineage.begin(Epoch::new(epoch)?, if restore.is_new { 0 } else { backup.flushed }, &[]);
    state.flushed = state.lineage.accept_loss(restore.lost.as_ref(), last.max(backup.flushed))?;
    state.register = key.witnesses().map(Witnesses::id);
    Ok(state)
}

fn write_copy(
    source: &SealedFile,
    out: &dyn crate::storage::AppendFile,
    name: FileName,
) -> Result<()> {
    let fail = |cause| Error::io("write", name, cause);
    let size = source.size;
    for offset in (0..size).step_by(CHUNK as usize) {
        let mut bytes = vec![0; CHUNK.min(size - offset) as usize];
        source.read(offset, &mut bytes)?;
        out.append(&bytes).map_err(fail)?;
    }
    out.sync().map_err(fail)
}
