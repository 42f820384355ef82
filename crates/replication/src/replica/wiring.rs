//! One replica: its parts wired together.

use std::collections::BTreeMap;
use std::mem::take;

use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use raft::{ReadState, StateRole};

use super::applier::Applier;
use super::asks::Asks;
use super::giving::Giving;
use super::node::{Node, Origin};
use super::persister::Persister;
use super::proposals::Proposals;
use super::reads::{Reads, round_of};
use super::sequencer::Sequencer;
use super::steward::{Steward, welcome};
use super::taking::Taking;
use crate::context::Context;
use crate::message::{Body, Header};
use crate::rules::Rule;
use crate::settings::ELECTION_TICKS;

/// One Raft node and all that lives as long as it does. It never starts again under its id.
pub(crate) struct Replica {
    pub(super) node: Node,
    pub(super) persister: Persister,
    pub(super) applier: Applier,
    pub(super) proposals: Proposals,
    pub(super) reads: Reads,
    pub(super) asks: Asks,
    pub(super) leading: Option<Leading>,
    pub(super) taking: Option<Taking>,
    /// Whether it counts on the store. One that waits for its first snapshot does not.
    pub(super) has_store: bool,
    /// Whether it avoids the lead, because its process is about to end.
    pub(super) is_leaving: bool,
    /// Why it cannot go on.
    pub(super) failure: Option<String>,
    /// The commit index at the last tick, and for how many ticks later entries have waited on it.
    pub(super) commit_wait: (u64, u64),
    /// For this many more ticks it campaigns at each, while it knows of no leader.
    eager_ticks: usize,
    election_ticks: usize,
    rng: fastrand::Rng,
}

/// What a replica has while it leads. It is made anew for each term.
pub(super) struct Leading {
    pub sequencer: Sequencer,
    pub steward: Steward,
    pub giving: Giving,
}

impl Replica {
    pub fn start(origin: Origin, cx: &mut Context) -> raft::Result<Self> {
        let is_seeder = !origin.seeded.is_empty();
        let node = Node::new(origin, cx)?;
        let mut replica = Self {
            persister: Persister::new(&node, cx),
            node,
            applier: Applier::default(),
            proposals: Proposals::default(),
            reads: Reads::default(),
            asks: Asks::default(),
            leading: None,
            taking: None,
            has_store: cx.disk.prefix().is_some(),
            is_leaving: false,
            failure: None,
            commit_wait: (0, 0),
            eager_ticks: 0,
            election_ticks: ELECTION_TICKS,
            rng: fastrand::Rng::with_seed(cx.fresh_id()),
        };
        // No one else could be elected, so there is no leader to wait for.
        let is_alone = replica.node.state.membership.voters().count() == 1;
        if (is_seeder || is_alone) && replica.may_campaign() {
            replica.node.raw.campaign()?;
        }
        Ok(replica)
    }

    /// Seeks the lead of a group that has just been born. The other voters may be a little later.
    pub fn campaign_eagerly(&mut self) {
        self.eager_ticks = ELECTION_TICKS;
        self.campaign_if_eager();
    }

    fn campaign_if_eager(&mut self) {
        if self.node.leader().is_some() {
            self.eager_ticks = 0;
        }
        self.eager_ticks = self.eager_ticks.saturating_sub(1);
        let is_voted_on = self.node.raw.raft.state == StateRole::Candidate;
        if self.eager_ticks > 0 && !is_voted_on && self.may_campaign() {
            let _ = self.node.raw.campaign();
        }
    }

    /// Answers all its requests, and lets go of its locks and its snapshots. Returns the messages
    /// that should be repeated for a while.
    pub fn stop(mut self, cx: &mut Context) -> Vec<(Header, Body)> {
        self.stop_leading(cx);
        self.taking.iter_mut().for_each(|taking| taking.abandon(cx));
        self.proposals.stop(cx);
        self.reads.stop(cx);
        self.asks.stop(&self.node, cx);
        if self.node.is_removed(cx) { self.node.farewells() } else { Vec::new() }
    }

    /// This is present while it leads, in the term that Raft is in now.
    pub fn sequencer(&mut self) -> Option<&mut Sequencer> {
        let term = self.node.is_leader().then(|| self.node.term());
        self.leading.as_mut().map(|it| &mut it.sequencer).filter(|it| Some(it.term) == term)
    }

    /// Why the replica must be stopped, if it must.
    pub fn end(&self, cx: &Context) -> Option<&str> {
        if self.node.is_removed(cx) {
            Some("it is no longer a member")
        } else if self.has_store && !self.is_switching() && cx.disk.prefix().is_none() {
            Some("its store has failed")
        } else if cx.disk.log(self.node.id).is_some_and(|log| log.is_damaged) {
            Some("its log has been tampered with")
        } else {
            self.failure.as_deref()
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.tick_raft();
        self.campaign_if_eager();
        if self.disk_wait(cx) == cx.settings.patience {
            tracing::warn!("the disk hangs, or an entry takes very long to apply");
        }
        let (committed, (before, ticks)) = (self.node.committed(), self.commit_wait);
        let waits = committed == before && self.node.raw.raft.raft_log.last_index() > committed;
        self.commit_wait = (committed, if waits { ticks + 1 } else { 0 });
        let is_unfit = self.is_unfit(cx);
        let node = &mut self.node;
        node.forget_strangers(cx);
        self.persister.tick(node);
        self.applier.tick(cx);
        self.proposals.tick(cx);
        self.reads.tick(cx);
        self.asks.tick(node, cx);
        self.taking.iter_mut().for_each(|taking| taking.tick(node, cx));
        self.follow_role(cx);
        if let Some(Leading { steward, giving, .. }) = &mut self.leading {
            steward.tick(&self.node, cx);
            giving.tick(&mut self.node, cx);
            if is_unfit {
                steward.hand_over(&mut self.node, cx);
            }
        }
    }

    /// Takes a message, if it is for this replica.
    pub fn receive(&mut self, header: &Header, body: Body, cx: &mut Context) {
        if self.node.is_addressed_by(header) {
            self.node.hear(header, cx);
            self.dispatch(header, body, cx);
        }
    }

    /// Does all that the inputs so far have made possible.
    pub fn advance(&mut self, cx: &mut Context) {
        while self.end(cx).is_none() {
            self.follow_role(cx);
            self.taking.take_if(|taking| taking.has_ended());
            self.proposals.send(&mut self.node, cx);
            for body in take(&mut self.node.loopback) {
                let id = self.node.id;
                self.dispatch(&Header { from: id, to: id, ..Header::default() }, body, cx);
            }
            if let Some(Leading { sequencer, steward, .. }) = &mut self.leading {
                sequencer.release(cx);
                steward.advance(&mut self.node, cx);
                // Commands gather during a write, so that a busy leader makes few, large entries.
                if self.persister.is_idle() {
                    sequencer.append(&mut self.node, cx);
                }
            }
            self.reads.ask(&mut self.node, cx);
            self.take_messages(cx);
            let had_ready = self.node.raw.has_ready();
            if had_ready {
                self.take_ready(cx);
            }
            if !self.is_switching() && self.end(cx).is_none() {
                self.persister.advance(&mut self.node, cx);
                self.applier.advance(&mut self.node, cx);
            }
            if !had_ready && !self.node.raw.has_ready() && self.node.loopback.is_empty() {
                break;
            }
        }
        self.reads.release(cx);
        self.asks.release(&self.node, cx);
    }

    pub(super) fn is_switching(&self) -> bool {
        self.taking.as_ref().is_some_and(Taking::is_switching)
    }

    /// Whether another member would make a better leader.
    fn is_unfit(&self, cx: &Context) -> bool {
        self.is_leaving || self.is_stalled(cx)
    }

    /// Raft requires that a node which wins has its whole log on disk.
    fn may_campaign(&self) -> bool {
        let log = &self.node.raw.raft.raft_log;
        let is_on_disk = self.persister.is_idle() && log.persisted == log.last_index();
        self.node.may_lead() && is_on_disk && !self.is_switching() && !self.is_leaving
    }

    fn tick_raft(&mut self) {
        let ticks_itself = self.node.is_leader() || self.may_campaign();
        let raft = &mut self.node.raw.raft;
        if raft.election_elapsed == 0 {
            self.election_ticks = self.rng.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
        }
        // Raft would draw this from a source of its own, which no seed decides.
        raft.set_randomized_election_timeout(self.election_ticks);
        if ticks_itself {
            raft.tick();
        } else {
            // It still notices that its leader is silent, and then votes for another.
            raft.election_elapsed = raft.election_elapsed.saturating_add(1);
        }
    }

    fn dispatch(&mut self, header: &Header, body: Body, cx: &mut Context) {
        self.follow_role(cx);
        let (node, from) = (&mut self.node, header.from);
        match (body, &mut self.leading) {
            (Body::Raft(bytes) | Body::Append(bytes), _) => {
                let message = Message::parse_from_carllerche_bytes(&bytes).ok();
                let message = message.filter(|it| (it.from, it.to) == (from, header.to));
                if let Some(message) = message.filter(|it| self.may_step(it, cx)) {
                    let _ = self.node.raw.step(message);
                }
            }
            (Body::Forward(batch), Some(Leading { sequencer, .. })) => {
                let own = batch.commands.into_iter().filter(|proposed| proposed.origin == from);
                own.for_each(|proposed| sequencer.on_forward(proposed, node, cx));
            }
            // No id is welcomed before it is committed, so any replica may do this for a voter.
            (Body::Hello(_), _)
                if node.state.membership.voters().any(|id| id == from)
                    && cx.has(Rule::CheckChanges) =>
            {
                welcome(from, node, cx)
            }
            (Body::Hello(version), Some(Leading { steward, .. })) => {
                steward.on_hello(header, version, node, cx);
            }
            (Body::Ask(asked), Some(Leading { steward, .. })) => {
                asked.change.into_iter().for_each(|change| steward.on_ask(from, change, node, cx));
            }
            (Body::Pull(pull), Some(Leading { giving, .. })) => giving.on_pull(from, pull, cx),
            (Body::Return(returned), _) => self.proposals.on_return(&returned, cx),
            (Body::Decline(decline), _) => self.asks.on_decline(&decline, cx),
            (Body::Offer(offer), _) => Taking::on_offer(&mut self.taking, from, offer, node, cx),
            (Body::Push(chunk), _) => {
                if let Some(taking) = &mut self.taking {
                    taking.on_push(from, chunk, cx);
                }
            }
            _ => {}
        }
    }

    /// Whether Raft is to see a peer's message. Dropping one is always safe.
    fn may_step(&mut self, message: &Message, cx: &Context) -> bool {
        use MessageType::*;
        match message.msg_type {
            MsgAppend => {
                let has_room = self.node.backlog(cx) < cx.settings.backlog_bytes;
                (has_room || message.entries.is_empty())
                    && !self.persister.has_failed()
                    && !self.is_switching()
            }
            // An entry that takes long to apply does so on all members, and calls for no election.
            MsgTimeoutNow => {
                let is_slow = self.disk_wait(cx) >= cx.settings.patience / 2;
                self.may_campaign() && !self.is_unfit(cx) && !is_slow
            }
            MsgReadIndex => match (round_of(message), &mut self.leading) {
                (Some((origin, round)), Some(Leading { sequencer, .. })) => {
                    sequencer.is_new_round(origin, round) || !cx.has(Rule::ReadOnce)
                }
                _ => false,
            },
            MsgAppendResponse
            | MsgHeartbeat
            | MsgHeartbeatResponse
            | MsgReadIndexResp
            | MsgRequestVote
            | MsgRequestVoteResponse
            | MsgRequestPreVote
            | MsgRequestPreVoteResponse => true,
            // Commands and snapshots travel outside Raft, and the rest is not for peers to send.
            _ => false,
        }
    }

    /// Raft keeps a record of each `Ready` until the log is on disk, which may be for long. So what
    /// comes with no new entries is taken without one.
    fn take_messages(&mut self, cx: &mut Context) {
        let raft = &mut self.node.raw.raft;
        if raft.raft_log.unstable_entries().is_empty() && raft.snap().is_none() {
            let (messages, reads) = (take(&mut raft.msgs), take(&mut raft.read_states));
            self.send(messages.into_iter(), &reads, cx);
        }
    }

    fn send(
        &mut self,
        messages: impl Iterator<Item = Message>,
        reads: &[ReadState],
        cx: &mut Context,
    ) {
        reads.iter().for_each(|state| self.reads.on_read_index(state, &self.node, cx));
        let mut heartbeats = BTreeMap::new();
        for message in messages {
            match (message.msg_type, &mut self.leading) {
                // The answer to the last one confirms all earlier rounds of reading too.
                (MessageType::MsgHeartbeat, _) => drop(heartbeats.insert(message.to, message)),
                (MessageType::MsgAppendResponse, _) if !message.reject => {
                    self.persister.hold(message);
                }
                (MessageType::MsgSnapshot, Some(leading)) => leading.giving.begin(message.to, cx),
                (MessageType::MsgSnapshot, None) => {}
                _ => self.node.send_raft(&message, cx),
            }
        }
        heartbeats.values().for_each(|message| self.node.send_raft(message, cx));
    }

    fn take_ready(&mut self, cx: &mut Context) {
        let node = &mut self.node;
        let mut ready = node.raw.ready();
        if let Some(taking) = self.taking.as_ref().filter(|_| !ready.snapshot().is_empty()) {
            taking.on_restored(node);
            self.persister.skip_unwritten();
        }
        self.persister.append(ready.number(), ready.take_entries(), node);
        let messages = [ready.take_messages(), ready.take_persisted_messages()];
        self.send(messages.into_iter().flatten(), ready.read_states(), cx);
        let node = &mut self.node;
        let committed = ready.take_committed_entries();
        node.raw.advance_append_async(ready);

        let term = node.state.lineage.newest().term;
        for entry in &committed {
            if let Err(cause) = node.commit(entry, cx) {
                return self.failure = Some(cause.to_string());
            }
            if node.is_removed(cx) {
                return;
            }
            node.raw.advance_apply_to(entry.index);
        }
        if node.state.lineage.newest().term > term {
            self.reads.retry();
        }
    }

    /// Begins or ends the leader's work, to match Raft's role.
    pub(super) fn follow_role(&mut self, cx: &mut Context) {
        let term = self.node.is_leader().then(|| self.node.term());
        if term == self.leading.as_ref().map(|leading| leading.sequencer.term) {
            return;
        }
        self.stop_leading(cx);
        if let Some(term) = term {
            tracing::info!(term, "this member leads");
            let (sequencer, steward) = (Sequencer::new(term), Steward::new(&self.node, cx));
            self.leading = Some(Leading { sequencer, steward, giving: Giving::default() });
        }
    }

    fn stop_leading(&mut self, cx: &mut Context) {
        if let Some(Leading { sequencer, giving, .. }) = self.leading.take() {
            sequencer.stop(&mut self.node, cx);
            giving.stop(cx);
        }
    }
}
