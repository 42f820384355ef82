//! `backup list`: says which backups a place holds, from their catalogs alone.

use lsm::ErrorKind;
use lsm::backup::Backups;
use serde_json::json;

use crate::args::{ListArgs, StoreArgs};
use crate::failure::{Failure, Result, Status};
use crate::store::{local, place};
use crate::{output, size};

pub fn list(store: &StoreArgs, args: &ListArgs) -> Result<()> {
    if store.expect.is_some() {
        return Err(Failure::usage("this command checks no heartbeat; `restore` takes --expect"));
    }
    let key = store.key_file.as_deref().map(local::key).transpose()?;
    let backups = Backups::new(place::open(&args.to, store, false)?).list(key.as_ref())?;
    if backups.is_empty() {
        output::note(format_args!("{} holds no backup.", args.to.display()));
    }
    for backup in &backups {
        let (number, bytes, state) = (backup.number, backup.bytes, state(backup.flaw));
        let heartbeat = backup.heartbeat.as_ref().map(ToString::to_string);
        output::report(
            format_args!(
                "{number}\t{state}\t{}\t{}",
                size::display(bytes),
                heartbeat.as_deref().unwrap_or("-")
            ),
            json!({ "number": number, "state": state, "bytes": bytes, "heartbeat": heartbeat }),
        )?;
    }
    if backups.iter().any(|backup| backup.flaw == Some(ErrorKind::Tampered)) {
        let message = "a backup is damaged; `verify-backup --number` says where";
        return Err(Failure::new(Status::Tampered, message));
    }
    Ok(())
}

fn state(flaw: Option<ErrorKind>) -> &'static str {
    match flaw {
        None => "finished",
        Some(ErrorKind::Unfinished) => "unfinished",
        Some(ErrorKind::WrongKey) => "other-key",
        Some(ErrorKind::NewerFormat) => "newer-format",
        Some(_) => "damaged",
    }
}
