//! Creating a store.

use super::admit::{self, Opener};
use super::inspect::{Found, inspect};
use crate::config::Witnesses;
use crate::freshness::Lineage;
use crate::storage::{FileKind, FileName};
use crate::version::{Identity, Manifest, State};
use crate::{Error, ErrorKind, Result};

/// Writes an empty, closed store in epoch 0.
pub(super) fn create(opener: &Opener<'_>) -> Result<()> {
    let Opener { directory, key, options, quorum } = opener;
    let is_published = quorum.as_ref().map(|quorum| quorum.read()).transpose()?;
    let is_published = is_published.is_some_and(|(_, newest)| newest.is_some());
    let listing = directory.list()?;
    let label = &directory.label;
    let is_absent = |kind| matches!(kind, ErrorKind::NotAStore | ErrorKind::Unfinished);
    match inspect(directory, key, &[]) {
        Err(error) if is_absent(error.kind()) && is_published => {
            return Err(admit::wiped(directory));
        }
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Unfinished) => {
            return Err(error);
        }
        Err(error) if error.kind() == ErrorKind::NotAStore => {}
        Ok(found) if !is_published && was_never_opened(&found) => {}
        // An earlier creation wrote this store but did not finish. Its first heartbeat may yet
        // reach a witness, so the store is kept with its identity.
        Ok(found)
            if !is_published
                && opener.is_unfinished(&found)
                && found.manifest.state.identity.suite == options.suite =>
        {
            return Ok(());
        }
        _ => {
            let message = format!("{label} already holds a store");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
    }
    if listing.foreign {
        return Err(Error::invalid(format!(
            "{label} holds other files; a store needs its own directory"
        )));
    }
    // What is there can only be left from a creation that failed halfway.
    let number = listing.files.iter().map(|name| name.number).max().unwrap_or(0).saturating_add(1);
    let name = FileName { epoch: 0, number, kind: FileKind::Manifest };
    let identity = Identity::generate(key.store(), options.suite)?;
    let mut state =
        State::new(identity, options.compression.unwrap_or_default(), Lineage::default());
    state.separation = options.separation.unwrap_or_default();
    state.register = key.witnesses().map(Witnesses::id);
    Manifest::create(directory, key.root(), name, &state)
}

fn was_never_opened(found: &Found) -> bool {
    found.manifest.name.epoch == 0 && found.files.iter().all(|name| name.kind != FileKind::Table)
}
