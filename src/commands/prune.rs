//! `backup prune`: removes old backups, and what unfinished ones have left.

use std::num::NonZero;

use lsm::backup::{Backups, Pruned};
use serde_json::json;

use crate::args::{PruneArgs, StoreArgs};
use crate::failure::{Failure, Result, Status};
use crate::output;
use crate::store::{local, place};

pub fn prune(store: &StoreArgs, args: &PruneArgs) -> Result<()> {
    if store.expect.is_some() {
        return Err(Failure::usage("this command checks no heartbeat; `restore` takes --expect"));
    }
    let key = store.key_file.as_deref().map(local::key).transpose()?;
    let backups = Backups::new(place::open(&args.to, store, false)?);
    let Pruned { kept, removed, unfinished, damaged, verified, tables, .. } =
        backups.prune_with(args.keep.map(NonZero::get), key.as_ref())?;
    if !unfinished.is_empty() {
        output::note(format_args!(
            "Removed the backups {unfinished:?}, which did not finish or have been cut short."
        ));
    }
    if !removed.is_empty() && verified.is_none() {
        output::note("Those kept were not verified; --key-file or `verify-backup` does that.");
    }
    let printed = output::report(
        format_args!(
            "Kept the backups {kept:?}. Removed the backups {removed:?}, and unused tables: {tables}."
        ),
        json!({
            "kept": kept,
            "removed": removed,
            "unfinished": unfinished,
            "damaged": damaged,
            "verified": verified,
            "tables_removed": tables,
        }),
    );
    if !damaged.is_empty() {
        let message = format!(
            "the backups {damaged:?} are damaged, and were not counted; `verify-backup --number` \
             says where"
        );
        return Err(Failure::new(Status::Tampered, message));
    }
    printed
}
