//! Making the backup of a cluster with several shards into that of one store, which `restore` then takes.

use std::path::Path;
use std::sync::Arc;

use lsm::backup::{Backups, Restore};
use lsm::{Db, KeyFile, Options};
use machine::Joining;
use tempfile::TempDir;

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::store::{local, place};

/// One of the backups in a place, with its key.
pub struct Chosen<'a> {
    pub backups: &'a Backups,
    pub number: u64,
    pub key: KeyFile,
}

/// Returns the joined backup, which lasts as long as the directory that comes with it. All files in
/// `scratch` are sealed. `--expect` is checked here.
pub fn join(
    chosen: &Chosen<'_>,
    parts: usize,
    store: &StoreArgs,
    scratch: &Path,
) -> Result<(Backups, TempDir)> {
    let new_directory = || {
        let made = tempfile::Builder::new().prefix("sealstone-restore-").tempdir_in(scratch);
        let dir = made.map_err(|cause| {
            Failure::other(format_args!("cannot use {}", scratch.display())).because(cause)
        })?;
        Ok::<_, Failure>((place::open(dir.path(), store, false)?, dir))
    };
    let (options, key) = (
        local::options(&StoreArgs { expect: None, ..store.clone() })?,
        KeyFile::from(chosen.key.root()),
    );
    let restore = |part: usize, options: Options| {
        let (storage, dir) = new_directory()?;
        let restore = Restore::default().number(chosen.number).part(part);
        Ok::<_, Failure>((
            Arc::new(chosen.backups.restore(storage, &key, options, restore, |_| {})?),
            dir,
        ))
    };
    let mut progress = Progress::new("Joining the shards");
    let mut report = |step: usize| progress.show(format_args!("step {step} of {}", 2 * parts));
    let (whole, whole_dir) = restore(0, local::options(store)?)?;
    let mut joining = Joining::new(whole.clone())?;
    let mut shards = Vec::new();
    for part in 1..parts {
        report(part);
        let (shard, dir) = restore(part, options.clone())?;
        joining.survey(shard.clone())?;
        shard.close()?;
        shards.push(dir);
    }
    for (count, dir) in shards.into_iter().enumerate() {
        report(parts + count);
        joining.add(Arc::new(Db::open(&dir, &key, options.clone())?))?;
    }
    joining.finish()?;
    let (storage, dir) = new_directory()?;
    let joined = Backups::new(storage);
    whole.back_up(&joined, |_| {})?;
    whole.close()?;
    drop(whole_dir);
    Ok((joined, dir))
}
