//! A group's identity, past and members, as of one entry.

use prost::{Enumeration, Message};

use super::lineage::{Generation, Lineage, Point};
use super::membership::{Change, Membership};
use crate::rules::Rules;

/// Names one of a cluster's groups.
pub type GroupId = u64;

/// The group that every member is in. It has all keys until the cluster is split.
pub const FIRST_GROUP: GroupId = 0;

/// How many terms a group remembers. An older heartbeat cannot be checked.
const MAX_TERMS: usize = 4096;

/// What is fixed when a group is founded.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Charter {
    /// The cluster's random id.
    #[prost(fixed64, tag = 1)]
    pub cluster: u64,
    #[prost(uint64, tag = 2)]
    pub group: GroupId,
    /// The last heartbeat that the founder's store gave as a single server's.
    #[prost(string, tag = 3)]
    pub founded_on: String,
    /// No command with more operations is proposed, and no member joins whose budget holds fewer.
    #[prost(uint64, tag = 4)]
    pub most_operations: u64,
}

/// It follows from the log alone, so every replica has the same at the same index.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupState {
    #[prost(message, required, tag = 1)]
    pub charter: Charter,
    #[prost(message, required, tag = 2)]
    pub lineage: Lineage,
    #[prost(message, required, tag = 3)]
    pub membership: Membership,
    /// The number of the last generation that began with an accepted loss, or 0.
    #[prost(uint64, tag = 4)]
    pub last_loss: u64,
    /// The position and etcd revision that is past all that was ever lost, or 0.
    #[prost(uint64, tag = 5)]
    pub restored_at: u64,
}

/// Why a history does not satisfy a heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration, thiserror::Error)]
pub enum Mismatch {
    /// The history ends before the heartbeat's entry.
    #[error("rolled back: the cluster's history ends before the heartbeat")]
    RolledBack = 0,
    /// The heartbeat is from another history of this cluster.
    #[error("forked: the heartbeat is not in this cluster's history")]
    Forked = 1,
    /// The owner has accepted the loss of what the heartbeat covers.
    #[error("restored: the cluster's owner has accepted the loss of what the heartbeat is for")]
    Restored = 2,
    /// The group no longer remembers the heartbeat's term.
    #[error("the heartbeat is too old for the cluster to check; use a newer one")]
    TooOld = 3,
    /// The text is no heartbeat of a cluster, or its MAC is wrong.
    #[error("this cluster did not issue the heartbeat; was it mistyped?")]
    Invalid = 4,
    /// The heartbeat names another cluster.
    #[error("the heartbeat is from another cluster; this one may have been replaced")]
    Foreign = 5,
}

impl GroupState {
    pub fn generation(&self) -> Generation {
        self.lineage.newest().generation
    }

    /// Names the entry at `index`, which is in the last term.
    pub fn point(&self, index: u64) -> Point {
        Point { index, ..self.lineage.newest() }
    }

    /// The state after the next entry, or `None` if that is the same. A change of membership that
    /// does not fit does nothing.
    pub fn after(&self, entry: Point, change: Option<&Change>, rules: Rules) -> Option<Self> {
        if change.is_none() && self.point(entry.index) == entry {
            return None;
        }
        let mut next = self.clone();
        next.lineage.push(entry);
        next.lineage.keep_last(MAX_TERMS);
        if let Some(Ok(membership)) = change.map(|change| self.membership.after(change, rules)) {
            next.membership = membership;
        }
        if let Some(Change::Begin(begin)) = change
            && let Some(position) = begin.resume_at
        {
            next.last_loss = begin.generation.number;
            next.restored_at = position;
        }
        Some(next)
    }

    /// Checks that `point` is in this history, which ends at the index `last`.
    pub fn check(&self, point: Point, last: u64) -> Result<(), Mismatch> {
        let end = self.point(last);
        let may_follow =
            point.generation == end.generation || point.generation.number > end.generation.number;
        match self.lineage.at(point.index) {
            Some(own) if own == point && point.index <= last => Ok(()),
            None => Err(Mismatch::TooOld),
            _ if point.generation.number < self.last_loss => Err(Mismatch::Restored),
            _ if may_follow && point.index > last => Err(Mismatch::RolledBack),
            _ => Err(Mismatch::Forked),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::membership::Begin;
    use super::*;

    fn point(generation: u64, term: u64, index: u64) -> Point {
        Point { generation: Generation { number: generation, id: 77 }, term, index }
    }

    fn founded() -> GroupState {
        GroupState { lineage: Lineage::starting_at(point(1, 1, 1)), ..GroupState::default() }
    }

    #[test]
    fn each_way_of_missing_a_heartbeat_has_its_own_name() {
        let state = founded().after(point(1, 3, 10), None, Rules::default()).unwrap();
        assert_eq!(state.check(point(1, 1, 9), 20), Ok(()));
        assert_eq!(state.check(point(1, 3, 20), 20), Ok(()));
        assert_eq!(state.check(point(1, 3, 21), 20), Err(Mismatch::RolledBack));
        assert_eq!(state.check(point(2, 4, 21), 20), Err(Mismatch::RolledBack));
        assert_eq!(state.check(point(1, 1, 10), 20), Err(Mismatch::Forked));

        let begin = Begin {
            generation: point(2, 4, 21).generation,
            resume_at: Some(1 << 40),
            ..Begin::default()
        };
        let state = state.after(point(2, 4, 21), Some(&Change::Begin(begin)), Rules::default());
        let state = state.unwrap();
        assert_eq!(state.check(point(1, 3, 20), 30), Ok(()));
        assert_eq!(state.check(point(1, 3, 21), 30), Err(Mismatch::Restored));
    }

    #[test]
    fn only_the_newest_terms_are_remembered() {
        let last = MAX_TERMS as u64 + 1;
        let next = |state: GroupState, term| {
            state.after(point(1, term, term), None, Rules::default()).unwrap()
        };
        let state = (2..=last).fold(founded(), next);
        assert_eq!(state.check(point(1, 2, 2), last), Ok(()));
        assert_eq!(state.check(point(1, 1, 1), last), Err(Mismatch::TooOld));
    }
}
