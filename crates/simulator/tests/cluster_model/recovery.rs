//! How a coordinator fences processes and starts a generation.

use crate::configuration::{Configuration, fenced_id};
use crate::decision::{Plan, Report};
use crate::flaw::Flaw;
use crate::history::{Command, Entry, Generation, History};
use crate::machine::{Machine, Node, Role};
use crate::model::{Action, Cluster, State};

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Recovery {
    /// The answers to its fences, in the order of the machines.
    pub reports: Vec<Report>,
    /// The history that it has started.
    pub start: Option<History>,
}

impl Cluster {
    pub fn recovery_actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (recovery, Recovery { reports, start }) in state.recoveries.iter().enumerate() {
            if start.is_some() {
                continue;
            }
            for (at, machine) in state.machines.iter().enumerate() {
                // Fencing an empty disk changes no decision.
                let is_new = machine.logs != 0 && reports.iter().all(|it| it.machine != at);
                if is_new && self.accepts(machine, self.ballots[recovery]) {
                    actions.push(Action::Fence { recovery, machine: at });
                }
            }
            if reports.len() > 1 {
                actions.push(Action::Start { recovery });
            }
        }
    }

    fn accepts(&self, machine: &Machine, number: u8) -> bool {
        let seen = machine.best_history().last.generation.number;
        self.has(Flaw::AcceptsAnyBallot)
            || number > machine.promised
                && (number > seen || self.has(Flaw::IgnoresSeenGenerations))
    }

    pub fn fence(&self, state: &mut State, recovery: usize, at: usize) {
        let machine = &mut state.machines[at];
        let (id, applied) = (fenced_id(at, recovery), machine.node.applied);
        machine.restart(id, Role::Fenced);
        if self.has(Flaw::LogBeginsPastStore) && applied != machine.store {
            machine.node = Node { log: applied, applied, is_adrift: true, ..machine.node };
        }
        machine.logs |= id;
        machine.promised = machine.promised.max(self.ballots[recovery]);
        let reports = &mut state.recoveries[recovery].reports;
        reports.push(Report::of(at, machine, id));
        reports.sort_by_key(|it| it.machine);
    }

    /// Decides, and starts each new voter that is still fenced by this recovery. One step is
    /// enough, as a voter that hears nothing does what one that never started does.
    pub fn start(&self, state: &mut State, recovery: usize) -> Option<()> {
        let reports = std::mem::take(&mut state.recoveries[recovery].reports);
        let Plan { holder, voters } = self.decide(&reports)?;
        let entry = Entry {
            generation: Generation { number: self.ballots[recovery], id: recovery as u8 + 1 },
            term: holder.best.last.term + 1,
            author: holder.fresh,
            command: Command::Start,
        };
        let start = holder.best.append(entry, Configuration::of(voters));
        if state.machines[holder.machine].node.id != holder.fresh {
            return None;
        }
        for report in reports {
            let machine = &mut state.machines[report.machine];
            if machine.node.id == report.fresh && (voters | holder.fresh) & report.fresh != 0 {
                state.rebuilt |= machine.run(start, start);
            }
        }
        let node = &mut state.machines[holder.machine].node;
        (node.log, node.term) = (start, entry.term);
        state.recoveries[recovery].start = Some(start);
        Some(())
    }
}
