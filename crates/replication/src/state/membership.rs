//! Who is in a group, and the changes that are allowed to that.
//!
//! A member is a *slot* with an address. Each process that starts there has a new id. It joins as
//! the slot's learner, and one joint change then swaps it for the slot's voter. So the number of
//! voters changes only when a slot is added or removed.
//!
//! A replica moves by the same swap: a new slot names the one that it replaces, and its learner takes
//! the place of that one's voter.

use prost::{Message, Oneof};

use super::lineage::Generation;
use crate::rules::{Rule, Rules};

/// Names one replica: one Raft node of one group in one process. It is random, and never 0.
pub type ReplicaId = u64;

/// The most slots that a group may have.
pub const MAX_SLOTS: usize = 16;
/// The longest address of a slot, in bytes.
const MAX_ADDRESS_LEN: usize = 300;

pub(crate) fn check_address(address: &str) -> Result<(), &'static str> {
    if address.is_empty() || address.len() > MAX_ADDRESS_LEN {
        return Err("a member's address has 1 to 300 bytes");
    }
    Ok(())
}

/// A member's place in a group.
#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    /// It is never given to another slot.
    #[prost(uint64, tag = 1)]
    pub number: u64,
    /// Where its peers reach it.
    #[prost(string, tag = 2)]
    pub address: String,
    /// The replica that votes for it. A slot that was just added has none.
    #[prost(fixed64, optional, tag = 3)]
    pub voter: Option<ReplicaId>,
    /// The replica that is catching up to take the voter's place.
    #[prost(fixed64, optional, tag = 4)]
    pub learner: Option<ReplicaId>,
    /// During a swap, the voter that is being replaced.
    #[prost(fixed64, optional, tag = 5)]
    pub outgoing: Option<ReplicaId>,
    /// The newest version of commands that the voter understands.
    #[prost(uint32, tag = 6)]
    pub version: u32,
    #[prost(uint32, tag = 7)]
    pub(crate) learner_version: u32,
    /// The number of the slot whose place this one is to take. That ends with their swap.
    #[prost(uint64, optional, tag = 8)]
    pub replaces: Option<u64>,
}

impl Slot {
    /// The replica that votes for the slot in the outgoing half of a joint configuration.
    pub(crate) fn old_voter(&self) -> Option<ReplicaId> {
        self.outgoing.or(self.voter).filter(|_| self.replaces.is_none())
    }

    pub(crate) fn has(&self, id: ReplicaId) -> bool {
        [self.voter, self.learner, self.outgoing].contains(&Some(id))
    }
}

/// The slots of a group.
#[derive(Clone, PartialEq, Message)]
pub struct Membership {
    /// They are in the order in which they were added.
    #[prost(message, repeated, tag = 1)]
    pub slots: Vec<Slot>,
    #[prost(uint64, tag = 2)]
    pub(crate) last_number: u64,
}

/// A change of membership, as an entry of the log holds it.
#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Change {
    /// Only its number, its address and what it replaces count.
    #[prost(message, tag = 1)]
    AddSlot(Slot),
    #[prost(message, tag = 2)]
    RemoveSlot(RemoveSlot),
    #[prost(message, tag = 3)]
    SetLearner(SetLearner),
    #[prost(message, tag = 4)]
    Swap(Swap),
    /// Ends the joint configuration that a swap has begun.
    #[prost(message, tag = 5)]
    EndSwap(()),
    #[prost(message, tag = 6)]
    Begin(Begin),
}

/// Removes a slot, provided that enough voters are left then.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct RemoveSlot {
    #[prost(uint64, tag = 1)]
    pub slot: u64,
    #[prost(uint64, tag = 2)]
    pub least_voters: u64,
}

/// Replaces a slot's learner, or with no `id` removes it.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct SetLearner {
    #[prost(uint64, tag = 1)]
    pub slot: u64,
    #[prost(fixed64, optional, tag = 2)]
    pub id: Option<ReplicaId>,
    #[prost(uint32, tag = 3)]
    pub version: u32,
}

/// Makes a slot's learner its voter. If there is an `old` voter, the configuration becomes joint.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Swap {
    #[prost(uint64, tag = 1)]
    pub slot: u64,
    #[prost(fixed64, optional, tag = 2)]
    pub old: Option<ReplicaId>,
    #[prost(fixed64, tag = 3)]
    pub new: ReplicaId,
}

/// The first entry of a generation that a recovery has made.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Begin {
    #[prost(message, required, tag = 1)]
    pub generation: Generation,
    #[prost(message, required, tag = 2)]
    pub membership: Membership,
    /// If the owner has accepted a loss, the position that is past all that was lost.
    #[prost(uint64, optional, tag = 3)]
    pub resume_at: Option<u64>,
}

impl Membership {
    pub(crate) fn of_founder(address: String, id: ReplicaId) -> Self {
        let version = machine::command::VERSION;
        let slot = Slot { number: 1, address, voter: Some(id), version, ..Slot::default() };
        Self { slots: vec![slot], last_number: 1 }
    }

    /// The slot in which `id` is a voter or a learner.
    pub fn slot_of(&self, id: ReplicaId) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.has(id))
    }

    /// The slot at `address`.
    pub fn slot_at(&self, address: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.address == address)
    }

    /// Whether a swap is under way, so that a quorum is needed both with the old voter and the new.
    pub fn is_joint(&self) -> bool {
        self.slots.iter().any(|slot| slot.outgoing.is_some())
    }

    /// The voters, with the new one of a swap.
    pub fn voters(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.slots.iter().filter_map(|slot| slot.voter)
    }

    pub(crate) fn old_voters(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.slots.iter().filter_map(Slot::old_voter)
    }

    pub(crate) fn learners(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.slots.iter().filter_map(|slot| slot.learner)
    }

    /// Whether `count` finds a majority both among the voters and among the old voters.
    pub(crate) fn has_quorum(&self, count: impl Fn(&[ReplicaId]) -> usize) -> bool {
        let halves: [Vec<_>; 2] = [self.voters().collect(), self.old_voters().collect()];
        halves.iter().all(|half| count(half) > half.len() / 2)
    }

    /// The newest version of commands that every member understands.
    pub(crate) fn version(&self) -> u32 {
        let versions = |slot: &Slot| {
            [slot.voter.map(|_| slot.version), slot.learner.map(|_| slot.learner_version)]
        };
        self.slots.iter().flat_map(versions).flatten().min().unwrap_or(0)
    }

    /// The membership after `change`, or why the change does not fit this one. A request for a
    /// change may come late or twice, so every replica checks it again when it is committed.
    pub(crate) fn after(&self, change: &Change, rules: Rules) -> Result<Self, &'static str> {
        let mut next = self.clone();
        match change {
            Change::Begin(begin) => next = begin.membership.clone(),
            Change::EndSwap(()) => next.end_swap(),
            _ if self.is_joint() => return Err("a member is being swapped"),
            Change::AddSlot(slot) => next.add_slot(slot)?,
            Change::RemoveSlot(removal) => next.remove_slot(removal)?,
            Change::SetLearner(learner) => next.set_learner(learner, rules)?,
            Change::Swap(swap) => next.swap(swap)?,
        }
        Ok(next)
    }

    fn add_slot(&mut self, slot: &Slot) -> Result<(), &'static str> {
        let Slot { number, address, replaces, .. } = slot;
        let is_free = |old: u64| {
            self.slots.iter().any(|slot| slot.number == old && slot.voter.is_some())
                && self.slots.iter().all(|slot| slot.replaces != Some(old))
        };
        if *number != self.last_number + 1
            || self.slot_at(address).is_some()
            || !replaces.is_none_or(is_free)
        {
            return Err("the members have changed in the meantime");
        }
        if self.slots.len() >= MAX_SLOTS {
            return Err("a cluster has at most 16 members");
        }
        check_address(address)?;
        self.last_number = *number;
        let (number, address, replaces) = (*number, address.clone(), *replaces);
        self.slots.push(Slot { number, address, replaces, ..Slot::default() });
        Ok(())
    }

    fn remove_slot(&mut self, removal: &RemoveSlot) -> Result<(), &'static str> {
        let number = removal.slot;
        self.slot_mut(number)?;
        self.slots.retain(|slot| slot.number != number);
        self.slots.iter_mut().for_each(|slot| _ = slot.replaces.take_if(|old| *old == number));
        match self.voters().count() as u64 {
            0 => Err("the last voter cannot be removed"),
            left if left < removal.least_voters => Err("the members have changed in the meantime"),
            _ => Ok(()),
        }
    }

    fn set_learner(&mut self, learner: &SetLearner, rules: Rules) -> Result<(), &'static str> {
        if learner.id.is_some_and(|id| self.slot_of(id).is_some()) && rules.has(Rule::CheckChanges)
        {
            return Err("the replica is a member already");
        }
        let slot = self.slot_mut(learner.slot)?;
        // Raft demotes a voter that is added as a learner. Only a test without the check above
        // gets to see that.
        slot.voter.take_if(|voter| Some(*voter) == learner.id);
        slot.learner = learner.id;
        slot.learner_version = learner.version;
        Ok(())
    }

    fn swap(&mut self, swap: &Swap) -> Result<(), &'static str> {
        let slot = self.slot_mut(swap.slot)?;
        if slot.voter != swap.old || slot.learner != Some(swap.new) {
            return Err("the slot has another voter or learner now");
        }
        slot.outgoing = slot.voter;
        slot.voter = slot.learner.take();
        slot.version = slot.learner_version;
        if let Some(old) = slot.replaces {
            let old = self.slot_mut(old)?;
            old.outgoing = Some(old.voter.take().ok_or("the slot to replace has no voter")?);
            old.learner = None;
        }
        Ok(())
    }

    fn end_swap(&mut self) {
        self.slots.retain(|slot| slot.voter.is_some() || slot.outgoing.is_none());
        for slot in self.slots.iter_mut().filter(|slot| slot.voter.is_some()) {
            slot.outgoing = None;
            slot.replaces = None;
        }
    }

    fn slot_mut(&mut self, number: u64) -> Result<&mut Slot, &'static str> {
        self.slots.iter_mut().find(|slot| slot.number == number).ok_or("there is no such member")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(membership: &Membership, change: Change) -> Result<Membership, &'static str> {
        membership.after(&change, Rules::default())
    }

    fn learner(id: ReplicaId) -> Change {
        Change::SetLearner(SetLearner { slot: 1, id: Some(id), version: 1 })
    }

    fn remove(slot: u64, least_voters: u64) -> Change {
        Change::RemoveSlot(RemoveSlot { slot, least_voters })
    }

    #[test]
    fn a_move_that_is_called_off_too_late_costs_no_voter() {
        let slot =
            |number, voter| Slot { number, voter, address: format!("{number}"), ..Slot::default() };
        let joining = Slot { learner: Some(9), replaces: Some(2), ..slot(3, None) };
        let slots = vec![slot(1, Some(7)), slot(2, Some(8)), joining];
        let moving = Membership { slots, ..Membership::default() };
        assert_eq!(after(&moving, remove(3, 2)).unwrap().voters().count(), 2);

        let joint = after(&moving, Change::Swap(Swap { slot: 3, old: None, new: 9 })).unwrap();
        let moved = after(&joint, Change::EndSwap(())).unwrap();
        assert!(after(&moved, remove(3, 2)).is_err());
        assert!(after(&moved, remove(3, 1)).is_ok());
    }

    #[test]
    fn a_late_swap_does_not_fit_a_slot_that_has_moved_on() {
        let swap = Change::Swap(Swap { slot: 1, old: Some(7), new: 8 });
        let joining = after(&Membership::of_founder("a".into(), 7), learner(8)).unwrap();
        assert!(after(&after(&joining, learner(9)).unwrap(), swap.clone()).is_err());

        let joint = after(&joining, swap.clone()).unwrap();
        assert!(!joint.has_quorum(|half| half.iter().filter(|&&id| id == 8).count()));
        assert!(after(&joint, learner(9)).is_err());
        let swapped = after(&joint, Change::EndSwap(())).unwrap();
        assert!(swapped.has_quorum(|half| half.iter().filter(|&&id| id == 8).count()));
        assert!(after(&swapped, swap).is_err());
        assert!(after(&swapped, learner(8)).is_err());
    }

    #[test]
    fn a_move_never_changes_the_number_of_voters() {
        let slot = Slot { number: 2, address: "b".into(), replaces: Some(1), ..Slot::default() };
        let mut membership = Membership::of_founder("a".into(), 7);
        let mut halves = Vec::new();
        for change in [
            Change::AddSlot(slot),
            Change::SetLearner(SetLearner { slot: 2, id: Some(8), version: 1 }),
            Change::Swap(Swap { slot: 2, old: None, new: 8 }),
            Change::EndSwap(()),
        ] {
            membership = after(&membership, change).unwrap();
            halves.push(Vec::from_iter(membership.old_voters().chain(membership.voters())));
        }
        assert_eq!(halves, [[7, 7], [7, 7], [7, 8], [8, 8]]);
        assert!(membership.slot_at("a").is_none());
    }

    #[test]
    fn a_late_request_does_not_bring_a_removed_slot_back() {
        let add = Change::AddSlot(Slot { number: 2, address: "b".into(), ..Slot::default() });
        let added = after(&Membership::of_founder("a".into(), 7), add.clone()).unwrap();
        assert!(after(&added, remove(1, 0)).is_err());
        assert!(after(&after(&added, remove(2, 0)).unwrap(), add).is_err());
    }
}
