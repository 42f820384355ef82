//! What a recovery makes of the reports that it has. These are pure functions.

use crate::configuration::{Id, Ids, SLOTS, first_id, slot_of};
use crate::flaw::Flaw;
use crate::history::History;
use crate::machine::Machine;
use crate::model::Cluster;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Report {
    pub machine: usize,
    /// The id that the process has drawn for the new generation.
    pub fresh: Id,
    pub logs: Ids,
    pub store: History,
    pub best: History,
}

impl Report {
    pub fn of(machine: usize, disk: &Machine, fresh: Id) -> Self {
        Self { machine, fresh, logs: disk.logs, store: disk.store, best: disk.best_history() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The report with the chosen history. Its process writes the start.
    pub holder: Report,
    pub voters: Ids,
}

impl Cluster {
    /// Gives no plan if the owner would have to accept a loss.
    pub fn decide(&self, reports: &[Report]) -> Option<Plan> {
        let would_vote = |it: &Report| self.counted(it) & succeeded(it.best) != 0;
        let holder = *reports.iter().max_by_key(|it| {
            let (generation, term, index) = it.best.rank();
            let generation = if self.has(Flaw::RanksWithoutGeneration) { 0 } else { generation };
            (generation, term, index, would_vote(it))
        })?;
        let keeps_any = self.has(Flaw::StartsOnAnyHolder) || self.has(Flaw::HolderTakesVote);
        if !would_vote(&holder) && !keeps_any {
            // Only a voter can spread the start, so this process is treated as if it were silent.
            let others: Vec<_> = reports.iter().copied().filter(|it| *it != holder).collect();
            return self.decide(&others);
        }
        self.has_quorums(reports, holder.best)
            .then(|| Plan { holder, voters: self.new_voters(reports, &holder) })
    }

    /// The ids for which a report counts.
    fn counted(&self, report: &Report) -> Ids {
        if self.has(Flaw::CountsAnyDisk) { slot_of(first_id(report.machine)) } else { report.logs }
    }

    /// Asks for a quorum of each configuration from the newest one in any store onwards.
    fn has_quorums(&self, reports: &[Report], chosen: History) -> bool {
        let (mut counted, mut committed) = (0, 0);
        for report in reports {
            counted |= self.counted(report);
            if report.store.index > committed && chosen.contains(report.store) {
                committed = report.store.index;
            }
        }
        let before_last_change =
            |it: &History| (it.last_change > committed).then(|| it.up_to(it.last_change - 1));
        std::iter::successors(Some(chosen), before_last_change)
            .take(if self.has(Flaw::OnlyTwoConfigurations) { 2 } else { usize::MAX })
            .all(|it| it.configuration.is_quorum(counted))
    }

    /// Each slot gets the fresh id of the disk that was counted for it, or keeps its old id.
    fn new_voters(&self, reports: &[Report], holder: &Report) -> Ids {
        let mut voters = 0;
        for slot in SLOTS {
            let old = succeeded(holder.best) & slot;
            let takes_vote = self.has(Flaw::HolderTakesVote) && holder.fresh & slot != 0;
            voters |= if takes_vote || self.counted(holder) & old != 0 {
                holder.fresh
            } else {
                reports.iter().find(|it| self.counted(it) & old != 0).map_or(old, |it| it.fresh)
            };
        }
        voters
    }

    /// Whether a survey leaves the cluster alone. The set has a bit for each machine whose node
    /// has not crashed, and the others report their disks.
    pub fn refuses(&self, machines: &[Machine], alive: u8) -> bool {
        let is_running = |at: usize| alive >> at & 1 == 1 && machines[at].node.is_running();
        let known = machines.iter().enumerate().filter_map(|(at, Machine { node, store, .. })| {
            let votes = is_running(at) && node.applied.configuration.has_voter(node.id);
            votes.then_some(node.applied).or(self.has(Flaw::RefusesByAnyStore).then_some(*store))
        });
        let Some(newest) = known.max_by_key(|it| it.rank()) else { return false };
        let mut running = 0;
        for (at, Machine { node, .. }) in machines.iter().enumerate() {
            let is_peer = node.start.last.generation == newest.last.generation;
            if is_running(at) && (is_peer || self.has(Flaw::RefusesAcrossGenerations)) {
                running |= node.id;
            }
        }
        newest.configuration.is_quorum(running)
    }

    /// Whether a history passes the heartbeat that names the last entry of another.
    pub fn satisfies(&self, history: History, heartbeat: History) -> bool {
        let (found, named) = (history.up_to(heartbeat.index).last, heartbeat.last);
        history.index >= heartbeat.index
            && found.generation.number == named.generation.number
            && (found.generation.id == named.generation.id || self.has(Flaw::GenerationsWithoutIds))
            && (found.term == named.term || self.has(Flaw::HeartbeatsWithoutTerms))
    }
}

/// The voters whose disks make up the next generation.
fn succeeded(history: History) -> Ids {
    let last = history.configuration;
    if last.is_joint() { last.outgoing } else { last.voters }
}
