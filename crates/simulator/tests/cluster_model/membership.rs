//! How a restarted process joins as a learner and is swapped for its slot's old id.

use crate::configuration::{Change, each, joining_ids, slot_of};
use crate::history::{Command, History};
use crate::machine::{Node, Role};
use crate::model::{Action, Cluster, State};

impl Cluster {
    pub fn membership_actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (leader, machine) in state.machines.iter().enumerate() {
            let node = &machine.node;
            // Raft takes one change at a time.
            if node.role != Role::Leader || node.log.last_change > node.applied.index {
                continue;
            }
            actions
                .extend(due_changes(state, node).map(|change| Action::Propose { leader, change }));
            if state.budget.joins > 0 {
                let others = (0..self.machines).filter(|&it| it != leader);
                actions.extend(others.map(|machine| Action::Join { leader, machine }));
            }
            if state.budget.late_requests > 0 {
                // One that does nothing is no different from a write.
                let now = node.configuration();
                let late = possible_requests(state).filter(|&it| now.apply(it, self.flaw) != now);
                actions.extend(late.map(|change| Action::ProposeLate { leader, change }));
            }
        }
    }

    pub fn join(&self, state: &mut State, leader: usize, machine: usize) -> Option<()> {
        let id = each(joining_ids(machine) & !state.drawn).next()?;
        state.drawn |= id;
        state.machines[machine].restart(id, Role::Joining);
        self.propose(state, leader, Command::Change(Change::AddLearner(id)));
        Some(())
    }
}

/// The end of a joint configuration, or else a swap for each learner that has caught up.
pub fn due_changes(state: &State, leader: &Node) -> impl Iterator<Item = Change> {
    let now = leader.configuration();
    let caught_up = state.ids_where(|_, it| {
        now.learners & it.id != 0 && it.is_peer_of(leader) && it.log.contains(leader.applied)
    });
    let swaps = each(if now.is_joint() { 0 } else { caught_up })
        .map(move |new| Change::Swap { old: now.voters & slot_of(new), new });
    swaps.chain(now.is_joint().then_some(Change::Leave))
}

/// Every request that anyone can have made so far, and more.
fn possible_requests(state: &State) -> impl Iterator<Item = Change> {
    let known = History::default().configuration.voters | state.drawn;
    let swaps = each(state.joined).flat_map(move |new| {
        each(known & slot_of(new) & !new).map(move |old| Change::Swap { old, new })
    });
    swaps.chain(each(state.drawn).map(Change::AddLearner))
}
