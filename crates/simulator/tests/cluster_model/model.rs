//! The state of the cluster, and the steps that it can take.

use stateright::{Model, Property};

use crate::configuration::{A, B, B2, C, C2, Change, Ids, MACHINES, first_id};
use crate::flaw::Flaw;
use crate::history::{Command, History};
use crate::machine::{Machine, Node, Role};
use crate::recovery::Recovery;
use crate::script::{self, Script};

/// How often each kind of step may still be taken. Other steps are not limited.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Budget {
    /// Each election also appends a write.
    pub elections: u8,
    pub writes: u8,
    pub joins: u8,
    pub late_requests: u8,
    pub copies: u8,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct State {
    pub machines: Vec<Machine>,
    pub recoveries: Vec<Recovery>,
    pub budget: Budget,
    /// The ids that have been drawn in order to join.
    pub drawn: Ids,
    /// Those of them under which a node has run.
    pub joined: Ids,
    /// The longest history that a leader has committed.
    pub acknowledged: History,
    /// The last committed history that diverged from it.
    pub fork: Option<History>,
    /// A bit for each generation and term that has had a leader.
    pub led: u64,
    pub two_leaders: bool,
    pub rebuilt: bool,
}

/// Machines and recoveries are named by their positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The voters are a bit for each machine.
    Elect {
        candidate: usize,
        voters: u8,
    },
    Write {
        leader: usize,
    },
    /// Sends the leader's log up to an index, and what it knows to be committed.
    Replicate {
        leader: usize,
        to: usize,
        index: u8,
    },
    Commit {
        leader: usize,
    },
    /// A machine restarts under a fresh id, which the leader proposes as a learner.
    Join {
        leader: usize,
        machine: usize,
    },
    Propose {
        leader: usize,
        change: Change,
    },
    ProposeLate {
        leader: usize,
        change: Change,
    },
    Sync {
        machine: usize,
    },
    DropOldLogs {
        machine: usize,
    },
    RestartUnderSameId {
        machine: usize,
    },
    CopyDisk {
        from: usize,
        to: usize,
    },
    Fence {
        recovery: usize,
        machine: usize,
    },
    Start {
        recovery: usize,
    },
}

#[derive(Clone)]
pub struct Cluster {
    /// Three, or more to have second machines for the slots of C and B.
    pub machines: usize,
    /// The number of each recovery. As a survey may be of any age, any numbers can occur.
    pub ballots: &'static [u8],
    /// Logs are sent in parts, and syncing a store and dropping logs are steps of their own.
    pub fine_steps: bool,
    /// Leads to the state from which the search begins.
    pub opening: fn(&mut Script),
    /// Every node crashes after the opening, which leaves far fewer states.
    pub power_fails: bool,
    pub budget: Budget,
    pub properties: Vec<Property<Self>>,
    pub flaw: Option<Flaw>,
}

impl Cluster {
    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub fn founded(&self) -> State {
        // The properties try one more recovery, which needs ids too.
        assert!(self.machines <= MACHINES && self.ballots.len() <= 2);
        let mut machines = vec![Machine::default(); self.machines];
        for at in [A, B, C] {
            machines[at].node = Node { id: first_id(at), role: Role::Follower, ..Node::default() };
            machines[at].logs = first_id(at);
        }
        let recoveries = vec![Recovery::default(); self.ballots.len()];
        State { machines, recoveries, ..State::default() }
    }

    pub fn step(&self, state: &mut State, action: Action) -> Option<()> {
        match action {
            Action::Elect { candidate, voters } => {
                state.budget.elections -= 1;
                self.elect(state, candidate, voters);
            }
            Action::Write { leader } => {
                state.budget.writes -= 1;
                self.propose(state, leader, Command::Write);
            }
            Action::Replicate { leader, to, index } => self.replicate(state, leader, to, index)?,
            Action::Commit { leader } => self.commit(state, leader)?,
            Action::Join { leader, machine } => {
                state.budget.joins -= 1;
                self.join(state, leader, machine)?;
            }
            Action::Propose { leader, change } => {
                self.propose(state, leader, Command::Change(change));
            }
            Action::ProposeLate { leader, change } => {
                state.budget.late_requests -= 1;
                self.propose(state, leader, Command::Change(change));
            }
            Action::Sync { machine } => state.machines[machine].sync(),
            Action::DropOldLogs { machine } => state.machines[machine].drop_old_logs(),
            Action::RestartUnderSameId { machine } => {
                let machine = &mut state.machines[machine];
                let Node { id, start, .. } = machine.node;
                machine.restart(id, Role::Joining);
                machine.run(start, machine.store);
            }
            Action::CopyDisk { from, to } => {
                state.budget.copies -= 1;
                state.machines[to] = state.machines[from].clone();
                state.machines[to].restart(0, Role::Down);
            }
            Action::Fence { recovery, machine } => self.fence(state, recovery, machine),
            Action::Start { recovery } => self.start(state, recovery)?,
        }
        Some(())
    }

    fn disk_actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (at, machine) in state.machines.iter().enumerate() {
            if machine.node.is_running() {
                if machine.store != machine.node.applied {
                    actions.push(Action::Sync { machine: at });
                }
                if machine.may_drop_old_logs(self.flaw) {
                    actions.push(Action::DropOldLogs { machine: at });
                }
                if self.has(Flaw::ReusesId) {
                    actions.push(Action::RestartUnderSameId { machine: at });
                }
            }
        }
        for (from, to) in [(C, C2), (B, B2)] {
            if state.budget.copies > 0 && to < self.machines {
                actions.push(Action::CopyDisk { from, to });
            }
        }
    }
}

impl Model for Cluster {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State { budget: self.budget, ..script::play(self) }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        self.raft_actions(state, actions);
        self.membership_actions(state, actions);
        self.recovery_actions(state, actions);
        self.disk_actions(state, actions);
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        self.step(&mut state, action)?;
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        self.properties.clone()
    }
}
