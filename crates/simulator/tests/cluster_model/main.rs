//! The cluster's membership and recovery as an abstract model, searched by `stateright`.
//!
//! There are three slots. A process or coordinator that is never stepped again has crashed. A slot
//! may have a second machine, and a host may use either at any time. An empty second disk stands
//! for a wipe, and a copied one for a clone or a rollback. A survey changes nothing and can only
//! rule executions out, so it is no step; a property checks when it refuses. No loss is accepted.
//!
//! `SIM_MODEL_ELECTIONS`, `SIM_MODEL_WRITES` and `SIM_MODEL_JOINS` add to the budget of each
//! search. `SIM_MODEL_FINE=1` gives each the fine steps, and `SIM_MODEL_LIVE=1` keeps the nodes
//! running where a search would begin with a power failure.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod configuration;
mod decision;
mod flaw;
mod history;
mod machine;
mod membership;
mod model;
mod properties;
mod raft;
mod recovery;
mod scenarios;
mod script;

use stateright::{Checker, HasDiscoveries, Model};

use flaw::Flaw;
use model::Cluster;
use properties::*;

fn setting(name: &str) -> u8 {
    std::env::var(name).map_or(0, |it| it.parse().expect(name))
}

fn holds(name: &str, mut model: Cluster) {
    model.budget.elections += setting("SIM_MODEL_ELECTIONS");
    model.budget.writes += setting("SIM_MODEL_WRITES");
    model.budget.joins += setting("SIM_MODEL_JOINS");
    model.fine_steps |= setting("SIM_MODEL_FINE") > 0;
    model.power_fails &= setting("SIM_MODEL_LIVE") == 0;
    let began = std::time::Instant::now();
    let checker = model.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{name}: {} states in {:.1?}", checker.unique_state_count(), began.elapsed());
    // A search that ends at a counterexample may not have reached everything else.
    for (name, path) in checker.discoveries() {
        if checker.model().property(name).expectation == stateright::Expectation::Always {
            let last = path.last_state().clone();
            panic!("not true: {name}\n{:x?}\n{last:#x?}", path.into_actions());
        }
    }
    checker.assert_properties();
}

fn breaks(flaw: Flaw, model: Cluster, rule: Rule) {
    let name = rule.name;
    let model = Cluster { flaw: Some(flaw), properties: vec![rule], ..model };
    let checker = model.checker().spawn_bfs().join();
    let path = checker.discovery(name).unwrap_or_else(|| panic!("{flaw:?} leaves true: {name}"));
    println!("{flaw:?}: {:x?}", path.into_actions());
}

/// Makes a test of each search.
macro_rules! holds {
    ($($scenario:ident),* $(,)?) => {
        mod holds {
            $(#[test]
            fn $scenario() {
                super::holds(stringify!($scenario), super::scenarios::$scenario());
            })*
        }
    };
}

holds!(
    elections,
    restart,
    two_processes,
    recovery_during_swap,
    unsynced_stores,
    lone_leader,
    race,
    race_during_swap,
    learner_ahead,
    stale_ballot,
    rollback,
    copied_member,
    clones,
);

/// Makes a test of each flaw. The same search passes without the flaw.
macro_rules! needs {
    ($($test:ident: $flaw:ident in $scenario:ident breaks $rule:ident,)*) => {
        mod needs {
            use super::*;
            $(#[test]
            fn $test() {
                breaks(Flaw::$flaw, scenarios::$scenario(), $rule());
            })*
        }
    };
}

needs! {
    fresh_ids_for_votes: ReusesId in elections breaks one_leader,
    fresh_ids_for_logs: ReusesId in elections breaks leaders_lose_nothing,
    checks_at_apply: NoChecksAtApply in restart breaks voters_stay,
    joint_swaps: SwapsWithoutJoint in two_processes breaks leaders_lose_nothing,
    old_logs: DropsLogsWhileJoint in restart breaks recovery_succeeds,
    synced_stores: LogBeginsPastStore in unsynced_stores breaks recovery_loses_nothing,
    the_voters_log: CountsAnyDisk in two_processes breaks recovery_loses_nothing,
    generation_first: RanksWithoutGeneration in lone_leader breaks recovery_loses_nothing,
    every_configuration: OnlyTwoConfigurations in race_during_swap breaks recovery_loses_nothing,
    a_voting_holder: StartsOnAnyHolder in learner_ahead breaks recovery_succeeds,
    counted_voters: HolderTakesVote in learner_ahead breaks recovery_loses_nothing,
    ordered_promises: AcceptsAnyBallot in race breaks recovery_loses_nothing,
    seen_generations: IgnoresSeenGenerations in stale_ballot breaks recovery_loses_nothing,
    the_start_entry: CampaignsWithoutStart in unsynced_stores breaks leaders_lose_nothing,
    refusals_by_running_nodes: RefusesByAnyStore in restart breaks refusals_are_right,
    refusals_within_a_generation: RefusesAcrossGenerations in lone_leader breaks refusals_are_right,
    generation_ids: GenerationsWithoutIds in clones breaks heartbeats_are_sound,
    terms_in_heartbeats: HeartbeatsWithoutTerms in rollback breaks heartbeats_are_sound,
}
