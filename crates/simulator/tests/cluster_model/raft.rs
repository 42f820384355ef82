//! Raft in coarse steps. An election is one step, and so is each message with its answer.

use crate::configuration::Ids;
use crate::flaw::Flaw;
use crate::history::{Command, Entry, History};
use crate::machine::{Node, Role};
use crate::model::{Action, Cluster, State};

impl State {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.machines.iter().map(|it| &it.node)
    }

    pub fn ids_where(&self, is_wanted: impl Fn(usize, &Node) -> bool) -> Ids {
        let mut ids = 0;
        for (at, machine) in self.machines.iter().enumerate() {
            ids |= if is_wanted(at, &machine.node) { machine.node.id } else { 0 };
        }
        ids
    }

    /// The longest prefix of a leader's log that ends in its term and that a quorum holds.
    fn committable(&self, leader: &Node) -> Option<History> {
        let mut prefix = leader.log;
        while prefix.index > leader.applied.index && prefix.last.term == leader.term {
            let holders = self.ids_where(|_, it| {
                it.term == leader.term && it.is_peer_of(leader) && it.log.contains(prefix)
            });
            if leader.configuration().is_quorum(holders) {
                return Some(prefix);
            }
            prefix = prefix.parent?;
        }
        None
    }
}

impl Cluster {
    pub fn raft_actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (at, machine) in state.machines.iter().enumerate() {
            let node = &machine.node;
            if state.budget.elections > 0 && self.may_campaign(node) {
                elections(state, at, actions);
            }
            if node.role != Role::Leader {
                continue;
            }
            if state.budget.writes > 0 {
                actions.push(Action::Write { leader: at });
            }
            if state.committable(node).is_some() {
                actions.push(Action::Commit { leader: at });
            }
            for (to, other) in state.machines.iter().enumerate() {
                if to != at && is_due_a_message(node, &other.node) {
                    let is_new = |it: &History| self.fine_steps && !other.node.log.contains(*it);
                    let parts = node.log.prefixes().skip(1).take_while(is_new);
                    for sent in [node.log].into_iter().chain(parts) {
                        actions.push(Action::Replicate { leader: at, to, index: sent.index });
                    }
                }
            }
        }
    }

    pub fn may_campaign(&self, node: &Node) -> bool {
        node.is_running()
            && node.configuration().has_voter(node.id)
            && (node.log.contains(node.start) || self.has(Flaw::CampaignsWithoutStart))
    }

    pub fn elect(&self, state: &mut State, candidate: usize, voters: u8) {
        let voters = (0..self.machines).filter(|at| voters >> at & 1 == 1);
        let term = 1 + voters.clone().map(|at| state.machines[at].node.term).max().unwrap();
        for at in voters {
            let node = &mut state.machines[at].node;
            node.term = term;
            node.role = if at == candidate { Role::Leader } else { Role::Follower };
        }
        assert!(term < 16);
        let bit = 1 << (16 * state.machines[candidate].node.start.last.generation.id + term);
        state.two_leaders |= state.led & bit != 0;
        state.led |= bit;
        self.propose(state, candidate, Command::Write);
    }

    pub fn propose(&self, state: &mut State, leader: usize, command: Command) {
        let node = &mut state.machines[leader].node;
        let configuration = match command {
            Command::Change(change) => node.log.configuration.apply(change, self.flaw),
            _ => node.log.configuration,
        };
        let generation = node.start.last.generation;
        let entry = Entry { generation, term: node.term, author: node.id, command };
        node.log = node.log.append(entry, configuration);
    }

    pub fn replicate(&self, state: &mut State, leader: usize, to: usize, index: u8) -> Option<()> {
        let leader = state.machines[leader].node;
        let machine = &mut state.machines[to];
        if machine.node.role == Role::Joining {
            state.rebuilt |= machine.run(leader.start, leader.log);
            state.joined |= machine.node.id;
        }
        let (node, sent) = (&mut machine.node, leader.log.up_to(index));
        (node.term, node.role) = (leader.term, Role::Follower);
        if !node.log.contains(sent) {
            // Raft panics rather than overwrite what it has committed.
            node.log = sent.contains(node.applied).then_some(sent)?;
        }
        self.apply(state, to, leader.applied.up_to(index));
        Some(())
    }

    pub fn commit(&self, state: &mut State, leader: usize) -> Option<()> {
        let committed = state.committable(&state.machines[leader].node)?;
        if committed.contains(state.acknowledged) {
            state.acknowledged = committed;
        } else if !state.acknowledged.contains(committed) {
            state.fork = Some(committed);
        }
        self.apply(state, leader, committed);
        Some(())
    }

    fn apply(&self, state: &mut State, at: usize, committed: History) {
        let machine = &mut state.machines[at];
        let Node { id, applied, .. } = machine.node;
        if committed.index <= applied.index {
            return;
        }
        let was_member = machine.node.configuration().has_member(id);
        machine.node.applied = committed;
        if !self.fine_steps {
            machine.sync();
            if machine.may_drop_old_logs(self.flaw) {
                machine.drop_old_logs();
            }
        }
        if was_member && !machine.node.configuration().has_member(id) {
            machine.sync();
            machine.restart(0, Role::Down);
        }
    }
}

fn is_due_a_message(leader: &Node, to: &Node) -> bool {
    let is_behind =
        to.term < leader.term || to.log != leader.log || to.applied.index < leader.applied.index;
    let listens = to.is_peer_of(leader) && to.term <= leader.term;
    (to.role == Role::Joining || listens && is_behind) && leader.configuration().has_member(to.id)
}

pub fn would_vote(voter: &Node, candidate: &Node) -> bool {
    voter.is_peer_of(candidate) && voter.log.recency() <= candidate.log.recency()
}

/// Offers each smallest quorum that would vote for a candidate.
fn elections(state: &State, candidate: usize, actions: &mut Vec<Action>) {
    let node = &state.machines[candidate].node;
    let mut willing = 0u8;
    for (at, machine) in state.machines.iter().enumerate() {
        willing |= u8::from(would_vote(&machine.node, node)) << at;
    }
    let mut quorums = Vec::new();
    for voters in 1..=willing {
        if voters & !willing == 0
            && voters >> candidate & 1 == 1
            && quorums.iter().all(|smaller| smaller & !voters != 0)
            && node.configuration().is_quorum(state.ids_where(|at, _| voters >> at & 1 == 1))
        {
            quorums.push(voters);
            actions.push(Action::Elect { candidate, voters });
        }
    }
}
