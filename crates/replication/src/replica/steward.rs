//! A leader's work on its group's members, for one term.
//!
//! It keeps dialing each slot whose voter is silent. A new process there becomes the slot's learner,
//! and once that has caught up, one joint change swaps it for the voter.

use prost::Message;
use raft::{Progress, ProgressState};

use super::configuration;
use super::node::Node;
use crate::context::Context;
use crate::message::{Body, Decline, Header, Probe, Welcome};
use crate::rules::Rule;
use crate::settings::{ABSENT_TICKS, ELECTION_TICKS, RESEND_TICKS};
use crate::state::{Change, ChangeRecord, Membership, ReplicaId, SetLearner, Slot, Swap};

pub(super) struct Steward {
    /// The tick at which the term began. Followers do not hear each other, so silence counts only
    /// from then.
    since: u64,
    /// A learner has caught up once it has what was committed at the last tick.
    mark: u64,
    /// The learner whose change has been proposed, and which waits for its welcome.
    newcomer: Option<ReplicaId>,
    /// How often it has tried to hand the lead over, and the first tick for the next try.
    hand_overs: usize,
    next_hand_over: u64,
}

/// Whether `membership` is as the owner's request for `change` wants it.
pub(super) fn is_fulfilled(change: &Change, membership: &Membership) -> bool {
    match change {
        Change::AddSlot(slot) => membership.slot_at(&slot.address).is_some(),
        Change::RemoveSlot(it) => membership.slots.iter().all(|slot| slot.number != it.slot),
        _ => true,
    }
}

impl Steward {
    pub fn new(node: &Node, cx: &Context) -> Self {
        Self {
            since: cx.now,
            mark: node.raw.raft.raft_log.last_index(),
            newcomer: None,
            hand_overs: 0,
            next_hand_over: 0,
        }
    }

    pub fn tick(&mut self, node: &Node, cx: &mut Context) {
        if !is_settled(node) {
            return;
        }
        self.mark = node.committed();
        let membership = &node.state.membership;
        for slot in &membership.slots {
            let mut ids = [slot.voter, slot.learner].into_iter().flatten();
            if !ids.any(|id| node.has_heard(id, RESEND_TICKS, cx)) {
                let charter = node.state.charter.clone();
                let probe = Probe { charter, membership: membership.clone(), index: node.index };
                cx.send(node.header(0, &slot.address), Body::Probe(probe));
            }
        }
    }

    /// Proposes the next step of a swap, if one is due.
    pub fn advance(&mut self, node: &mut Node, cx: &mut Context) {
        if !is_settled(node) {
            return;
        }
        if let Some(id) = self.newcomer.take_if(|id| node.state.membership.slot_of(*id).is_some()) {
            welcome(id, node, cx);
        }
        let membership = &node.state.membership;
        let change = match membership.is_joint() {
            true => Some(Change::EndSwap(())),
            false => membership.slots.iter().find_map(|slot| self.next_change(slot, node, cx)),
        };
        if let Some(Change::Swap(swap)) = &change
            && let Some(own) = membership.slot_of(node.id)
            && membership.slot_of(swap.new).is_some_and(|slot| slot.replaces == Some(own.number))
            && membership.voters().count() > 1
        {
            // A leader that is swapped out would not step down.
            return self.hand_over(node, cx);
        }
        change.into_iter().for_each(|change| _ = propose(change, node, cx));
    }

    /// A process at a slot's address has offered a fresh id.
    pub fn on_hello(&mut self, header: &Header, version: u32, node: &mut Node, cx: &mut Context) {
        let slot = node.state.membership.slot_at(&header.sender);
        let Some(slot) = slot.filter(|slot| is_settled(node) && !slot.has(node.id)) else { return };
        if slot.learner == Some(header.from)
            || (slot.has(header.from) && cx.has(Rule::CheckChanges))
        {
            return welcome(header.from, node, cx);
        }
        let learner = SetLearner { slot: slot.number, id: Some(header.from), version };
        if propose(Change::SetLearner(learner), node, cx) {
            self.newcomer = Some(header.from);
        }
    }

    /// The owner has asked the replica `from` to add or remove a slot. It asks again at each tick,
    /// so whatever cannot be done now is left undone.
    pub fn on_ask(&mut self, from: ReplicaId, change: Change, node: &mut Node, cx: &mut Context) {
        let membership = &node.state.membership;
        let is_changing = membership.is_joint() || node.raw.raft.has_pending_conf();
        if !is_settled(node) || is_changing || is_fulfilled(&change, membership) {
            return;
        }
        let is_present = |id: &&ReplicaId| node.has_heard(**id, ELECTION_TICKS as u64, cx);
        let reason = match membership.after(&change, cx.settings.rules) {
            Err(reason) => reason,
            Ok(after) if !after.has_quorum(|half| half.iter().filter(is_present).count()) => {
                "too few of the other members are running for a majority"
            }
            // A leader that is removed would not step down.
            Ok(after) if after.slot_of(node.id).is_none() => return self.hand_over(node, cx),
            Ok(_) => {
                propose(change, node, cx);
                return;
            }
        };
        let decline = Decline { asked: change.into(), reason: reason.into() };
        node.send(from, Body::Decline(decline), cx);
    }

    /// Asks a voter that is up to date to take the lead. Each try asks another, as one may not want
    /// to. Raft takes no proposal during a try, so there is a pause after each.
    pub fn hand_over(&mut self, node: &mut Node, cx: &Context) {
        let fit: Vec<_> =
            node.state.membership.voters().filter(|id| may_follow(*id, node, cx)).collect();
        let turn = self.hand_overs.checked_rem(fit.len()).filter(|_| cx.now >= self.next_hand_over);
        if let Some(&id) = turn.and_then(|turn| fit.get(turn)) {
            self.hand_overs += 1;
            self.next_hand_over = cx.now + 2 * ELECTION_TICKS as u64;
            node.raw.transfer_leader(id);
        }
    }

    fn next_change(&self, slot: &Slot, node: &Node, cx: &Context) -> Option<Change> {
        let learner = slot.learner?;
        let progress = node.raw.raft.prs().get(learner)?;
        let has_caught_up =
            progress.matched >= self.mark && node.has_heard(learner, RESEND_TICKS, cx);
        if has_caught_up {
            return Some(Change::Swap(Swap { slot: slot.number, old: slot.voter, new: learner }));
        }
        // A late hello can leave a learner that never ran, beside a voter that does.
        let is_stale = cx.now - self.since >= ABSENT_TICKS
            && !node.has_heard(learner, ABSENT_TICKS, cx)
            && slot.voter.is_some_and(|voter| node.has_heard(voter, RESEND_TICKS, cx));
        let none = SetLearner { slot: slot.number, id: None, version: 0 };
        is_stale.then_some(Change::SetLearner(none))
    }
}

/// Whether the voter `id` could take the lead from this one now.
pub(super) fn may_follow(id: ReplicaId, node: &Node, cx: &Context) -> bool {
    let has_log = |progress: &Progress| {
        progress.matched >= node.committed() || progress.state == ProgressState::Replicate
    };
    id != node.id
        && node.raw.raft.prs().get(id).is_some_and(has_log)
        && node.has_heard(id, RESEND_TICKS, cx)
}

/// Whether the leader knows of every change that earlier leaders have committed.
fn is_settled(node: &Node) -> bool {
    node.raw.raft.apply_to_current_term()
}

/// Says whether Raft has taken the change. It would turn one that it refuses into an empty entry.
fn propose(change: Change, node: &mut Node, cx: &Context) -> bool {
    let proposal = configuration::proposal(&change);
    !node.raw.raft.has_pending_conf()
        && node.state.membership.after(&change, cx.settings.rules).is_ok()
        && node
            .raw
            .propose_conf_change(ChangeRecord::from(change).encode_to_vec(), proposal)
            .is_ok()
}

pub(super) fn welcome(id: ReplicaId, node: &mut Node, cx: &mut Context) {
    let voter = node.state.membership.slot_of(id).and_then(|slot| slot.voter);
    let voter_synced = voter.map_or(0, |voter| node.synced_by(voter));
    let welcome = Welcome { state: node.state.clone(), index: node.index, voter_synced };
    node.send(id, Body::Welcome(welcome.into()), cx);
}
