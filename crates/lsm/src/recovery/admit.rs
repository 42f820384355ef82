//! Deciding whether the files may be opened, and taking the store over at its witnesses.
//!
//! The registers are read first and the files checked against them, so that a stale copy fences no
//! one. Only then is a term claimed. What the claim reveals is checked against a second reading of
//! the files, which shows all that an earlier owner can have made stable.

use std::sync::Arc;

use super::assembly;
use super::inspect::{Found, inspect};
use crate::config::{Intent, Witnesses};
use crate::freshness::{Epoch, NO_REGISTER, Published};
use crate::storage::Directory;
use crate::version::State;
use crate::witness::{Claim, ClaimOutcome, Quorum};
use crate::{Error, ErrorKind, Heartbeat, KeyFile, Options, Result};

/// An open tries to claim the store this many times. A claim can lose to a racing opener, or to a
/// term that a crashed opener left at a witness that was not read.
const MAX_CLAIM_ATTEMPTS: usize = 3;

/// A store that may be opened.
pub(crate) struct Admitted {
    pub(crate) found: Found,
    /// What the open is to do about the witnesses.
    pub(crate) intent: Intent,
    /// The epoch to begin. With witnesses its number is the term, so that the files of a later
    /// owner outrank those of an earlier one, whichever writes last.
    pub(crate) epoch: Epoch,
    /// The witnesses' heartbeats that the files were checked against.
    pub(crate) published: Vec<Published>,
    pub(crate) claim: Option<Claim>,
    /// The register that the store is moving away from.
    pub(crate) retiring: Option<Claim>,
}

/// A register that the store is moving away from, as it was read.
struct OldRegister {
    quorum: Arc<Quorum>,
    term: u64,
    newest: Published,
}

/// One attempt to open a store, up to the point at which it may write.
pub(super) struct Opener<'a> {
    pub(super) directory: &'a Directory,
    pub(super) key: &'a KeyFile,
    pub(super) options: &'a Options,
    pub(super) quorum: Option<Arc<Quorum>>,
}

impl Opener<'_> {
    pub(super) fn admit(&self, intent: &Intent) -> Result<Admitted> {
        let Some(quorum) = &self.quorum else {
            if let Intent::Enroll { .. } = intent {
                return Err(Error::invalid("to enroll a store, its key file must name witnesses"));
            }
            let found = self.check(intent, &[])?;
            let epoch = next_epoch(&found, 0)?;
            return Ok(Admitted {
                found,
                intent: intent.clone(),
                epoch,
                published: vec![],
                claim: None,
                retiring: None,
            });
        };
        let publisher = |newest: &Option<Published>| newest.as_ref().map(|newest| newest.term);
        let (mut term, mut newest) = quorum.read()?;
        for _ in 0..MAX_CLAIM_ATTEMPTS {
            let (read_term, read) = match self.try_claim(quorum, intent, term, newest.clone()) {
                Ok(Ok(admitted)) => return Ok(admitted),
                Ok(Err(lost_to)) => {
                    term = term.max(lost_to);
                    quorum.read()?
                }
                // The files may have been written by a later publisher than the first reading
                // showed, so every witness is asked before the store is refused.
                Err(error) if error.is_about_freshness() => {
                    let reading = quorum.read_all()?;
                    if publisher(&reading.1) <= publisher(&newest) {
                        return Err(error);
                    }
                    reading
                }
                Err(error) => return Err(error),
            };
            term = term.max(read_term);
            newest = read;
        }
        Err(Error::fenced())
    }

    /// Tries to take the store over with a term above `term`. If the claim loses, the inner error
    /// is the term that it lost to.
    fn try_claim(
        &self,
        quorum: &Arc<Quorum>,
        intent: &Intent,
        term: u64,
        newest: Option<Published>,
    ) -> Result<Result<Admitted, u64>> {
        let enrolls = newest.is_none();
        let mut old = match intent {
            Intent::Enroll { from: Some(set), .. } if enrolls => {
                Some(read_old(quorum, set, Quorum::read)?)
            }
            Intent::Enroll { .. } => None,
            _ if enrolls => return Err(self.never_published()),
            _ => None,
        };
        let with = |old: &Option<OldRegister>| -> Vec<_> {
            newest.iter().chain(old.as_ref().map(|old| &old.newest)).cloned().collect()
        };
        let mut found = self.check(intent, &with(&old))?;
        // An enrolment claims a register before the MANIFEST names it, so one with no term is wiped.
        if let Intent::Enroll { abandon, is_new: false, .. } = *intent
            && term == 0
            && found.manifest.state.register == Some(quorum.set.id())
        {
            return Err(if abandon { revival() } else { self.never_published() });
        }
        if let Some(set) = left_by_rotation(&quorum.set, intent, &found)? {
            // An open that accepted a loss and then crashed may have retired the old register at
            // only the slowest witness, so all are read.
            old = Some(read_old(quorum, &set, Quorum::read_all)?);
            found = self.check(intent, &with(&old))?;
        }
        let epoch = next_epoch(&found, term.max(old.as_ref().map_or(0, |old| old.term)))?;
        if self.options.read_only {
            let published = with(&old);
            return Ok(Ok(Admitted {
                found,
                intent: intent.clone(),
                epoch,
                published,
                claim: None,
                retiring: None,
            }));
        }
        drop(found);

        // The old register is claimed first, so that an instance that goes on there must take a
        // term above this claim's.
        let mut published = Vec::new();
        let mut retiring = None;
        if let Some(old) = old {
            let (claim, shown) = match old.quorum.claim(epoch, false)? {
                ClaimOutcome::Won(claim, shown) => (claim, shown),
                ClaimOutcome::Lost(term) => return Ok(Err(term)),
            };
            published.extend(newer(shown, Some(old.newest)));
            retiring = Some(claim);
        }
        let (claim, shown) = match quorum.claim(epoch, enrolls)? {
            ClaimOutcome::Won(claim, shown) => (claim, shown),
            ClaimOutcome::Lost(term) => return Ok(Err(term)),
        };
        published.extend(newer(shown, newest));
        let found = self.check(intent, &published).map_err(|error| claim.blame(error))?;
        if found.manifest.state.lineage.current.number >= epoch.number {
            return Err(Error::fenced());
        }
        // The second reading of the files may show a rotation that the first did not.
        let left = left_by_rotation(&quorum.set, intent, &found)?.map(|set| set.id());
        if left.is_some() && left != retiring.as_ref().map(|claim| claim.quorum.set.id()) {
            return Ok(Err(epoch.number));
        }
        Ok(Ok(Admitted {
            found,
            intent: intent.clone(),
            epoch,
            published,
            claim: Some(claim),
            retiring,
        }))
    }

    /// Reads the files, and checks them against all that the key file, the options and the
    /// witnesses require.
    fn check(&self, intent: &Intent, published: &[Published]) -> Result<Found> {
        let register = self.key.witnesses().map(Witnesses::id);
        let has_left = |it: &&Published| it.successor == Some(NO_REGISTER);
        let is_leaving = matches!(intent, Intent::Leave);
        let mut binding = published.iter().filter(|it| !(is_leaving && has_left(it)));
        binding.try_for_each(|it| it.check_not_moved(register))?;
        // Only the owner's explicit intent waives the check against the witnesses. That intent is
        // never read from the files, or what a failed attempt has left behind would pass at a later
        // open.
        let found = match intent {
            Intent::AcceptLoss(lost) => self.find_with_loss(lost, published)?,
            Intent::Restored(lost) => check_named(lost, published).and_then(|()| self.find(&[]))?,
            _ => self.find(published)?,
        };
        self.check_membership(&found.manifest.state)?;
        let demanded = found.manifest.state.register;
        let may_leave = matches!(intent, Intent::Enroll { from, abandon, .. }
            if *abandon || from.as_ref().map(Witnesses::id) == demanded);
        if demanded.is_some() && demanded != register && !may_leave {
            let message =
                "the store has witnesses that this key file does not name; use its newer one";
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        for heartbeat in &self.options.expected {
            found.manifest.state.freshness().check(heartbeat, found.last)?;
        }
        Ok(found)
    }

    /// Keeps a member's store within its cluster, and lets nothing stand in for an imported one.
    fn check_membership(&self, state: &State) -> Result<()> {
        let label = &self.directory.label;
        if self.options.imported.is_some_and(|epoch| epoch != state.lineage.current) {
            let message = format!("forked: {label} does not hold the store that was just imported");
            return Err(Error::new(ErrorKind::Forked, message));
        }
        if state.is_member && !self.options.is_member {
            return Err(Error::member(label));
        }
        if state.is_member && self.key.witnesses().is_some() {
            return Err(Error::witnessed_member());
        }
        Ok(())
    }

    fn find(&self, published: &[Published]) -> Result<Found> {
        inspect(self.directory, self.key, published).map_err(|error| match error.kind() {
            ErrorKind::NotAStore if !published.is_empty() => wiped(self.directory),
            // The host can forge the mark of an unfinished restore, so a mark must not make a lost
            // store look harmless.
            ErrorKind::Unfinished if !published.is_empty() => {
                error.leading_to(ErrorKind::RolledBack, &wiped(self.directory).to_string())
            }
            _ if error.is_about_freshness() => {
                error.leading_to(error.kind(), "the witnesses refuse this copy of the store")
            }
            _ => error,
        })
    }

    /// Finds the store for an open that accepts the loss of `lost`, and checks that this is just
    /// what was lost.
    fn find_with_loss(&self, lost: &Heartbeat, published: &[Published]) -> Result<Found> {
        let nothing_is_lost = || Error::invalid("nothing is lost: the store opens as it is");
        let is_witnessed = !published.is_empty();
        let (found, opens) = match inspect(self.directory, self.key, published) {
            Ok(found) => (found, is_witnessed),
            Err(error) if error.is_about_freshness() => {
                (inspect(self.directory, self.key, &[])?, false)
            }
            Err(error) => return Err(error),
        };
        // During a key rotation, what is lost depends on the old register too. The caller checks
        // again with both registers before it claims either.
        if found.manifest.state.retiring.is_some() && published.len() == 1 {
            return Ok(found);
        }
        check_named(lost, published)?;
        if opens {
            return Err(nothing_is_lost());
        }
        let freshness = found.manifest.state.freshness();
        freshness.check_origin(lost, is_witnessed)?;
        let is_resolved = freshness.lineage.has_accepted_loss_of(lost)
            || freshness.check(lost, found.last).is_ok();
        if is_resolved && !is_witnessed {
            return Err(nothing_is_lost());
        }
        Ok(found)
    }

    /// Returns the error for a store whose register holds no heartbeat.
    fn never_published(&self) -> Error {
        match inspect(self.directory, self.key, &[]) {
            Ok(found) if self.is_unfinished(&found) => {
                let message = "the store's creation did not finish; create it again";
                Error::new(ErrorKind::NotAStore, message)
            }
            Ok(Found { files, manifest, .. }) => {
                match assembly::unpublished(self.directory, &files, self.key, &manifest.state) {
                    Ok(Some(mark)) => assembly::refusal(self.directory, mark),
                    Ok(None) => no_heartbeat(),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        }
    }

    /// Whether this is an empty store that was created for the key file's register.
    pub(super) fn is_unfinished(&self, found: &Found) -> bool {
        let register = self.key.witnesses().map(Witnesses::id);
        found.last == 0 && register.is_some() && found.manifest.state.register == register
    }
}

fn read_old(
    current: &Quorum,
    set: &Witnesses,
    read: impl FnOnce(&Quorum) -> Result<(u64, Option<Published>)>,
) -> Result<OldRegister> {
    let quorum = current.connect_to(set)?;
    let (term, newest) = read(&quorum)?;
    Ok(OldRegister { quorum, term, newest: newest.ok_or_else(no_heartbeat)? })
}

/// Checks that `lost` is the newest heartbeat that the witnesses hold. During a key rotation,
/// either of two registers may hold that.
fn check_named(lost: &Heartbeat, published: &[Published]) -> Result<()> {
    let Some(newest) = published.iter().max_by_key(|it| it.rank()) else { return Ok(()) };
    if published.iter().any(|it| it.rank() == newest.rank() && it.heartbeat == *lost) {
        return Ok(());
    }
    let mut message = "the witnesses hold another heartbeat than the one named".to_owned();
    if published.len() > 1 {
        message += &format!(
            "; this copy is in a key rotation, and the newest at its two registers is {}",
            newest.heartbeat
        );
    }
    Err(Error::invalid(message))
}

/// The register that an unfinished key rotation was leaving, unless the owner gives that up.
fn left_by_rotation(set: &Witnesses, intent: &Intent, found: &Found) -> Result<Option<Witnesses>> {
    let state = &found.manifest.state;
    match (&state.retiring, intent) {
        (None, _) | (_, Intent::Enroll { abandon: true, .. }) => Ok(None),
        _ if state.register != Some(set.id()) => Err(Error::unfinished_rotation()),
        (Some(secret), _) => Ok(Some(set.with_register(secret.clone()))),
    }
}

/// The newer of the heartbeats that a claim has `shown` and that was `read` before it. The claim
/// may miss one that never reached a quorum.
fn newer(shown: Option<Published>, read: Option<Published>) -> Option<Published> {
    read.into_iter().chain(shown).max_by_key(Published::rank)
}

pub(super) fn wiped(directory: &Directory) -> Error {
    let message = format!(
        "the witnesses hold a heartbeat for this key file, but {} holds no store",
        directory.label
    );
    Error::new(ErrorKind::RolledBack, message)
}

fn revival() -> Error {
    Error::invalid(
        "this key file names the register that was wiped, which must never count again; give the \
         witnesses a new one, in a new key file",
    )
}

fn no_heartbeat() -> Error {
    let message = "the witnesses hold no heartbeat for this store, so a rollback cannot be ruled \
                   out: they were wiped, or the store has not been enrolled with them";
    Error::new(ErrorKind::RolledBack, message)
}

/// Makes the first epoch that is above both the store's own and `term`, and whose number no crashed
/// open has used for a file.
fn next_epoch(found: &Found, term: u64) -> Result<Epoch> {
    let after = |epoch: u64| epoch.saturating_add(1);
    let first = after(term.max(found.manifest.state.lineage.current.number));
    let taken = found.files.iter().map(|name| name.epoch);
    Epoch::new(taken.fold(first, |epoch, taken| if taken == epoch { after(epoch) } else { epoch }))
}
