//! Raft ids, and what a change of membership does to a configuration.

use crate::flaw::Flaw;

/// A set of Raft ids. Each machine has eight bits, from which it draws its ids.
pub type Ids = u64;
/// A set of one id.
pub type Id = Ids;

pub const MACHINES: usize = 5;
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
/// A second machine at C's address. Its disk starts empty.
pub const C2: usize = 3;
/// A second machine at B's address. Its disk starts empty.
pub const B2: usize = 4;

/// The ids that may ever belong to each slot.
pub const SLOTS: [Ids; 3] = [ids_of(A), ids_of(B) | ids_of(B2), ids_of(C) | ids_of(C2)];

pub const fn ids_of(machine: usize) -> Ids {
    0xff << (8 * machine)
}

pub const fn first_id(machine: usize) -> Id {
    1 << (8 * machine)
}

/// The id that a machine draws when one of at most three recoveries fences it.
pub fn fenced_id(machine: usize, recovery: usize) -> Id {
    first_id(machine) << (1 + recovery)
}

/// The four ids that a machine may draw to join as a learner.
pub fn joining_ids(machine: usize) -> Ids {
    0xf0 << (8 * machine)
}

pub fn slot_of(id: Id) -> Ids {
    SLOTS.into_iter().find(|slot| slot & id != 0).unwrap()
}

pub fn each(mut ids: Ids) -> impl Iterator<Item = Id> {
    std::iter::from_fn(move || {
        let lowest = ids & ids.wrapping_neg();
        ids ^= lowest;
        (lowest != 0).then_some(lowest)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    AddLearner(Id),
    Swap { old: Id, new: Id },
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Configuration {
    pub voters: Ids,
    /// Empty unless the configuration is joint.
    pub outgoing: Ids,
    pub learners: Ids,
}

impl Configuration {
    pub const fn of(voters: Ids) -> Self {
        Self { voters, outgoing: 0, learners: 0 }
    }

    pub fn is_joint(self) -> bool {
        self.outgoing != 0
    }

    pub fn has_voter(self, id: Id) -> bool {
        (self.voters | self.outgoing) & id != 0
    }

    pub fn has_member(self, id: Id) -> bool {
        (self.voters | self.outgoing | self.learners) & id != 0
    }

    pub fn is_quorum(self, ids: Ids) -> bool {
        let is_majority = |half: Ids| 2 * (half & ids).count_ones() > half.count_ones();
        is_majority(self.voters) && (!self.is_joint() || is_majority(self.outgoing))
    }

    /// A change that fails its checks does nothing.
    pub fn apply(self, change: Change, flaw: Option<Flaw>) -> Self {
        let Self { voters, learners, .. } = self;
        let unchecked = flaw == Some(Flaw::NoChecksAtApply);
        match change {
            // Raft demotes a voter that is added as a learner.
            Change::AddLearner(id) if unchecked || !self.has_member(id) => {
                Self { voters: voters & !id, learners: learners & !slot_of(id) | id, ..self }
            }
            Change::Swap { old, new }
                if !self.is_joint() && (unchecked || voters & old != 0 && learners & new != 0) =>
            {
                let outgoing = if flaw == Some(Flaw::SwapsWithoutJoint) { 0 } else { voters };
                Self { voters: voters & !old | new, outgoing, learners: learners & !new }
            }
            Change::Leave => Self { outgoing: 0, ..self },
            _ => self,
        }
    }
}
