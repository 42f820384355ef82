//! The commands about a store as a whole.

use std::path::Path;

use lsm::KeyFile;
use serde_json::{Value, json};

use crate::args::{CreationArgs, KeyspaceCommand, StoreArgs, WitnessArgs};
use crate::failure::{Failure, Result};
use crate::output::{self, Escaped};
use crate::progress::Progress;
use crate::size;
use crate::store::{self, Access, local};

pub fn keygen(file: &Path, witnesses: &WitnessArgs) -> Result<()> {
    let key = KeyFile::generate()?;
    witnesses.witnesses()?.into_iter().fold(key, KeyFile::with_witnesses).save_new(file)?;
    output::note(format_args!(
        "Wrote {}. Keep a copy: a lost key is a lost store.",
        file.display()
    ));
    Ok(())
}

pub fn init(store: &StoreArgs, creation: &CreationArgs) -> Result<()> {
    if store.expect.is_some() {
        return Err(Failure::usage("a new store satisfies no heartbeat; leave out --expect"));
    }
    let mut location = local::new_location(store)?;
    location.options = creation.apply(location.options);
    Ok(location.create()?.close()?)
}

pub fn heartbeat(store: &StoreArgs) -> Result<()> {
    store::with(store, Access::Read, |store| {
        let heartbeat = store.heartbeat()?;
        output::report(Escaped(heartbeat.as_bytes()), json!({ "heartbeat": heartbeat }))
    })
}

pub fn verify(store: &StoreArgs) -> Result<()> {
    store::with_any(store, |store| {
        let found = store.verify(&Progress::new("Verifying"))?;
        output::report(
            format_args!(
                "Intact. Files: {}, size: {}, entries: {}.",
                found.files,
                size::display(found.bytes),
                found.entries
            ),
            json!({ "files": found.files, "bytes": found.bytes, "entries": found.entries }),
        )
    })
}

pub fn compact(store: &StoreArgs, rekey: bool) -> Result<()> {
    store::with(store, Access::Write, |store| store.compact(rekey, &Progress::new("Compacting")))
}

pub fn stats(store: &StoreArgs) -> Result<()> {
    store::with(store, Access::Read, |store| {
        let figures = store.stats()?;
        let lines = figures.iter().map(|(name, value)| match value {
            Value::String(text) => format!("{name:<24} {}", Escaped(text.as_bytes())),
            number => format!("{name:<24} {number}"),
        });
        output::report(Vec::from_iter(lines).join("\n"), Value::from_iter(figures))
    })
}

pub fn keyspace(store: &StoreArgs, command: KeyspaceCommand) -> Result<()> {
    match command {
        KeyspaceCommand::Create { name } => {
            store::with(store, Access::Write, |store| store.create_keyspace(&name))
        }
        KeyspaceCommand::Drop { name } => {
            store::with(store, Access::Write, |store| store.drop_keyspace(&name))
        }
        KeyspaceCommand::List => {
            store::with(store, Access::Read, |store| output::names(&store.keyspaces()?))
        }
    }
}
