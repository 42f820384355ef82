//! Making the backup of a cluster with several shards into that of one store, which `restore` then takes.

use std::path::Path;
use std::sync::Arc;

use lsm::backup::{Backups, Part, Restore};
use lsm::{Db, Heartbeat, KeyFile, Options};
use machine::Joining;
use tempfile::TempDir;

use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::store::{local, place};

/// The backup of one store, in a directory that is removed with it.
pub struct Joined {
    pub backups: Backups,
    /// The backup and all else in the scratch directory are under this key, which is never stored. So
    /// the host can pass none of it off as the restored store.
    pub key: KeyFile,
    /// The restore must expect this, as the directory's host could put another backup there.
    pub heartbeat: Heartbeat,
    _dir: TempDir,
}

/// Joins the `first` group and the `shards` of one of the `backups`, and checks `--expect`. Nothing in
/// `scratch` is trusted.
pub fn join(
    backups: &Backups,
    (first, shards): (&Part, &[Part]),
    store: &StoreArgs,
    scratch: &Path,
) -> Result<Joined> {
    let new_directory = || {
        let made = tempfile::Builder::new().prefix("sealstone-restore-").tempdir_in(scratch);
        let dir = made.map_err(|cause| {
            Failure::other(format_args!("cannot use {}", scratch.display())).because(cause)
        })?;
        Ok::<_, Failure>((place::open(dir.path(), store, false)?, dir))
    };
    let options = local::options(&StoreArgs { expect: None, ..store.clone() })?;
    let key = KeyFile::generate()?;
    let restore = |part: &Part, options: Options| {
        let (storage, dir) = new_directory()?;
        let restore = Restore::default().part(part.clone());
        Ok::<_, Failure>((Arc::new(backups.restore(storage, &key, options, restore, |_| {})?), dir))
    };
    let progress = Progress::of_steps("Joining the shards");
    progress.set(0, 2 * shards.len() as u64);
    let (whole, whole_dir) = restore(first, local::options(store)?)?;
    let mut joining = Joining::new(whole.clone())?;
    let mut surveyed = Vec::new();
    for part in shards {
        progress.count_one();
        let (shard, dir) = restore(part, options.clone())?;
        joining.survey(shard.clone())?;
        // All shards have one key, and only this tells their directories apart.
        surveyed.push((shard.heartbeat()?, dir));
        shard.close()?;
    }
    for (heartbeat, dir) in surveyed {
        progress.count_one();
        joining.add(Arc::new(Db::open(&dir, &key, options.clone().expect(heartbeat))?))?;
    }
    joining.finish()?;
    let (storage, dir) = new_directory()?;
    let joined =
        Joined { backups: Backups::new(storage), key, heartbeat: whole.heartbeat()?, _dir: dir };
    whole.back_up(&joined.backups, |_| {})?;
    whole.close()?;
    drop(whole_dir);
    Ok(joined)
}
