//! A follower's side of a snapshot.
//!
//! Every table is fetched and verified before Raft hears of the snapshot. If Raft takes it, the
//! store is switched, and the leader is told only after that. In between, the replica takes no
//! entries and does not campaign, but it still votes.

use lsm::ErrorKind;
use raft::eraftpb::{Message, MessageType};

use super::configuration;
use super::node::Node;
use crate::context::Context;
use crate::message::{Body, Chunk, Offer};
use crate::settings::{ELECTION_TICKS, RESEND_TICKS};
use crate::state::ReplicaId;
use crate::store::{Job, Place};

pub(super) struct Taking {
    leader: ReplicaId,
    offer: Box<Offer>,
    step: Step,
}

enum Step {
    /// The store has a job of the import, for this file unless the name is empty.
    Importing(String),
    /// These bytes were asked for at this tick.
    Pulling(Place, u64),
    /// The import has failed. The next offer takes it up again.
    Stalled,
    Switching,
    /// The switch has failed, and is tried again at the next tick.
    SwitchFailed,
    Ended,
}

impl Taking {
    /// Follows `offer`, unless `current` is busy or is for a later one.
    pub fn on_offer(
        current: &mut Option<Self>,
        leader: ReplicaId,
        offer: Box<Offer>,
        node: &mut Node,
        cx: &mut Context,
    ) {
        let rank = |offer: &Offer| (offer.term, offer.number);
        let is_wanted = current.as_ref().is_none_or(|current| match current.step {
            Step::Pulling(..) => rank(&offer) > rank(&current.offer),
            Step::Stalled | Step::Ended => true,
            Step::Importing(_) | Step::Switching | Step::SwitchFailed => false,
        });
        if !is_wanted || offer.term < node.term() {
            return;
        }
        if offer.index <= node.committed() {
            // Raft answers with how far it is, which the leader may have missed.
            return step_snapshot(leader, &offer, node);
        }
        tracing::info!(index = offer.index, "taking a snapshot from the leader");
        cx.store_job(Job::Import(offer.catalog.clone()));
        *current = Some(Self { leader, offer, step: Step::Importing(String::new()) });
    }

    pub fn is_switching(&self) -> bool {
        matches!(self.step, Step::Switching | Step::SwitchFailed)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.step, Step::Ended)
    }

    pub fn on_push(&mut self, from: ReplicaId, chunk: Chunk, cx: &mut Context) {
        let Chunk { offer, file, offset, bytes, .. } = chunk;
        let place = (file, offset);
        let is_wanted = matches!(&self.step, Step::Pulling(wanted, _) if *wanted == place);
        if is_wanted && (from, offer) == (self.leader, self.offer.number) {
            self.step = Step::Importing(place.0.clone());
            cx.store_job(Job::Write(place, bytes));
        }
    }

    pub fn on_imported(
        &mut self,
        wanted: machine::Result<Option<Place>>,
        node: &mut Node,
        cx: &mut Context,
    ) {
        match wanted {
            Ok(Some(place)) => self.pull(place, node, cx),
            Ok(None) => self.switch(node, cx),
            Err(cause) => {
                tracing::warn!(%cause, "cannot take the leader's snapshot, and will try again");
                if let Step::Importing(file) = std::mem::replace(&mut self.step, Step::Stalled)
                    && cause.kind() == Some(ErrorKind::Tampered)
                {
                    let offer = self.offer.number;
                    let complaint = Chunk { offer, file, was_damaged: true, ..Chunk::default() };
                    node.send(self.leader, Body::Pull(complaint), cx);
                }
            }
        }
    }

    /// Raft has handed the snapshot back in a `Ready`, so its log now begins there.
    pub fn on_restored(&self, node: &mut Node) {
        node.raw.mut_store().restart_at(self.offer.state.point(self.offer.index));
        if self.offer.index > node.index {
            node.state = self.offer.state.clone();
            node.index = self.offer.index;
        }
    }

    /// Returns the cause if the switch has failed for good.
    pub fn on_switched(&mut self, switched: machine::Result<()>) -> machine::Result<()> {
        match switched {
            Ok(()) => self.step = Step::Ended,
            Err(cause) if matches!(cause.kind(), Some(ErrorKind::Io | ErrorKind::OutOfSpace)) => {
                tracing::warn!(%cause, "cannot switch to the snapshot, and will try again");
                self.step = Step::SwitchFailed;
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    pub fn tick(&mut self, node: &mut Node, cx: &mut Context) {
        let is_needless = self.offer.term < node.term() || self.offer.index <= node.committed();
        match &self.step {
            Step::Pulling(..) | Step::Stalled if is_needless => self.abandon(cx),
            Step::Pulling(place, since) if cx.now - since >= ELECTION_TICKS as u64 => {
                self.pull(place.clone(), node, cx);
            }
            Step::Importing(_) | Step::Switching if cx.now.is_multiple_of(RESEND_TICKS) => {
                self.send_pull(Place::default(), node, cx);
            }
            Step::SwitchFailed if cx.now.is_multiple_of(RESEND_TICKS) => self.start_switch(cx),
            _ => {}
        }
    }

    pub fn abandon(&mut self, cx: &mut Context) {
        self.step = Step::Ended;
        cx.store_job(Job::DropImport);
    }

    fn switch(&mut self, node: &mut Node, cx: &mut Context) {
        step_snapshot(self.leader, &self.offer, node);
        // Raft declines if the term has moved on, or if its log has the snapshot's last entry.
        match node.raw.snap() {
            Some(_) => self.start_switch(cx),
            None => self.abandon(cx),
        }
    }

    fn start_switch(&mut self, cx: &mut Context) {
        self.step = Step::Switching;
        cx.store_job(Job::Switch(self.offer.state.point(self.offer.index)));
    }

    fn pull(&mut self, place: Place, node: &mut Node, cx: &mut Context) {
        self.send_pull(place.clone(), node, cx);
        self.step = Step::Pulling(place, cx.now);
    }

    fn send_pull(&self, (file, offset): Place, node: &mut Node, cx: &mut Context) {
        let pull = Chunk { offer: self.offer.number, file, offset, ..Chunk::default() };
        node.send(self.leader, Body::Pull(pull), cx);
    }
}

/// Gives Raft the message that the leader's Raft would have sent for this snapshot.
fn step_snapshot(leader: ReplicaId, offer: &Offer, node: &mut Node) {
    let mut message = Message {
        msg_type: MessageType::MsgSnapshot,
        from: leader,
        to: node.id,
        term: offer.term,
        ..Message::default()
    };
    // The first snapshot after a recovery is from before the generation, and lacks its voters.
    let newer = if offer.index > node.index { &offer.state } else { &node.state };
    let metadata = message.mut_snapshot().mut_metadata();
    metadata.index = offer.index;
    metadata.term = offer.state.point(offer.index).term;
    metadata.set_conf_state(configuration::conf_state(&newer.membership));
    let _ = node.raw.step(message);
}
