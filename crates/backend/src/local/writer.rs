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
use machine::etcd::{self, History, Settings};
use machine::{Applied, Context, Machine, Outcome};
use rpc::{Charge, RoundRobin};
use tokio::sync::oneshot;

use super::in_flight::InFlight;
use crate::chores::{Chores, Proposer, TICK, own_command};
use crate::error::{Error, Result};
use crate::feed::{Feed, Unpublished};
use crate::interface::{EtcdOptions, Proposal};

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
    start: Start,
    /// Whether the command that readies the history has been applied. None other is before it.
    is_started: bool,
}

impl Writer {
    /// Readies the history, and publishes it.
    pub fn open(
        machine: Arc<Machine>,
        in_flight: Arc<InFlight>,
        etcd: &EtcdOptions,
    ) -> Result<Self> {
        let db = machine.db();
        let start = Start { restored_at: db.stats().restored_at.cast_signed(), given: etcd.given };
        let started = start.apply(&machine);
        if let Err(cause) = &started {
            // A store that cannot be written now is still served, and is readied at its first write.
            // But a revision must not jump over the pieces of an unfinished edit, or they would show.
            let is_unwritable =
                matches!(cause.kind(), Some(ErrorKind::OutOfSpace | ErrorKind::ReadOnly));
            let state = machine.history().map_err(|_| cause.clone())?.state;
            let jumps = state.started(start.restored_at).revision > state.revision;
            if !is_unwritable || (state.is_unfinished && jumps) {
                return Err(cause.clone().into());
            }
        }
        let history = start.history(&machine)?;
        if !history.state.is_unfinished {
            db.sync()?;
        }
        let feed = etcd.open_feed(db, history)?;
        let unpublished = Unpublished::default();
        Ok(Self { machine, in_flight, feed, unpublished, start, is_started: started.is_ok() })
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
        let (mut answers, start) = (Vec::new(), Instant::now());
        for Job { proposal, reply } in group.filter(|job| !job.reply.is_closed()) {
            let Proposal { command, lease_slot, held, .. } = proposal;
            let ticket = command.principal().ok().and_then(|it| self.in_flight.enter(it));
            answers.push((self.apply(command, lease_slot), reply, held, ticket));
        }
        self.feed.meters().applies.observe(start.elapsed().as_secs_f64());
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
            self.start.apply(&self.machine)?;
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
            let start = Instant::now();
            db.sync()?;
            self.feed.meters().log_syncs.observe(start.elapsed().as_secs_f64());
        }
        if db.is_witnessed() {
            db.confirm().wait()?;
        }
        if self.unpublished.has_writes() {
            self.feed.publish(self.start.history(&self.machine)?, &mut self.unpublished);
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
        self.feed.refresh(self.start.history(&self.machine)?);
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

/// What readies the history.
struct Start {
    /// The sequence number to which the store's last restore has jumped, or 0. Revisions rise no
    /// faster than sequence numbers, so this tells which revision is past all that were lost.
    restored_at: i64,
    given: Settings,
}

impl Start {
    fn apply(&self, machine: &Machine) -> machine::Result<()> {
        for action in [etcd::Action::Start(self.restored_at), etcd::Action::Configure(self.given)] {
            machine.apply(own_command(action), Context::standalone(Durability::Buffered))?;
        }
        Ok(())
    }

    /// The history to publish. If it could not be readied yet, it is shown as it will be once it is.
    fn history(&self, machine: &Machine) -> Result<History> {
        let mut history = machine.history()?;
        history.state = history.state.started(self.restored_at);
        let settings = history.config.settings.with(self.given);
        if settings != history.config.settings {
            Arc::make_mut(&mut history.config).settings = settings;
        }
        Ok(history)
    }
}
