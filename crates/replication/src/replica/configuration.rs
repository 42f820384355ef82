//! A group's membership in Raft's terms.

use std::collections::BTreeSet;

use raft::eraftpb::ConfChangeType::{AddLearnerNode, AddNode, RemoveNode};
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState,
};

use crate::state::{Change, Membership, ReplicaId};

pub(super) fn conf_state(membership: &Membership) -> ConfState {
    ConfState {
        voters: membership.voters().collect(),
        voters_outgoing: membership.old_voters().filter(|_| membership.is_joint()).collect(),
        learners: membership.learners().collect(),
        ..ConfState::default()
    }
}

/// What Raft is shown when `change` is proposed. It only looks whether that ends a joint
/// configuration, and lets one change be under way at a time.
pub(super) fn proposal(change: &Change) -> ConfChangeV2 {
    match change {
        Change::EndSwap(()) => ConfChangeV2::default(),
        _ => conf_change(&[(AddNode, raft::INVALID_ID)]),
    }
}

/// The steps that take Raft from one membership to the next.
pub(super) fn steps(before: &Membership, after: &Membership) -> Vec<ConfChangeV2> {
    let voters = |membership: &Membership| membership.voters().collect::<BTreeSet<_>>();
    let learners = |membership: &Membership| membership.learners().collect::<BTreeSet<_>>();
    let all = |membership| &voters(membership) | &learners(membership);
    let mut changes = Vec::new();
    changes.extend((&all(before) - &all(after)).into_iter().map(|id| (RemoveNode, id)));
    changes
        .extend((&learners(after) - &learners(before)).into_iter().map(|id| (AddLearnerNode, id)));
    changes.extend((&voters(after) - &voters(before)).into_iter().map(|id| (AddNode, id)));
    match (before.is_joint(), after.is_joint()) {
        (true, false) => vec![ConfChangeV2::default()],
        (false, true) => {
            // Raft would otherwise end it by itself, which a change of leader can cut short.
            let transition = ConfChangeTransition::Explicit;
            vec![ConfChangeV2 { transition, ..conf_change(&changes) }]
        }
        _ => changes.chunks(1).map(conf_change).collect(),
    }
}

fn conf_change(changes: &[(ConfChangeType, ReplicaId)]) -> ConfChangeV2 {
    let single = |&(change_type, node_id): &(ConfChangeType, ReplicaId)| ConfChangeSingle {
        change_type,
        node_id,
        ..ConfChangeSingle::default()
    };
    ConfChangeV2 { changes: changes.iter().map(single).collect(), ..ConfChangeV2::default() }
}
