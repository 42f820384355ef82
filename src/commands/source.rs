//! Finding the backup that a command is to read.

use std::path::Path;

use lsm::backup::{Backups, Newest};

use crate::args::StoreArgs;
use crate::failure::{Failure, Result, Status};
use crate::output;
use crate::store::{place, snapshot_file};

/// The backups in a directory, a bucket or a snapshot's file.
pub fn open(from: &Path, store: &StoreArgs) -> Result<Backups> {
    if from.is_file() {
        return snapshot_file::backups(from);
    }
    Ok(Backups::new(place::open(from, store, false)?))
}

/// Returns the number that is `given`, or else that of the newest backup. It warns of each newer one
/// that it skips.
pub fn choose(backups: &Backups, given: Option<u64>) -> Result<u64> {
    if let Some(number) = given {
        return Ok(number);
    }
    let Newest { number, skipped, .. } = backups.newest()?;
    for skipped in skipped {
        output::note(format_args!(
            "sealstone: warning: skipped backup {skipped}, which did not finish or has been cut \
             short, and took the older backup {number}. If backup {skipped} was ever reported as \
             done, it has been damaged since."
        ));
    }
    Ok(number)
}

/// Adds the numbers of the other backups to a report of damage.
pub fn with_choices(failure: Failure, backups: &Backups) -> Failure {
    match (failure.status == Status::Tampered).then(|| backups.numbers()) {
        Some(Ok(numbers)) if numbers.len() > 1 => {
            failure.with_note(format_args!("--number chooses among the backups {numbers:?}."))
        }
        _ => failure,
    }
}
