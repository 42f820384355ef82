//! The three steps of the protocol: read, claim, publish.

use std::sync::Arc;

use super::Quorum;
use super::quorum::Tally;
use super::record::{Ballot, Request};
use crate::freshness::{Epoch, Published, RegisterId};
use crate::{Error, Heartbeat, Result};

/// How a claim ended.
pub(crate) enum ClaimOutcome {
    /// A quorum has granted the claim. This comes with the newest heartbeat that an earlier owner
    /// can have published at a quorum.
    Won(Claim, Option<Published>),
    /// Another opener has taken this term.
    Lost(u64),
}

/// A term that a quorum has granted.
pub(crate) struct Claim {
    pub(crate) quorum: Arc<Quorum>,
    ballot: Ballot,
}

impl Quorum {
    /// Returns the highest term and the newest heartbeat that a quorum holds. It reports that there
    /// is no heartbeat only if every witness says so.
    pub(crate) fn read(&self) -> Result<(u64, Option<Published>)> {
        self.read_until(|tally| tally.is_granted() && tally.newest().is_some())
    }

    /// Like [`read`](Self::read), but waits for every witness, and so also sees what a crash may
    /// have left at only the slowest.
    pub(crate) fn read_all(&self) -> Result<(u64, Option<Published>)> {
        self.read_until(|_| false)
    }

    fn read_until(&self, enough: fn(&Tally<'_>) -> bool) -> Result<(u64, Option<Published>)> {
        let ask = || self.ask(Request::Read, enough);
        let mut tally = ask();
        if tally.is_refused() && tally.newest().is_some() {
            // Some witnesses may have answered just before a new store made its register, so all
            // are asked once more.
            tally = ask();
        }
        match tally.newest() {
            Some(newest) if tally.is_granted() => Ok((tally.highest_term(), Some(newest))),
            None if tally.failures() == 0 => Ok((tally.highest_term(), None)),
            None => Err(tally.unreachable()),
            Some(_) => Err(tally.shortfall()),
        }
    }

    /// Whether no store can open under this register any more. A retirement that a crash left at
    /// too few witnesses is first sent to the others, just as its publisher sent it.
    pub(crate) fn confirm_vacated(&self) -> Result<bool> {
        let is_retired = || self.ask(Request::Read, |tally| tally.is_retired()).is_retired();
        let (_, Some(newest)) = self.read()? else { return Ok(true) };
        if is_retired() {
            return Ok(true);
        }
        // The first reading may have missed the only witness that holds the retirement.
        let newest = self.read_all()?.1.unwrap_or(newest);
        let Some(owner) = newest.successor.and(newest.publisher) else { return Ok(false) };
        let ballot = Ballot { term: newest.term, owner };
        self.ask(Request::Publish(ballot, newest), |tally| tally.is_decided());
        Ok(is_retired())
    }

    pub(crate) fn claim(self: &Arc<Self>, epoch: Epoch, enroll: bool) -> Result<ClaimOutcome> {
        let ballot = Ballot { term: epoch.number, owner: epoch.id };
        let request = if enroll { Request::Enroll(ballot) } else { Request::Claim(ballot) };
        let tally = self.ask(request, |tally| tally.is_decided());
        if tally.is_granted() {
            Ok(ClaimOutcome::Won(Claim { quorum: Arc::clone(self), ballot }, tally.newest()))
        } else if tally.has_rival() {
            Ok(ClaimOutcome::Lost(tally.highest_term()))
        } else {
            Err(tally.shortfall())
        }
    }
}

impl Claim {
    /// Stores `heartbeat`, which must cover only synced commits, at a quorum. Success also proves
    /// that no later claim had won when this call began.
    pub(crate) fn publish(
        &self,
        heartbeat: Heartbeat,
        successor: Option<RegisterId>,
    ) -> Result<()> {
        let Ballot { term, owner } = self.ballot;
        let published = Published { term, publisher: Some(owner), heartbeat, successor };
        let tally = self.quorum.ask(Request::Publish(self.ballot, published), |it| it.is_decided());
        if tally.is_granted() {
            Ok(())
        } else if tally.has_rival() && tally.is_refused() {
            Err(Error::fenced())
        } else {
            // A running store treats a witness that has no register, or holds a claim that never
            // won, as merely unreachable.
            Err(tally.unreachable())
        }
    }

    /// Returns `Fenced` if another instance has made a later claim, and otherwise `error`. A later
    /// owner changes the files that this instance reads, which may be what caused `error`.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let tally = self.quorum.ask(Request::Read, |tally| tally.is_decided());
        if tally.highest_term() > self.ballot.term {
            return Error::fenced();
        }
        error.unless_superseded(
            || if tally.is_granted() { Ok(()) } else { Err(tally.unreachable()) },
        )
    }
}
