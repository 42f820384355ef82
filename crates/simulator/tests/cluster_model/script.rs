//! Openings: fixed runs of the model's own steps, after which the search begins.

use stateright::Model;

use crate::machine::Role;
use crate::membership::due_changes;
use crate::model::{Action, Budget, Cluster, State};

pub struct Script<'a> {
    model: &'a Cluster,
    state: State,
}

pub fn play(model: &Cluster) -> State {
    let budget = Budget { elections: 9, writes: 9, joins: 9, late_requests: 0, copies: 9 };
    let mut script = Script { model, state: State { budget, ..model.founded() } };
    (model.opening)(&mut script);
    if model.power_fails {
        script.state.machines.iter_mut().for_each(|it| it.restart(0, Role::Down));
    }
    script.state
}

impl Script<'_> {
    pub fn act(&mut self, action: Action) -> &mut Self {
        assert!(self.offered().contains(&action), "{action:?} in {:#?}", self.state);
        self.model.step(&mut self.state, action).unwrap();
        self
    }

    pub fn elect(&mut self, candidate: usize, voter: usize) -> &mut Self {
        self.act(Action::Elect { candidate, voters: 1 << candidate | 1 << voter })
    }

    /// Lets a leader and some of its followers commit, apply and sync all that they can.
    pub fn settle(&mut self, leader: usize, followers: &[usize]) -> &mut Self {
        let is_wanted = |action: &Action| match *action {
            Action::Replicate { leader: from, to, .. } => from == leader && followers.contains(&to),
            Action::Commit { leader: at } => at == leader,
            Action::Sync { machine } | Action::DropOldLogs { machine } => {
                machine == leader || followers.contains(&machine)
            }
            _ => false,
        };
        while let Some(action) = self.offered().into_iter().find(is_wanted) {
            self.act(action);
        }
        self
    }

    /// Proposes the next change of a swap, if one is due.
    pub fn advance(&mut self, leader: usize) -> &mut Self {
        let change = due_changes(&self.state, &self.state.machines[leader].node).next();
        if let Some(change) = change {
            self.act(Action::Propose { leader, change });
        }
        self
    }

    /// Restarts a machine and takes it through a whole swap.
    pub fn swap(&mut self, leader: usize, machine: usize, helper: usize) -> &mut Self {
        let followers = [machine, helper];
        self.act(Action::Join { leader, machine }).settle(leader, &followers);
        self.advance(leader).settle(leader, &followers).advance(leader).settle(leader, &followers)
    }

    pub fn recover(&mut self, recovery: usize, machines: &[usize]) -> &mut Self {
        for &machine in machines {
            self.act(Action::Fence { recovery, machine });
        }
        self.act(Action::Start { recovery })
    }

    fn offered(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        self.model.actions(&self.state, &mut actions);
        actions
    }
}
