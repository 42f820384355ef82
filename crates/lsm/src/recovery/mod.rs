//! Finding a store in its files, checking it, replaying its logs, and moving it onto new files.
//!
//! A missing or emptied store is never made anew. Only a creation, a restore or a salvage makes
//! one.

mod admit;
pub(crate) mod assembly;
mod create;
mod inspect;
mod replay;
mod resume;

use std::sync::Arc;

pub(crate) use self::admit::Admitted;
use self::admit::Opener;
pub(crate) use self::inspect::{Found, newest_manifest, no_manifest};
pub(crate) use self::replay::Replay;
pub(crate) use self::resume::Resumer;
use crate::config::Intent;
use crate::storage::Directory;
use crate::witness::Quorum;
use crate::{Error, ErrorKind, KeyFile, Options, Result};

/// Checks the store and claims it at its witnesses, after creating it if `creates`. The caller
/// holds the directory's lock.
pub(crate) fn admit(
    directory: &Directory,
    key: &KeyFile,
    options: &Options,
    creates: bool,
) -> Result<Admitted> {
    let quorum = key.witnesses().map(|set| Quorum::connect(set, options).map(Arc::new));
    let opener = Opener { directory, key, options, quorum: quorum.transpose()? };
    let mut intent = options.intent.clone();
    if creates {
        create::create(&opener)?;
        if opener.quorum.is_some() {
            intent = Intent::Enroll { from: None, abandon: false, is_new: true };
        }
    }
    opener.admit(&intent)
}

/// Reports a directory that is gone as a rollback, if witnesses know of a store.
pub(crate) fn explain_absence(
    error: Error,
    directory: &Directory,
    key: &KeyFile,
    options: &Options,
) -> Error {
    let Some(set) = key.witnesses().filter(|_| error.kind() == ErrorKind::NotAStore) else {
        return error;
    };
    match Quorum::connect(set, options).and_then(|quorum| quorum.read()) {
        Ok((_, Some(_))) => admit::wiped(directory),
        _ => error,
    }
}
