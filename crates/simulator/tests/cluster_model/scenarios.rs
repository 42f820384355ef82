//! The searches. Each has a small budget, and spends it on one part of the protocol.

use crate::configuration::{A, B, B2, C, C2};
use crate::model::{Action, Budget, Cluster};
use crate::properties::*;
use crate::script::Script;

/// Three machines with honest disks, and nothing to spend.
fn honest(opening: fn(&mut Script), reaches: impl IntoIterator<Item = Rule>) -> Cluster {
    let mut properties = vec![
        one_leader(),
        one_history(),
        leaders_lose_nothing(),
        voters_stay(),
        recovery_loses_nothing(),
        recovery_succeeds(),
        refusals_are_right(),
    ];
    properties.extend(reaches);
    let budget = Budget::default();
    Cluster {
        machines: 3,
        ballots: &[],
        fine_steps: false,
        power_fails: false,
        opening,
        budget,
        properties,
        flaw: None,
    }
}

fn budget(elections: u8, writes: u8, joins: u8) -> Budget {
    Budget { elections, writes, joins, ..Budget::default() }
}

fn a_leads(script: &mut Script) {
    script.elect(A, B).settle(A, &[B, C]);
}

/// C's second machine has caught up as a learner, while the first runs on.
fn c2_learns(script: &mut Script) {
    a_leads(script);
    script.act(Action::Join { leader: A, machine: C2 }).settle(A, &[B, C, C2]);
}

/// Elections and writes, with logs that are sent in parts.
pub fn elections() -> Cluster {
    Cluster { budget: budget(2, 0, 0), fine_steps: true, ..honest(|_| {}, []) }
}

/// A member restarts and is swapped, while the leader may change and a request may come late.
pub fn restart() -> Cluster {
    let budget = Budget { late_requests: 1, ..budget(1, 0, 1) };
    Cluster { budget, ..honest(a_leads, [a_swap_ends()]) }
}

/// Two processes run for one slot, and one is swapped for the other.
pub fn two_processes() -> Cluster {
    Cluster { machines: 4, budget: budget(1, 1, 0), ..honest(c2_learns, [a_swap_ends()]) }
}

/// A recovery begins at any step of a swap.
pub fn recovery_during_swap() -> Cluster {
    let reaches = [a_swap_ends(), a_recovery_commits()];
    Cluster { ballots: &[1], budget: budget(1, 0, 1), ..honest(a_leads, reaches) }
}

/// A recovery meets stores that have not synced all that they have applied.
pub fn unsynced_stores() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        script.elect(A, B);
    };
    let base = honest(opening, [a_recovery_commits()]);
    Cluster { ballots: &[1], fine_steps: true, budget: budget(1, 0, 0), ..base }
}

/// A recovery meets a leader whose lone entries have high terms.
pub fn lone_leader() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        a_leads(script);
        script.elect(A, B).elect(A, B).elect(A, B);
    };
    Cluster { ballots: &[1], budget: budget(1, 0, 0), ..honest(opening, [a_recovery_commits()]) }
}

/// Two recoveries run at once.
pub fn race() -> Cluster {
    let reaches = [a_recovery_commits(), recoveries_race()];
    Cluster { ballots: &[1, 2], budget: budget(2, 0, 0), ..honest(a_leads, reaches) }
}

/// Two recoveries run while a slot has two disks, and only the leader has the end of their swap.
pub fn race_during_swap() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        c2_learns(script);
        script.advance(A).settle(A, &[B, C, C2]).advance(A);
    };
    let base = honest(opening, [recoveries_race()]);
    Cluster { machines: 4, ballots: &[1, 2], power_fails: true, budget: budget(1, 0, 0), ..base }
}

/// A recovery meets a learner on a second disk that may be ahead of the voters.
pub fn learner_ahead() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        c2_learns(script);
        script.act(Action::Write { leader: A }).settle(A, &[C2]);
    };
    let base = honest(opening, [a_recovery_commits()]);
    Cluster { machines: 4, ballots: &[1], power_fails: true, budget: budget(1, 0, 0), ..base }
}

/// An old ballot arrives when two voters of a later generation have never promised anything.
pub fn stale_ballot() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        a_leads(script);
        script.recover(0, &[A, B]).elect(B, A).settle(B, &[A]);
        script.elect(A, B).settle(A, &[B]).swap(A, C, B).swap(A, B2, C);
    };
    Cluster { machines: 5, ballots: &[2, 1], budget: budget(1, 0, 0), ..honest(opening, []) }
}

/// A host copies a disk at any time, and may show the copy to a recovery.
pub fn rollback() -> Cluster {
    let budget = Budget { copies: 1, ..budget(2, 0, 0) };
    let properties = vec![
        one_leader(),
        one_history(),
        leaders_lose_nothing(),
        heartbeats_are_sound(),
        a_recovery_rolls_back(),
    ];
    Cluster { machines: 4, budget, properties, ..honest(|_| {}, []) }
}

/// A host copies a disk at any time, and a process may join from the copy or the original.
pub fn copied_member() -> Cluster {
    let budget = Budget { copies: 1, ..budget(0, 0, 1) };
    let properties =
        vec![one_leader(), one_history(), leaders_lose_nothing(), voters_stay(), a_swap_ends()];
    Cluster { machines: 4, budget, properties, ..honest(a_leads, []) }
}

/// Two recoveries with the same number each reach one copy of a disk.
pub fn clones() -> Cluster {
    let opening: fn(&mut Script) = |script| {
        a_leads(script);
        script.act(Action::CopyDisk { from: C, to: C2 });
    };
    let properties = vec![one_leader(), heartbeats_are_sound(), the_history_forks()];
    let base = honest(opening, []);
    Cluster {
        machines: 4,
        ballots: &[1, 1],
        power_fails: true,
        budget: budget(2, 0, 0),
        properties,
        ..base
    }
}
