//! `restore`, and the part of it that `unseal --restore` does too.

use std::path::Path;

use lsm::backup::{Backups, Part, Restore};
use lsm::{ErrorKind, KeyFile};
use serde_json::json;

use super::join::{Joined, join};
use super::source;
use crate::args::{RestoreArgs, RestoreManner, StoreArgs};
use crate::failure::{Failure, Result};
use crate::output;
use crate::progress::Progress;
use crate::store::{Location, local};

/// The backup that is to be restored.
pub struct Chosen {
    pub backups: Backups,
    pub number: u64,
    /// The key that `--backup-key-file` names.
    pub key: Option<KeyFile>,
}

pub fn restore(store: &StoreArgs, args: RestoreArgs) -> Result<()> {
    let RestoreArgs { backup, accept_loss, manner } = args;
    // This comes first, so that no directory is made for nothing.
    let chosen = Chosen::new(&backup.from, backup.number, &manner, store)?;
    let mut restore = chosen.key.iter().fold(Restore::default(), Restore::backup_key);
    restore = accept_loss.into_iter().fold(restore, Restore::accept_loss);
    restore = if manner.replace { restore.replace() } else { restore };
    restore = if manner.as_new { restore.as_new_store() } else { restore };

    let Location { storage, key, mut options } = local::new_location(store)?;
    // One of these logs may be the last copy of a write.
    if replication::has_logs(&*storage) {
        return Err(Failure::usage(format_args!(
            "{} has the Raft logs of a cluster's member; restore into an empty directory",
            storage.label()
        )));
    }
    let number = chosen.number;
    // The restore says what is wrong with a backup that cannot be opened.
    let joined = chosen.join_shards(&chosen.parts(&key).unwrap_or_default(), &manner, store)?;
    match &joined {
        Some(joined) => {
            options = options.expect(joined.heartbeat.clone());
            restore = restore.backup_key(&joined.key);
        }
        None => restore = restore.number(number),
    }
    let source = joined.as_ref().map_or(&chosen.backups, |joined| &joined.backups);
    let progress = Progress::new("Restoring");
    let restored =
        source.restore(storage, &key, options, restore, |step| progress.set(step.done, step.total));
    drop(progress);
    let db = restored.map_err(|error| chosen.advise(error.kind(), error.into(), &key))?;
    let resumed = db.stats().sequence;
    db.close()?;
    output::note(format_args!(
        "Restored backup {number}. The store goes on from sequence {resumed}."
    ));
    output::report_only_json(json!({ "number": number, "sequence": resumed }))
}

impl Chosen {
    pub fn new(
        from: &Path,
        number: Option<u64>,
        manner: &RestoreManner,
        store: &StoreArgs,
    ) -> Result<Self> {
        let backups = source::open(from, store)?;
        if backups.numbers()?.is_empty() {
            return Err(Failure::other(format!("{} holds no backup", from.display())));
        }
        let number = source::choose(&backups, number)?;
        let key = manner.backup_key_file.as_deref().map(local::key).transpose()?;
        Ok(Self { backups, number, key })
    }

    /// Opens the backup. `key` is the one that the store is to have.
    pub fn parts(&self, key: &KeyFile) -> lsm::Result<Vec<Part>> {
        self.backups.parts(self.number, self.key.as_ref().unwrap_or(key))
    }

    /// If the `parts` are those of a cluster with several shards, makes one store's backup from them.
    pub fn join_shards(
        &self,
        parts: &[Part],
        manner: &RestoreManner,
        store: &StoreArgs,
    ) -> Result<Option<Joined>> {
        let scratch = manner.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let sharded = parts.split_first().filter(|(_, shards)| !shards.is_empty());
        sharded.map(|it| join(&self.backups, it, store, &scratch)).transpose()
    }

    /// Adds the way out to a restore's `failure` of this `kind`.
    pub fn advise(&self, kind: ErrorKind, failure: Failure, key: &KeyFile) -> Failure {
        match kind {
            ErrorKind::AlreadyExists => {
                failure.with_note("To lose it and restore there, add --replace.")
            }
            ErrorKind::RolledBack if key.witnesses().is_some() => {
                failure.with_note("Name it with --accept-loss, or use --as-new and a new key file.")
            }
            ErrorKind::WrongKey if self.key.is_none() => {
                failure.with_note("If the key was rotated since the backup, add --backup-key-file.")
            }
            _ => source::with_choices(failure, &self.backups),
        }
    }
}
