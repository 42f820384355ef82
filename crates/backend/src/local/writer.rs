//! The one thread that applies the commands of etcd's API.
//!
//! It applies the commands that are waiting as a group. They share one sync and one witness round,
//! and only then are they published and answered. Clients take turns within a group, and the
//! server's own chores get a turn after each group.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use lsm::{Durability, ErrorKind};
use machine::command::Command;
use machine::etcd::{self, History};
use machine::{Applied, Context, Machine, Outcome};
use rpc::{Charge, RoundRobin};
use tokio::sync::oneshot;

use super::in_flight::InFlight;
use crate::chores::{Chores, Proposer, TICK, own_command};
use crate::error::{Error, Result};
use crate::feed::{Feed, Unpublished};
use crate::interface::Proposal;

/// A group takes no further command after this many, or after this long.
const MAX_GROUP: usize = 512;
const MAX_GROUP_TIME: Duration = Duration::from_millis(50);

/// A proposal, and where its answer goes.
pub(super) struct Job {
    pub proposal: Proposal,
    pub reply: oneshot::Sender<Result<Applied>>,
}

pub(super) struct Writer {
    machine: Arc<Machine>,
    in_flight: Arc<InFlight>,
    feed: Arc<Feed>,
    unpublished: Unpublished,
    /// The revision past all that the store's last restore has lost, or 0.
    restored_at: i64,
    /// Whether the command that readies the history has been applied. None other is before it.
    is_started: bool,
}

impl Writer {
    /// Readies the history, and publishes it.
    pub fn open(machine: Arc<Machine>, in_flight: Arc<InFlight>, leases: usize) -> Result<Self> {
        let db = machine.db();
        // No revision of a single server is above its sequence number. So the number to which a
        // restore has jumped is past all the revisions that it has lost.
        let restored_at = db.stats().restored_at.cast_signed();
        let started = start(&machine, restored_at);
        if let Err(cause) = &started {
            // A store that cannot be written now is still served, and is readied at its first write.
            // But a revision must not jump over the pieces of an unfinished edit, or they would show.
            let is_unwritable =
                matches!(cause.kind(), Some(ErrorKind::OutOfSpace | ErrorKind::ReadOnly));
            let state = machine.history().map_err(|_| cause.clone())?.state;
            if !is_unwritable || (state.is_unfinished && restored_at > state.revision) {
                return Err(cause.clone().into());
            }
        }
        let history = history(&machine, restored_at)?;
        if !history.state.is_unfinished {
            db.sync()?;
        }
        let feed = Arc::new(Feed::new(db.clone(), history, leases)?);
        let unpublished = Unpublished::default();
        Ok(Self { machine, in_flight, feed, unpublished, restored_at, is_started: started.is_ok() })
    }

    pub fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    /// Runs until the sender of `arrivals` is dropped.
    pub fn run(mut self, mut chores: Chores, arrivals: &Receiver<Job>) {
        let mut waiting = RoundRobin::default();
        loop {
            let is_idle = waiting.is_empty() && !chores.has_more();
            match arrivals.recv_timeout(if is_idle { TICK } else { Duration::ZERO }) {
                Ok(job) => _ = waiting.push(job.proposal.party, job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if !waiting.is_empty() {
                self.serve(next_group(arrivals, &mut waiting));
            }
            chores.take_turn(&mut self);
        }
    }

    fn serve(&mut self, group: impl Iterator<Item = Job>) {
        // While earlier commands cannot be published, refusing is better than leaving more in doubt.
        if let Err(refusal) = self.publish() {
            return group.for_each(|job| drop(job.reply.send(Err(refusal.clone()))));
        }
        let mut answers = Vec::new();
        for Job { proposal, reply } in group.filter(|job| !job.reply.is_closed()) {
            let Proposal { command, lease_slot, held, .. } = proposal;
            let ticket = command.principal().ok().and_then(|it| self.in_flight.enter(it));
            answers.push((self.apply(command, lease_slot), reply, held, ticket));
        }
        // The answers wait for this even if nothing was written. With witnesses it runs a round,
        // because a failed comparison or a refusal must not come from a stale instance either.
        let is_in_doubt = self.unpublished.has_writes();
        let published = self.commit_and_publish();
        let published =
            published.map_err(|cause| if is_in_doubt { Error::OutcomeUnknown } else { cause });
        for (applied, reply, _held, _ticket) in answers {
            drop(reply.send(published.clone().and(applied)));
        }
    }

    /// The commit is only buffered, so no client may learn of it before it is published.
    fn apply(&mut self, command: Command, lease_slot: Option<Charge>) -> Result<Applied> {
        if !self.is_started {
            start(&self.machine, self.restored_at)?;
            self.is_started = true;
        }
        let mut applied = self.machine.apply(command, Context::standalone(Durability::Buffered))?;
        if let Outcome::Etcd(outcome) = &mut applied.outcome {
            self.feed.note(&mut self.unpublished, outcome, lease_slot);
        }
        Ok(applied)
    }

    /// Makes all that has been applied durable, and with witnesses stable, and then publishes it.
    fn commit_and_publish(&mut self) -> Result<()> {
        match self.machine.undo_unfinished() {
            // The published snapshot moves on all the same, as an old one would keep disk in use.
            Err(cause) if cause.kind() == Some(ErrorKind::OutOfSpace) => {}
            undone => undone?,
        }
        let db = self.machine.db();
        // A round would sync too, but only this gets past a disk that turns out to be full.
        if self.unpublished.has_writes() {
            db.sync()?;
        }
        if db.is_witnessed() {
            db.confirm().wait()?;
        }
        if self.unpublished.has_writes() {
            self.feed.publish(history(&self.machine, self.restored_at)?, &mut self.unpublished);
        }
        Ok(())
    }
}

impl Proposer for Writer {
    fn propose(&mut self, action: etcd::Action) -> Result<etcd::Outcome> {
        match self.apply(own_command(action), None)?.outcome {
            Outcome::Etcd(outcome) => Ok(*outcome),
            _ => Err(Error::OutcomeUnknown),
        }
    }

    fn publish(&mut self) -> Result<()> {
        let is_behind = self.unpublished.has_writes() || self.machine.has_unfinished();
        if is_behind { self.commit_and_publish() } else { Ok(()) }
    }

    fn refresh(&mut self) -> Result<()> {
        self.publish()?;
        self.feed.refresh(history(&self.machine, self.restored_at)?);
        Ok(())
    }
}

/// Yields the jobs of one group, with those that arrive while it is being applied.
fn next_group(
    arrivals: &Receiver<Job>,
    waiting: &mut RoundRobin<Job>,
) -> impl Iterator<Item = Job> {
    let start = Instant::now();
    (0..MAX_GROUP).map_while(move |taken| {
        arrivals.try_iter().for_each(|job| _ = waiting.push(job.proposal.party, job));
        let has_time = taken == 0 || start.elapsed() < MAX_GROUP_TIME;
        has_time.then(|| waiting.pop())?
    })
}

fn start(machine: &Machine, restored_at: i64) -> machine::Result<()> {
    let command = own_command(etcd::Action::Start(restored_at));
    machine.apply(command, Context::standalone(Durability::Buffered)).map(drop)
}

/// The history to publish. If it could not be readied yet, it is shown as it will be once it is.
fn history(machine: &Machine, restored_at: i64) -> Result<History> {
    let mut history = machine.history()?;
    history.state = history.state.started(restored_at);
    Ok(history)
}
