//! What must hold in every state, and what some state must reach.
//!
//! One more recovery is tried in every state, on every set of disks, as if the power had failed.

use stateright::Property;

use crate::configuration::{Ids, SLOTS, fenced_id, first_id};
use crate::decision::{Plan, Report};
use crate::history::History;
use crate::machine::{Node, Role};
use crate::model::{Cluster, State};
use crate::raft::would_vote;

pub type Rule = Property<Cluster>;

pub fn one_leader() -> Rule {
    Rule::always("a term has one leader", |_, state| !state.two_leaders)
}

pub fn one_history() -> Rule {
    Rule::always("there is one committed history", |_, state| {
        let is_prefix = |node: &Node| state.acknowledged.contains(node.applied);
        state.fork.is_none() && !state.rebuilt && state.nodes().all(is_prefix)
    })
}

pub fn leaders_lose_nothing() -> Rule {
    Rule::always("later leaders have all that was acknowledged", |_, state| {
        let (generation, term, _) = state.acknowledged.rank();
        state.nodes().all(|it| {
            it.role != Role::Leader
                || (it.start.last.generation.number, it.term) < (generation, term)
                || it.log.contains(state.acknowledged)
        })
    })
}

pub fn voters_stay() -> Rule {
    Rule::always("each slot has one voter", |_, state| {
        let voters = state.acknowledged.configuration.voters;
        SLOTS.iter().all(|slot| (slot & voters).count_ones() == 1)
    })
}

pub fn recovery_loses_nothing() -> Rule {
    Rule::always("a recovery keeps all that was acknowledged", |model, state| {
        every_plan(model, state, |it| it.holder.best.contains(state.acknowledged))
    })
}

/// Every disk answers, or all but one do and leave no slot with two.
pub fn recovery_succeeds() -> Rule {
    Rule::always("a recovery needs no loss and can elect a leader", |model, state| {
        let succeeds = |reports: &[Report]| {
            model.decide(reports).is_some_and(|Plan { holder, voters }| {
                let fresh = reports.iter().fold(0, |ids, it| ids | it.fresh);
                voters & holder.fresh != 0 && (voters & fresh).count_ones() >= 2
            })
        };
        let mut all = reports(state);
        all.retain(|it| it.logs != 0);
        succeeds(&all)
            && (0..all.len()).all(|wiped| {
                let mut rest = all.clone();
                rest.remove(wiped);
                let disks: Ids = rest.iter().fold(0, |ids, it| ids | first_id(it.machine));
                SLOTS.iter().any(|slot| (slot & disks).count_ones() > 1) || succeeds(&rest)
            })
    })
}

pub fn refusals_are_right() -> Rule {
    Rule::always("a survey refuses only if a leader can be elected", |model, state| {
        let mut sets = (0..1u8 << model.machines).filter(|it| it.count_ones() > 1);
        sets.all(|alive| !model.refuses(&state.machines, alive) || can_elect(model, state, alive))
    })
}

pub fn heartbeats_are_sound() -> Rule {
    Rule::always("a history that passes a heartbeat has its entry", |model, state| {
        every_plan(model, state, |Plan { holder, .. }| {
            let committed = state.fork.into_iter().chain([state.acknowledged]);
            let mut beats = committed.flat_map(History::prefixes);
            beats.all(|beat| model.satisfies(holder.best, beat) == holder.best.contains(beat))
        })
    })
}

pub fn a_swap_ends() -> Rule {
    Rule::sometimes("a swap ends", |_, state| {
        let last = state.acknowledged.configuration;
        !last.is_joint() && last.voters & state.drawn != 0
    })
}

pub fn a_recovery_commits() -> Rule {
    Rule::sometimes("the last recovery commits", |_, state| {
        usize::from(state.acknowledged.last.generation.id) == state.recoveries.len()
    })
}

pub fn recoveries_race() -> Rule {
    Rule::sometimes("two recoveries start apart, and one commits", |_, state| {
        let starts = state.recoveries.iter().filter_map(|it| it.start);
        let committed = |it: History| state.acknowledged.contains(it);
        starts.clone().any(|won| committed(won) && starts.clone().any(|it| diverge(won, it)))
    })
}

pub fn the_history_forks() -> Rule {
    Rule::sometimes("a copied disk forks the history", |_, state| state.fork.is_some())
}

pub fn a_recovery_rolls_back() -> Rule {
    Rule::sometimes("a copied disk rolls a recovery back", |model, state| {
        !every_plan(model, state, |it| it.holder.best.contains(state.acknowledged))
    })
}

fn diverge(a: History, b: History) -> bool {
    !a.contains(b) && !b.contains(a)
}

fn reports(state: &State) -> Vec<Report> {
    let disks = state.machines.iter().enumerate();
    disks.map(|(at, disk)| Report::of(at, disk, fenced_id(at, state.recoveries.len()))).collect()
}

fn every_plan(model: &Cluster, state: &State, is_good: impl Fn(Plan) -> bool) -> bool {
    let all = reports(state);
    let mut reached = Vec::with_capacity(all.len());
    (0..1u8 << all.len()).filter(|set| set.count_ones() > 1).all(|set| {
        reached.clone_from(&all);
        reached.retain(|it| set >> it.machine & 1 == 1);
        model.decide(&reached).is_none_or(&is_good)
    })
}

/// A request for a vote carries the candidate's commit index, as in the `raft` crate.
fn can_elect(model: &Cluster, state: &State, alive: u8) -> bool {
    let nodes = state.nodes().enumerate().filter(|(at, _)| alive >> at & 1 == 1).map(|it| it.1);
    nodes.clone().any(|&(mut candidate)| {
        for other in nodes.clone() {
            if other.applied.index > candidate.applied.index
                && other.is_peer_of(&candidate)
                && model.may_campaign(other)
                && other.configuration().has_voter(candidate.id)
                && candidate.log.contains(other.applied)
            {
                candidate.applied = other.applied;
            }
        }
        let votes = state.ids_where(|at, it| alive >> at & 1 == 1 && would_vote(it, &candidate));
        model.may_campaign(&candidate) && candidate.configuration().is_quorum(votes)
    })
}
