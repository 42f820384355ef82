//! Finding the store's state in its files, and checking it. Nothing is written.

use std::collections::BTreeSet;

use super::{assembly, replay};
use crate::freshness::Published;
use crate::key::Sequence;
use crate::storage::{Directory, FileName, manifest_names};
use crate::version::Manifest;
use crate::{Error, ErrorKind, KeyFile, Result};

/// An opener reads the files at most this many times, if they keep changing under it.
const MAX_READINGS: usize = 16;

/// An intact store.
pub(crate) struct Found {
    /// The MANIFEST, in whose state the end of each log has been noted.
    pub(crate) manifest: Manifest,
    pub(crate) files: BTreeSet<FileName>,
    pub(crate) last: Sequence,
    pub(crate) torn_bytes: u64,
}

/// Finds the store's newest state that satisfies the heartbeats which witnesses have `published`.
pub(super) fn inspect(
    directory: &Directory,
    key: &KeyFile,
    published: &[Published],
) -> Result<Found> {
    let mut files = directory.list()?.files;
    let mut readings = 1;
    let mut with_this_listing = 1;
    let may_change = key.witnesses().is_some() || directory.is_remote;
    loop {
        let error = match inspect_listed(directory, key, published, &files) {
            Err(error) if may_change && readings < MAX_READINGS => error,
            result => return result,
        };
        // Where no lock keeps it out, another instance may be changing the files. So an error
        // counts only if it recurs while the listing stays the same.
        let earlier = std::mem::replace(&mut files, directory.list()?.files);
        with_this_listing = if earlier == files { with_this_listing + 1 } else { 1 };
        if with_this_listing > 2 || error.kind() == ErrorKind::Io {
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
        let freshness = found.manifest.state.freshness();
        published.iter().try_for_each(|it| freshness.check_published(it, found.last))?;
        Ok::<_, Error>(found)
    };
    let first_to_pass = |names: &mut dyn Iterator<Item = FileName>| {
        let mut loaded =
            names.filter_map(|name| Manifest::load(directory, key.root(), name).ok()?);
        loaded.find_map(|manifest| check(manifest).ok())
    };
    let mut names = manifest_names(files);
    let newest = match newest_manifest(directory, key, &mut names) {
        // After a key rotation that did not finish, an opener with the other key may have crashed
        // and left a newer MANIFEST. An older one may still satisfy the witnesses.
        Err(error) if error.kind() == ErrorKind::WrongKey && !published.is_empty() => {
            return first_to_pass(&mut manifest_names(files)).ok_or(error);
        }
        newest => newest?.ok_or_else(|| no_manifest(directory, files))?,
    };
    match check(newest) {
        // The newest MANIFEST may be from an opener that crashed before it published, and never saw
        // a heartbeat that only one witness holds. No file has been removed since that heartbeat
        // was published, so an older MANIFEST may satisfy it.
        Err(error) if error.is_about_freshness() => first_to_pass(&mut names).ok_or(error),
        result => result,
    }
}

/// Loads the first of `names` whose first record is whole.
pub(crate) fn newest_manifest(
    directory: &Directory,
    key: &KeyFile,
    names: &mut impl Iterator<Item = FileName>,
) -> Result<Option<Manifest>> {
    // One MANIFEST under another key is skipped if the next older one is of the same epoch, because
    // a key rotation that did not finish leaves just that.
    let mut foreign: Option<(FileName, Error)> = None;
    for name in names {
        match Manifest::load(directory, key.root(), name) {
            Ok(None) => {}
            _ if foreign.as_ref().is_some_and(|(newer, _)| newer.epoch != name.epoch) => break,
            Err(error) if error.kind() == ErrorKind::WrongKey && foreign.is_none() => {
                foreign = Some((name, error))
            }
            loaded => return loaded,
        }
    }
    foreign.map_or(Ok(None), |(_, error)| Err(error))
}

pub(crate) fn no_manifest(directory: &Directory, files: &BTreeSet<FileName>) -> Error {
    if let Some(mark) = assembly::unfinished(files) {
        return assembly::refusal(directory, mark);
    }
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
    manifest.check_store(key)?;
    if let Some(name) = manifest.state.files().find(|name| !files.contains(name)) {
        return Err(Error::missing(name));
    }
    manifest.check_no_newer_log(files)?;
    let (last, torn_bytes) = replay::find_ends(directory, &mut manifest.state)?;
    Ok(Found { torn_bytes: torn_bytes + manifest.torn_bytes, manifest, files: files.clone(), last })
}
