//! How a shard's group comes of a split.
//!
//! 1. Each running voter of the parent copies the parent's tables, and reserves an id.
//! 2. The parent's entry names those ids as the new group's voters.
//! 3. Each replica of the parent makes the new store before it applies that entry, and the process
//!    starts a replica on it under its reserved id.
//!
//! A process that passes the entry by snapshot makes no store. Once a peer calls its id, it starts
//! empty, so that the new group has a quorum whenever its parent's processes have one.

use std::collections::BTreeMap;

use machine::Principal;
use machine::command::Command;
use machine::shard::{self, Place, Split};
use prost::Message;

use super::life::Group;
use super::waiting::{Inheritance, Reservation, Word};
use crate::answer::{Answer, Error, RequestId};
use crate::log::{self, Owner};
use crate::message::{Body, Header};
use crate::replica::Origin;
use crate::rules::Rule;
use crate::settings::ELECTION_TICKS;
use crate::state::{Birth, Generation, GroupId, Membership, ReplicaId, Slot};
use crate::store::{Bequest, Job};
use crate::ticket::{Guard, Tenure};

/// The tables that were copied for a split are dropped if it is not heard of for this many ticks.
pub(super) const RESERVATION_TICKS: u64 = 600;
/// A reserved id that is called waits this many ticks for its parent's replica to make the store.
const GRACE_TICKS: u64 = 2 * ELECTION_TICKS as u64;

/// A split, for which ids have been reserved.
pub struct Splitting {
    /// The new shard's first key.
    pub at: Place,
    /// The new shard.
    pub child: GroupId,
    /// The version of the parent's range.
    pub range_version: u64,
    /// The parent's members when the ids were reserved.
    pub membership: Membership,
    /// The id that the process at each address has reserved.
    pub reserved: BTreeMap<String, ReplicaId>,
}

impl Group {
    /// Has this group's tables copied for `child`, ahead of their split. The copy is complete once
    /// that group has answered a later [`reserve`](Self::reserve).
    pub fn bequeath(&mut self, child: GroupId) -> RequestId {
        let request = self.next_request();
        if self.replica.is_some() {
            self.bequeathing.push_back(request);
            self.cx.store_job(Job::Bequeath(child));
        } else {
            self.cx.answer(request, Err(Error::NoReplica));
        }
        request
    }

    /// Sets an id aside to be a first voter of this group, which a parent in `generation` is going
    /// to split off. A second request gets the same id.
    pub fn reserve(&mut self, cluster: u64, generation: Generation) -> RequestId {
        let request = self.next_request();
        let is_born =
            self.replica.is_some() || self.promise.is_some() || self.cx.disk.prefix().is_some();
        if is_born || self.departure.is_some() {
            self.cx.answer(request, Err(Error::Declined("the new shard's id is taken".into())));
            return request;
        }
        let reservation = self.reservation.get_or_insert_with(|| {
            let id = self.cx.fresh_id();
            let owner = Owner { is_unborn: true, ..self.cx.owner(cluster, generation, id) };
            Reservation {
                owner,
                requests: Vec::new(),
                is_writing: false,
                renewed_at: 0,
                called_at: None,
            }
        });
        reservation.requests.push(request);
        reservation.renewed_at = self.cx.now;
        request
    }

    /// Proposes a split. This member must lead in `tenure`, and `guard` must lock the moved keys.
    pub fn split(&mut self, splitting: Splitting, tenure: Tenure, guard: Guard) -> RequestId {
        let Splitting { at, child, range_version, membership, reserved } = splitting;
        let cx = &mut self.cx;
        let number = self.replica.as_ref().map_or(0, |it| it.state().generation().number);
        let generation = Generation { number, id: cx.fresh_id() };
        let seat = |slot: &Slot| Slot {
            voter: Some(reserved.get(&slot.address).copied().unwrap_or_else(|| cx.fresh_id())),
            learner: None,
            ..slot.clone()
        };
        let slots = membership.slots.iter().filter(|slot| slot.voter.is_some()).map(seat).collect();
        let own = membership.slot_of(tenure.leader).and_then(|slot| reserved.get(&slot.address));
        let birth = Birth {
            generation,
            parents_voters: membership.voters().collect(),
            first_leader: own.copied().unwrap_or(0),
            membership: Membership { slots, last_number: membership.last_number },
        };
        let split = shard::Action::Split(Split { at, child, birth: birth.encode_to_vec().into() });
        self.commit(
            &Command::new(Principal::Owner, split.into()).for_range(range_version),
            tenure,
            guard,
        )
    }

    /// Takes what another group of this member has to say to it.
    pub(crate) fn hear(&mut self, word: Word) {
        match word {
            Word::Bequest(bequest) => {
                self.inheritances.push_back(Inheritance { bequest, has_begun: false });
            }
            Word::Born { child, fault, .. } => {
                if fault.is_none() && self.departure.is_none() {
                    self.cx.store_job(Job::NoteBorn(child));
                }
                self.replica.iter_mut().for_each(|replica| replica.on_birth(fault.clone()));
            }
            Word::Found(_) => {}
        }
    }

    pub(crate) fn take_words(&mut self) -> Vec<Word> {
        std::mem::take(&mut self.words)
    }

    pub(super) fn on_bequeathed(&mut self, bequest: machine::Result<Bequest>) {
        let answer = bequest.map(|bequest| self.words.push(Word::Bequest(bequest)));
        if let Some(request) = self.bequeathing.pop_front() {
            self.cx.answer(request, answer.map(|()| Answer::Done).map_err(Error::from));
        }
    }

    /// Begins the next copy of a parent's store, unless the shard needs none.
    pub(super) fn advance_inheritance(&mut self) {
        while self.inheritances.front().is_some_and(|it| !it.has_begun) {
            let has_store = self.cx.disk.prefix().is_some() && self.is_at_rest();
            if self.replica.is_some() || has_store || self.departure.is_some() {
                self.end_inheritance(None);
            } else if let Some(fault) = self.disk_fault.clone() {
                self.end_inheritance(Some(fault));
            } else {
                let is_at_rest = self.is_at_rest();
                if let Some(next) = self.inheritances.front_mut().filter(|_| is_at_rest) {
                    next.has_begun = true;
                    self.cx.store_job(Job::Inherit(next.bequest.clone()));
                }
                return;
            }
        }
    }

    pub(super) fn on_inherited(&mut self, is_complete: machine::Result<bool>) {
        match (is_complete, self.inheritances.front()) {
            (Ok(false), Some(current)) => {
                self.cx.store_job(Job::GoOnInheriting(current.bequest.clone()))
            }
            (ended, current) => {
                let newborn = current.and_then(|it| it.bequest.newborn.clone());
                self.cx.disk.synced = self.cx.disk.applied();
                self.end_inheritance(ended.err());
                self.first_leader = newborn.map(|it| it.first_leader);
            }
        }
    }

    fn end_inheritance(&mut self, fault: Option<machine::Error>) {
        let Some(Inheritance { bequest, .. }) = self.inheritances.pop_front() else { return };
        let Bequest { parent, child, newborn, .. } = bequest;
        match (newborn, fault) {
            (Some(_), fault) => self.words.push(Word::Born { parent, child, fault }),
            (None, Some(fault)) => self.fail_reserving(&fault.into()),
            (None, None) => {}
        }
    }

    /// Has the reserved id's log written, answers those who wait for that, and starts the replica
    /// once the store is there.
    pub(super) fn advance_reservation(&mut self) {
        if let Some(fault) = self.disk_fault.clone() {
            self.fail_reserving(&fault.into());
        }
        let is_settled = self.is_settled();
        let Some(reservation) = self.reservation.as_mut().filter(|_| is_settled) else { return };
        let owner = reservation.owner;
        if self.cx.disk.log(owner.replica).is_none() {
            if std::mem::take(&mut reservation.is_writing) {
                self.fail_reserving(&Error::Declined("cannot create the new shard's log".into()));
            } else if !reservation.requests.is_empty() {
                reservation.is_writing = true;
                self.cx.log_job(log::Job::Write { owner, append: None });
            }
            return;
        }
        let Some(prefix) = self.cx.disk.prefix() else {
            let reserved = || Ok(Answer::Reserved(owner.replica));
            return reservation.requests.drain(..).for_each(|it| self.cx.answer(it, reserved()));
        };
        let (state, index) = ((*prefix.state).clone(), prefix.applied);
        if state.membership.slot_of(owner.replica).is_none() {
            return self.end_reservation();
        }
        self.start_replica(Origin { id: owner.replica, state, index, seeded: Vec::new() });
        if self.first_leader == Some(owner.replica) {
            self.replica.iter_mut().for_each(|replica| replica.campaign_eagerly());
        }
    }

    pub(super) fn tick_reservation(&mut self) {
        let is_stale = |it: &Reservation| self.cx.now == it.renewed_at + RESERVATION_TICKS;
        if self.reservation.as_ref().is_some_and(is_stale) && self.is_settled() {
            self.cx.store_job(Job::DropImport);
        }
    }

    /// Says whether a message shows that the reserved id votes in a shard that has been born. In time
    /// this asks its sender what that shard is.
    pub(super) fn is_call_for_reserved(&mut self, header: &Header, body: &Body) -> bool {
        let Some(reservation) =
            self.reservation.as_mut().filter(|_| self.cx.has(Rule::ReservedIds))
        else {
            return false;
        };
        let id = reservation.owner.replica;
        let is_called = match body {
            Body::Welcome(_) => false,
            Body::Probe(probe) => probe.membership.slot_of(id).is_some(),
            _ => header.to == id,
        };
        if is_called
            && self.cx.now >= *reservation.called_at.get_or_insert(self.cx.now) + GRACE_TICKS
        {
            self.cx.send(header.reply(id), Body::Hello(machine::command::VERSION));
        }
        is_called
    }

    /// From now on the reserved id is never used, or never again.
    pub(super) fn end_reservation(&mut self) {
        self.fail_reserving(&Error::NoReplica);
        self.reservation = None;
    }

    fn fail_reserving(&mut self, error: &Error) {
        for request in self.reservation.iter_mut().flat_map(|it| it.requests.drain(..)) {
            self.cx.answer(request, Err(error.clone()));
        }
    }
}
