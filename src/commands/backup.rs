//! `backup` and `verify-backup`.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use lsm::ErrorKind;
use lsm::backup::{Added, Backups};
use serde_json::json;

use super::{list_backups, prune, source};
use crate::args::{BackupArgs, BackupChoice, BackupCommand, StoreArgs};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::store::{Access, Remote, local, place};
use crate::{output, size};

/// How often a backup begins anew because a running server has removed a file from its bucket.
const MAX_ATTEMPTS: usize = 5;

/// Where a backup goes, and how many stay there.
struct Destination<'a> {
    to: &'a Path,
    keep: Option<NonZero<usize>>,
}

pub fn run(store: StoreArgs, args: BackupArgs) -> Result<()> {
    match (args.command, args.to, args.keep) {
        (None, Some(to), keep) => back_up(store, &Destination { to: &to, keep }),
        (Some(BackupCommand::Prune(args)), None, None) => prune::prune(&store, &args),
        (Some(BackupCommand::List(args)), None, None) => list_backups::list(&store, &args),
        (Some(BackupCommand::List(_)), ..) => {
            Err(Failure::usage("--to goes after `list`, which takes no --keep"))
        }
        _ => Err(Failure::usage("--to and --keep go after `prune`")),
    }
}

fn back_up(store: StoreArgs, args: &Destination) -> Result<()> {
    let progress = Progress::new("Copying");
    let report = |step: lsm::Progress| progress.set(step.done, step.total);
    let Added { number, bytes, bytes_copied, .. } = match store.endpoint.clone() {
        Some(endpoint) => from_server(&endpoint, store, args, report),
        None => from_files(&store, args, report),
    }?;
    drop(progress);
    output::report(
        format_args!(
            "Backup {number}: {}, of which {} new.",
            size::display(bytes),
            size::display(bytes_copied)
        ),
        json!({ "number": number, "bytes": bytes, "bytes_copied": bytes_copied }),
    )
}

fn from_server(
    endpoint: &str,
    mut store: StoreArgs,
    args: &Destination,
    report: impl FnMut(lsm::Progress),
) -> Result<Added> {
    let key = store.key_file.take().as_deref().map(local::key).transpose()?;
    if key.is_none() && args.keep.is_some() {
        return Err(Failure::usage(
            "--keep needs --key-file, so that no backup is removed for an unverified one",
        ));
    }
    let server = Remote::connect(endpoint, &store)?;
    let mut export = server.wait(server.client.export())?;
    let catalog = export.catalog().to_vec();
    let read = |file: &str, offset| server.wait(export.read(file, offset));
    let added = destination(&store, args)?.add(&catalog, key.as_ref(), read, report)?;
    if key.is_none() {
        output::note("Not verified, for want of --key-file; `verify-backup` does that.");
    }
    Ok(added)
}

/// Backs up a store from its files. A bucket has no lock, so a server may be at work in it and remove
/// a file meanwhile. That is no damage, and the backup begins anew.
fn from_files(
    store: &StoreArgs,
    args: &Destination,
    mut report: impl FnMut(lsm::Progress),
) -> Result<Added> {
    let location = local::any_location(store)?;
    let names = || location.storage.list().ok().map(BTreeSet::from_iter);
    let mut last_failure = None;
    for _ in 0..MAX_ATTEMPTS {
        let before = location.storage.is_remote().then(names).flatten();
        let added = match location.open(Access::Read) {
            Ok(db) => {
                let db = Arc::new(db);
                if db.is_member() && replication::is_split(&db).map_err(Failure::other_error)? {
                    return Err(Failure::usage(
                        "this member's cluster has several shards, which are backed up together, with --endpoint",
                    ));
                }
                if db.is_member() {
                    output::note("This is one member's store, which may be behind its cluster.");
                }
                db.back_up(&destination(store, args)?, &mut report)
            }
            Err(error) => Err(error),
        };
        let may_be_gone = |error: &lsm::Error| {
            error.kind() == ErrorKind::Tampered || error.io_kind() == Some(io::ErrorKind::NotFound)
        };
        let (error, before) = match (added, before) {
            (Err(error), Some(before)) if may_be_gone(&error) => (error, before),
            (added, _) => return Ok(added?),
        };
        // A file is still listed while its objects are being removed. So a failure counts as damage
        // only if it recurs, and no file has gone meanwhile.
        let failure = Some(error.to_string());
        if failure == last_failure && names().is_none_or(|now| now.is_superset(&before)) {
            return Err(error.into());
        }
        last_failure = failure;
    }
    Err(Failure::other(
        "the store's files change faster than they can be copied; back it up with --endpoint",
    ))
}

fn destination(store: &StoreArgs, args: &Destination) -> Result<Backups> {
    let backups = Backups::new(place::open(args.to, store, true)?);
    Ok(args.keep.map(NonZero::get).into_iter().fold(backups, Backups::keeping))
}

pub fn verify(store: &StoreArgs, choice: &BackupChoice) -> Result<()> {
    if store.expect.is_some() {
        return Err(Failure::usage(
            "this command prints the backup's heartbeat; `restore` takes --expect",
        ));
    }
    let backups = source::open(&choice.from, store)?;
    let key = local::named_key(store)?;
    let number = source::choose(&backups, choice.number)?;
    let progress = Progress::new("Verifying");
    let checked = backups.verify(Some(number), &key, |step| progress.set(step.done, step.total));
    drop(progress);
    let checked = checked.map_err(|error| source::with_choices(error.into(), &backups))?;
    output::report(
        format_args!(
            "Backup {} is intact: {}, up to {}",
            checked.number,
            size::display(checked.bytes),
            checked.heartbeat
        ),
        json!({
            "number": checked.number,
            "bytes": checked.bytes,
            "heartbeat": checked.heartbeat.to_string(),
        }),
    )
}
