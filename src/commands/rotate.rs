//! `rotate-key`. The new key file is written first, and the same command finishes after any failure.

use std::path::Path;
use std::sync::Arc;

use lsm::witness::Address;
use lsm::{ErrorKind, KeyFile};
use sealstone_client::{AuditEvent, AuditResult, Reason};

use super::cluster;
use crate::args::StoreArgs;
use crate::failure::{Failure, Result};
use crate::store::{Access, LocalTrail, Location, Remote, local};
use crate::{files, output};

pub fn rotate_key(mut store: StoreArgs, file: &Path) -> Result<()> {
    let old = store.key_file.as_deref().map(local::key).transpose()?;
    match store.endpoint.clone() {
        Some(_) if store.has_plaintext_endpoint() => Err(Failure::other(
            "a key is never sent in plaintext; a server takes one from its owner over mutual TLS",
        )),
        Some(endpoint) => {
            store.key_file = None;
            if cluster::rotate_key(&endpoint, &store, || successor(old.as_ref(), file))? {
                output::note(format_args!(
                    "Start each member with {} from now on. Earlier backups still need the old \
                     key. If that has leaked, run `compact --rekey` on each member.",
                    file.display()
                ));
                return Ok(());
            }
            on_server(&Remote::connect(&endpoint, &store)?, old.as_ref(), file)
        }
        None => in_directory(local::location(&store)?, file),
    }?;
    output::note(format_args!(
        "The store now opens with {}. Earlier backups still need the old key. If that has leaked, \
         run `compact --rekey`{}.",
        file.display(),
        advice_on_witnesses(old.as_ref(), &local::key(file)?)
    ));
    Ok(())
}

/// Advises on what a leaked old key file could still do at the witnesses.
fn advice_on_witnesses(old: Option<&KeyFile>, new: &KeyFile) -> &'static str {
    let Some(set) = new.witnesses() else { return "" };
    let is_secured = |address: &Address| address.settings().any(|(name, _)| name == "key");
    match old.and_then(KeyFile::witnesses) {
        None => ", and `witness set` if both files name one register or one client certificate",
        Some(old) if old.register() == set.register() => {
            ", and `witness set`, since both files name one register"
        }
        Some(old) if old.addresses().iter().any(is_secured) => {
            ", and have the witnesses refuse its client certificate; `witness set` takes a new one"
        }
        Some(_) => "",
    }
}

fn in_directory(mut location: Location, file: &Path) -> Result<()> {
    let db = match location.open(Access::Write) {
        // An earlier run may have moved the store to the new key already.
        Err(refusal) if refusal.kind() == ErrorKind::WrongKey && files::has_contents(file) => {
            location.key = local::saved_key(file)?;
            return Ok(location.open(Access::Write).map_err(|_| refusal)?.close()?);
        }
        db => db?,
    };
    let (db, new) = (Arc::new(db), successor(Some(&location.key), file)?);
    let (trail, event) = (LocalTrail::new(db.clone()), machine::audit::event("rotate-key", ""));
    let note =
        |result: AuditResult| trail.note(AuditEvent { result: result.into(), ..event.clone() });
    note(AuditResult::Begun)?;
    db.rotate_key(new).inspect_err(|_| drop(note(AuditResult::Failed)))?;
    note(AuditResult::Done)?;
    Ok(db.close()?)
}

fn on_server(server: &Remote, old: Option<&KeyFile>, file: &Path) -> Result<()> {
    let has_witnesses =
        server.wait(server.client.status())?.stats.is_some_and(|stats| stats.witnesses > 0);
    if has_witnesses && old.is_none() && !files::has_contents(file) {
        return Err(Failure::usage(
            "the store has witnesses; give --key-file too, so that they are carried over",
        ));
    }
    let text = successor(old, file)?.to_text();
    server.wait(async {
        match server.client.rotate_key(&text).await {
            Err(error) if error.reason() != Some(Reason::AlreadyExists) => Err(error),
            _ => Ok(()),
        }
    })
}

/// Returns the key to move to: the one in `file`, or else a new one. It is saved in `file` with the
/// witnesses of `old`.
fn successor(old: Option<&KeyFile>, file: &Path) -> Result<KeyFile> {
    let given = files::has_contents(file).then(|| local::saved_key(file)).transpose()?;
    let key = old
        .into_iter()
        .fold(given.clone().map_or_else(KeyFile::generate, Ok)?, KeyFile::moving_from);
    match given {
        _ if old.is_some_and(|old| old.to_text() == key.to_text()) => {
            return Err(Failure::usage("the new key file holds the same key as the old one"));
        }
        None => key.save_new(file)?,
        Some(given) if given.to_text() == key.to_text() => {}
        // The store may have this file already, so it stays as it is. The store checks its witnesses.
        Some(given) if given.witnesses().is_some() => return Ok(given),
        Some(_) => files::replace(file, &key.to_text())?,
    }
    Ok(key)
}
