//! Finding the store's state in its files, and checking it. Nothing is written.

use std::collections::BTreeSet;

use super::replay;
use crate::freshness::Freshness;
use crate::key::Sequence;
use crate::storage::{Directory, FileKind, FileName};
use crate::version::Manifest;
use crate::witness::Published;
use crate::{Error, ErrorKind, KeyFile, Result};

/// How often files that change under an opener are read again.
const MAX_READINGS: usize = 16;

/// An intact store.
pub(super) struct Found {
    /// With the end of each log noted.
    pub(super) manifest: Manifest,
    pub(super) files: BTreeSet<FileName>,
    pub(super) last: Sequence,
    pub(super) torn_bytes: u64,
}

/// The store's newest state that satisfies the heartbeats which witnesses have `published`.
pub(super) fn inspect(
    directory: &Directory,
    key: &KeyFile,
    published: &[Published],
) -> Result<Found> {
    let (mut files, mut readings) = (directory.list()?.files, 1);
    loop {
        let error = match inspect_listed(directory, key, published, &files) {
            Err(error) if key.witnesses().is_some() && readings < MAX_READINGS => error,
            result => return result,
        };
        // An instance that is not yet fenced may be at work here. Only a fault that stays is one.
        let earlier = std::mem::replace(&mut files, directory.list()?.files);
        if (readings > 1 && earlier == files) || error.kind() == ErrorKind::Io {
            return Err(error);
        }
        readings += 1;
    }
}

fn inspect_listed(
    directory: &Directory,
    key: &KeyFile,
    published: &[Published],
    files: &BTreeSet<FileName>,
) -> Result<Found> {
    let check = |manifest: Manifest| {
        let found = verify(directory, key, manifest, files)?;
        let freshness = Freshness::new(&found.manifest.state);
        published.iter().try_for_each(|it| freshness.check_published(it, found.last))?;
        Ok::<_, Error>(found)
    };
    let mut manifests = whole_manifests(directory, key, files);
    let newest = manifests.next().unwrap_or_else(|| Err(no_manifest(directory, files)))?;
    match check(newest) {
        // An opener may have crashed before it published, while the instance that it had fenced got
        // one more heartbeat to one witness. That instance's files are then all still here.
        Err(error) if error.is_about_freshness() => {
            manifests.find_map(|older| older.and_then(check).ok()).ok_or(error)
        }
        result => result,
    }
}

/// The MANIFESTs whose first record is whole, newest first.
fn whole_manifests(
    directory: &Directory,
    key: &KeyFile,
    files: &BTreeSet<FileName>,
) -> impl Iterator<Item = Result<Manifest>> {
    manifest_names(files).filter_map(|name| Manifest::load(directory, key.root(), name).transpose())
}

fn manifest_names(files: &BTreeSet<FileName>) -> impl Iterator<Item = FileName> {
    files.iter().rev().copied().filter(|name| name.kind == FileKind::Manifest)
}

fn no_manifest(directory: &Directory, files: &BTreeSet<FileName>) -> Error {
    if manifest_names(files).filter(|name| name.epoch == 0).count() == files.len() {
        return directory.not_a_store();
    }
    match manifest_names(files).next() {
        Some(name) => Error::tampered(name, 0, "the MANIFEST is damaged or cut short"),
        None => Error::missing("MANIFEST"),
    }
}

fn verify(
    directory: &Directory,
    key: &KeyFile,
    mut manifest: Manifest,
    files: &BTreeSet<FileName>,
) -> Result<Found> {
    if key.store().is_some_and(|store| store != manifest.state.identity.store) {
        let message =
            format!("the key file names another store than the one in {}", directory.label);
        return Err(Error::new(ErrorKind::WrongKey, message));
    }
    if let Some(name) = manifest.state.files().find(|name| !files.contains(name)) {
        return Err(Error::missing(name));
    }
    // A log gets records only after a synced MANIFEST names it. So a newer one that has any shows
    // that what looked like a torn MANIFEST was once durable.
    let newer_logs =
        files.iter().filter(|name| name.kind == FileKind::Wal && **name > manifest.newest_file);
    for &name in newer_logs {
        if directory.open(name)?.is_longer_than(hashchain::HEADER_LEN as u64)? {
            let reason = format!("the MANIFEST has lost the record that names {name}");
            return Err(Error::tampered(manifest.name, 0, &reason));
        }
    }
    let (last, torn_bytes) = replay::find_ends(directory, &mut manifest.state)?;
    Ok(Found { torn_bytes: torn_bytes + manifest.torn_bytes, manifest, files: files.clone(), last })
}
