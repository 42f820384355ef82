//! Deciding whether the files may be opened, and taking the store over at its witnesses.
//!
//! The registers are read first and the files checked against them, so that a stale copy fences no
//! one. Only then is a term claimed. What the claim reveals is checked against a second reading of
//! the files, which shows all that an earlier owner can have made stable.

use std::sync::Arc;

use super::inspect::{Found, inspect};
use crate::api::Intent;
use crate::freshness::Freshness;
use crate::storage::Directory;
use crate::witness::{Bid, Claim, Published, Quorum, Witnesses};
use crate::{Error, ErrorKind, Heartbeat, KeyFile, Options, Result};

/// A claim is lost to a racing opener, or to what a crashed one left at a witness that was not read.
const MAX_BIDS: usize = 3;

/// A store that may be opened.
pub(super) struct Admitted {
    pub(super) found: Found,
    /// The epoch to begin. With witnesses it is the term, so that the files of a later owner
    /// outrank those of an earlier one, whichever writes last.
    pub(super) epoch: u64,
    pub(super) claim: Option<Claim>,
    /// The register that the store is moving away from.
    pub(super) retiring: Option<Claim>,
}

pub(super) struct Gate<'a> {
    pub(super) directory: &'a Directory,
    pub(super) key: &'a KeyFile,
    pub(super) options: &'a Options,
    pub(super) quorum: Option<Arc<Quorum>>,
}

impl Gate<'_> {
    pub(super) fn admit(&self, intent: &Intent) -> Result<Admitted> {
        let Some(quorum) = &self.quorum else {
            if let Intent::Enroll { .. } = intent {
                return Err(Error::invalid("to enroll a store, its key file must name witnesses"));
            }
            let found = self.check(intent, &[])?;
            return Ok(Admitted {
                epoch: next_epoch(&found, 0),
                found,
                claim: None,
                retiring: None,
            });
        };
        let publisher = |newest: &Option<Published>| newest.as_ref().map(|newest| newest.term);
        let mut lost_to = 0;
        for _ in 0..MAX_BIDS {
            let (term, newest) = quorum.read()?;
            match self.bid(quorum, intent, term.max(lost_to), newest.clone()) {
                Ok(Ok(admitted)) => return Ok(admitted),
                Ok(Err(term)) => lost_to = term,
                // A new owner has published since the reading, so the files were held to an old one.
                Err(error)
                    if error.is_about_freshness()
                        && publisher(&quorum.read()?.1) > publisher(&newest) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::fenced())
    }

    /// Tries to take the store over from `term`. The inner error is the term that the claim lost to.
    fn bid(
        &self,
        quorum: &Arc<Quorum>,
        intent: &Intent,
        term: u64,
        newest: Option<Published>,
    ) -> Result<Result<Admitted, u64>> {
        let enrolls = newest.is_none();
        let old = match intent {
            Intent::Enroll { from: Some(old), .. } if enrolls => Some(self.connect(old)?),
            Intent::Enroll { .. } => None,
            _ if enrolls => return Err(self.never_published()),
            _ => None,
        };
        let (old_term, old_newest) = old.as_ref().map_or(Ok((0, None)), |old| old.read())?;
        if old.is_some() && old_newest.is_none() {
            return Err(no_heartbeat());
        }
        let found = self.check(intent, &[newest.clone(), old_newest.clone()])?;
        let epoch = next_epoch(&found, term.max(old_term));
        if self.options.read_only {
            return Ok(Ok(Admitted { found, epoch, claim: None, retiring: None }));
        }
        drop(found);

        // A claim shows no heartbeat if the only one so far never reached a quorum.
        let (claim, newest) = match quorum.claim(epoch, enrolls)? {
            Bid::Won(claim, shown) => (claim, shown.or(newest)),
            Bid::Lost(term) => return Ok(Err(term)),
        };
        let (retiring, old_newest) = match old.map(|old| old.claim(epoch, false)).transpose()? {
            Some(Bid::Won(claim, shown)) => (Some(claim), shown.or(old_newest)),
            Some(Bid::Lost(term)) => return Ok(Err(term)),
            None => (None, None),
        };
        let found =
            self.check(intent, &[newest, old_newest]).map_err(|error| claim.blame(error))?;
        if found.manifest.state.lineage.current.number >= epoch {
            return Err(Error::fenced());
        }
        Ok(Ok(Admitted { found, epoch, claim: Some(claim), retiring }))
    }

    fn connect(&self, set: &Witnesses) -> Result<Arc<Quorum>> {
        Quorum::connect(set, self.options).map(Arc::new)
    }

    /// Reads the files, and holds them to all that the key file, the owner and the witnesses ask.
    fn check(&self, intent: &Intent, published: &[Option<Published>]) -> Result<Found> {
        let register = self.key.witnesses().map(Witnesses::id);
        let published: Vec<_> = published.iter().flatten().cloned().collect();
        if published.iter().any(|it| it.successor.is_some_and(|next| Some(next) != register)) {
            let message = "the store has moved to other witnesses; use its newer key file";
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        let found = match intent {
            Intent::AcceptLoss(lost) => self.find_with_loss(lost, &published)?,
            _ => self.find(&published)?,
        };
        let demanded = found.manifest.state.register;
        let may_leave = matches!(intent, Intent::Enroll { from, abandon }
            if *abandon || from.as_ref().map(Witnesses::id) == demanded);
        if demanded.is_some() && demanded != register && !may_leave {
            let message =
                "the store has witnesses that this key file does not name; use its newer one";
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        if let Some(heartbeat) = &self.options.expected {
            Freshness::new(&found.manifest.state).check(heartbeat, found.last)?;
        }
        Ok(found)
    }

    fn find(&self, published: &[Published]) -> Result<Found> {
        inspect(self.directory, self.key, published).map_err(|error| match error.kind() {
            ErrorKind::NotAStore if !published.is_empty() => wiped(self.directory),
            _ if error.is_about_freshness() => {
                error.leading_to(error.kind(), "the witnesses refuse this copy of the store")
            }
            _ => error,
        })
    }

    fn find_with_loss(&self, lost: &Heartbeat, published: &[Published]) -> Result<Found> {
        if published.iter().any(|it| it.heartbeat != *lost) {
            return Err(Error::invalid("the witnesses hold another heartbeat than the one named"));
        }
        let term = published.iter().map(|it| it.term).max().unwrap_or(0);
        let named = Published { term, heartbeat: lost.clone(), successor: None };
        match inspect(self.directory, self.key, &[named]) {
            Ok(_) => return Err(Error::invalid("nothing is lost: the store opens as it is")),
            Err(error) if error.is_about_freshness() => {}
            Err(error) => return Err(error),
        }
        let found = inspect(self.directory, self.key, &[])?;
        Freshness::new(&found.manifest.state).check_origin(lost, !published.is_empty())?;
        Ok(found)
    }

    /// Why a store whose register holds no heartbeat does not open.
    fn never_published(&self) -> Error {
        match inspect(self.directory, self.key, &[]) {
            Ok(found) if self.is_unfinished(&found) => {
                let message = "the store's creation did not finish; create it again";
                Error::new(ErrorKind::NotAStore, message)
            }
            Ok(_) => no_heartbeat(),
            Err(error) => error,
        }
    }

    /// Whether this is an empty store that was created for the key file's register.
    pub(super) fn is_unfinished(&self, found: &Found) -> bool {
        let register = self.key.witnesses().map(Witnesses::id);
        found.last == 0 && register.is_some() && found.manifest.state.register == register
    }
}

pub(super) fn wiped(directory: &Directory) -> Error {
    let message = format!(
        "the witnesses hold a heartbeat for this key file, but {} holds no store",
        directory.label
    );
    Error::new(ErrorKind::RolledBack, message)
}

fn no_heartbeat() -> Error {
    let message = "the witnesses hold no heartbeat for this store, so a rollback cannot be ruled \
                   out: they were wiped, or the store has not been enrolled with them";
    Error::new(ErrorKind::RolledBack, message)
}

/// The first epoch after the store's own and `term` of which a crashed open has left no file.
fn next_epoch(found: &Found, term: u64) -> u64 {
    let after = |epoch: u64| epoch.saturating_add(1);
    let first = after(term.max(found.manifest.state.lineage.current.number));
    found
        .files
        .iter()
        .fold(first, |epoch, name| if name.epoch == epoch { after(epoch) } else { epoch })
}
