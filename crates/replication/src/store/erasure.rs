//! Removing all files of a shard that has left this member.
//!
//! A mark is made first and removed last. So what a crash leaves is not taken for tampering.

use std::io;

use lsm::storage::Storage;

const MARK: &str = "leaving";

pub(super) fn erase(storage: &dyn Storage) -> io::Result<()> {
    if storage.list()?.is_empty() {
        return Ok(());
    }
    match storage.create(MARK) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
        Err(_) => {}
        Ok(mark) => mark.sync()?,
    }
    storage.sync_names()?;
    finish_any(storage)
}

/// Goes on with an erasure that has begun.
pub(super) fn finish_any(storage: &dyn Storage) -> io::Result<()> {
    let names = storage.list()?;
    if !names.iter().any(|name| name == MARK) {
        return Ok(());
    }
    let remove = |name: &str| match storage.remove(name) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    names.iter().filter(|name| *name != MARK).try_for_each(|name| remove(name))?;
    storage.sync_names()?;
    remove(MARK)?;
    storage.sync_names()
}
