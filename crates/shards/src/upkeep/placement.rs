//! Which members should hold each shard, and which should lead it. Nothing here has an effect.

use std::collections::{BTreeMap, VecDeque};

use machine::shard::ShardId;
use replication::Membership;

use crate::context::MAX_SHARDS_PER_MEMBER;

/// No further copy of a shard is begun while this many are being made.
const MAX_COPYING: usize = 2;

/// The cluster, as the first group's leader has heard of it.
pub(super) struct Layout {
    /// Each member's address, and whether it is up.
    pub members: BTreeMap<String, bool>,
    pub shards: Vec<Placed>,
    pub copies: usize,
}

pub(super) struct Placed {
    pub id: ShardId,
    pub membership: Membership,
    /// This is absent unless the leader is running.
    pub leader: Option<String>,
    /// The voters that are running and have caught up.
    pub ready: Vec<String>,
}

/// A member loses its slot in a shard, or gets one, or both in one swap. One that has a slot gets the
/// lead instead.
#[derive(Debug, PartialEq)]
pub(super) struct Move<'a> {
    pub shard: ShardId,
    pub from: Option<&'a str>,
    pub to: Option<&'a str>,
}

impl Placed {
    fn holders(&self) -> impl Iterator<Item = &str> {
        let slots = &self.membership.slots;
        let stays = |number| slots.iter().all(|other| other.replaces != Some(number));
        slots.iter().filter(move |slot| stays(slot.number)).map(|slot| slot.address.as_str())
    }

    fn is_changing(&self) -> bool {
        self.membership.is_joint() || self.membership.slots.iter().any(|slot| slot.voter.is_none())
    }
}

impl Layout {
    /// The moves that would each be a step forward, with the most urgent first. A member that is down
    /// keeps its shards, as only the owner can tell that it will not be back.
    pub fn moves(&self) -> Vec<Move<'_>> {
        let led = || self.shards.iter().filter(|shard| shard.leader.is_some());
        let may_copy = self.shards.iter().filter(|shard| shard.is_changing()).count() < MAX_COPYING;
        let mut moves: Vec<_> = led().filter_map(|shard| self.repair(shard, may_copy)).collect();
        if may_copy && moves.is_empty() {
            moves.extend(
                led().filter(|shard| !shard.is_changing()).filter_map(|shard| self.even_out(shard)),
            );
        }
        moves.extend(self.spread_leaders());
        moves
    }

    fn is_up(&self, address: &str) -> bool {
        self.members.get(address) == Some(&true)
    }

    fn load(&self, address: &str) -> usize {
        self.shards.iter().filter(|shard| shard.holders().any(|it| it == address)).count()
    }

    /// The member that is best placed to take a copy of `shard`.
    fn target(&self, shard: &Placed) -> Option<&str> {
        let free = self
            .members
            .keys()
            .filter(|it| self.is_up(it) && shard.membership.slot_at(it).is_none());
        free.map(|it| (self.load(it), it.as_str()))
            .min()
            .filter(|(load, _)| *load < MAX_SHARDS_PER_MEMBER)
            .map(|it| it.1)
    }

    /// Gives `shard` the right number of copies, all on members.
    fn repair<'a>(&'a self, shard: &'a Placed, may_copy: bool) -> Option<Move<'a>> {
        let step = |from, to| Some(Move { shard: shard.id, from, to });
        if shard.is_changing() {
            let mut joining = shard
                .membership
                .slots
                .iter()
                .filter(|it| it.voter.is_none() && !shard.membership.is_joint());
            return step(Some(&joining.find(|slot| !self.is_up(&slot.address))?.address), None);
        }
        let (count, wanted) = (shard.holders().count(), self.copies.min(self.members.len()));
        let target = self.target(shard).filter(|_| may_copy);
        let stray = shard.holders().find(|it| !self.members.contains_key(*it));
        if count > wanted {
            let is_leader = |address: &str| shard.leader.as_deref() == Some(address);
            let is_ready = |address: &str| shard.ready.iter().any(|it| it == address);
            let spare =
                shard.holders().max_by_key(|it| (!is_ready(it), self.load(it), !is_leader(it)));
            return step(stray.or(spare), None);
        }
        (stray.is_some() || count < wanted).then(|| step(stray, Some(target?)))?
    }

    fn even_out<'a>(&'a self, shard: &'a Placed) -> Option<Move<'a>> {
        let is_follower = |address: &str| shard.leader.as_deref() != Some(address);
        let from = shard
            .holders()
            .filter(|it| self.is_up(it))
            .max_by_key(|it| (self.load(it), is_follower(it)))?;
        let to = self.target(shard)?;
        let is_whole = shard.ready.len() == shard.membership.slots.len();
        (is_whole && self.load(from) > self.load(to) + 1).then_some(Move {
            shard: shard.id,
            from: Some(from),
            to: Some(to),
        })
    }

    /// Finds a chain of hand-overs from a member to one that leads at least two shards fewer, and
    /// gives its last. Each such step evens the leaders out, or makes the chain shorter.
    fn spread_leaders(&self) -> Option<Move<'_>> {
        let led_by = |address: &str| {
            let is_led = |shard: &&Placed| shard.leader.as_deref() == Some(address);
            self.shards.iter().filter(is_led).collect::<Vec<_>>()
        };
        let mut busiest: Vec<_> =
            self.members.keys().map(|it| (led_by(it).len(), it.as_str())).collect();
        busiest.sort_by(|a, b| b.cmp(a));
        busiest.into_iter().find_map(|(most, start)| {
            let (mut reached, mut queue) = (vec![start], VecDeque::from([start]));
            while let Some(leader) = queue.pop_front() {
                for shard in led_by(leader).into_iter().filter(|shard| !shard.is_changing()) {
                    for voter in shard.ready.iter().filter(|it| self.is_up(it)) {
                        if led_by(voter).len() + 1 < most {
                            return Some(Move { shard: shard.id, from: None, to: Some(voter) });
                        }
                        if !reached.contains(&voter.as_str()) {
                            reached.push(voter);
                            queue.push_back(voter);
                        }
                    }
                }
            }
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(id: ShardId, holders: &[String], leader: &str) -> Placed {
        let mut membership = Membership::default();
        for address in holders {
            membership.slots.push(Default::default());
            let number = membership.slots.len() as u64;
            let slot = membership.slots.last_mut().unwrap();
            (slot.number, slot.address, slot.voter) = (number, address.clone(), Some(number));
        }
        let leader = holders.iter().find(|it| *it == leader).or(holders.first()).cloned();
        Placed { id, membership, leader, ready: holders.to_vec() }
    }

    /// Makes each move at once, until there is none. Returns how many it has made.
    fn settle(layout: &mut Layout) -> usize {
        for count in 0..1000 {
            let Some(Move { shard, from, to }) = layout.moves().into_iter().next() else {
                return count;
            };
            let old = layout.shards.iter().find(|it| it.id == shard).unwrap();
            let mut holders: Vec<_> =
                old.holders().filter(|it| Some(*it) != from).map(String::from).collect();
            let mut leader = old.leader.clone().unwrap();
            match to {
                Some(to) if holders.iter().any(|it| it == to) => leader = to.into(),
                to => holders.extend(to.map(String::from)),
            }
            layout.shards[shard as usize] = place(shard, &holders, &leader);
        }
        panic!("the moves do not end");
    }

    #[test]
    fn copies_and_leaders_end_even_whatever_members_come_and_go() {
        let names =
            |range: std::ops::Range<usize>| Vec::from_iter(range.map(|it| format!("m{it}")));
        for (count, members) in
            [(1, 0..5), (8, 0..5), (8, 2..5), (16, 1..13), (64, 0..12), (3, 0..2)]
        {
            let holders = names(0..if count == 1 { 5 } else { 3 });
            let shards = (0..count).map(|id| place(id, &holders, "m0")).collect();
            let members: BTreeMap<_, _> = names(members).into_iter().map(|it| (it, true)).collect();
            let mut layout = Layout { members, shards, copies: 3 };
            assert!(settle(&mut layout) > 0);
            let spread = |of: &dyn Fn(&str) -> usize| {
                let counts = || layout.members.keys().map(|it| of(it));
                counts().max().unwrap() - counts().min().unwrap()
            };
            assert!(spread(&|it| layout.load(it)) <= 1);
            assert!(
                spread(&|it| layout
                    .shards
                    .iter()
                    .filter(|shard| shard.leader.as_deref() == Some(it))
                    .count())
                    <= 1
            );
            for shard in &layout.shards {
                assert_eq!(shard.holders().count(), layout.members.len().min(3));
                assert!(shard.holders().all(|it| layout.is_up(it)));
            }
        }
    }

    #[test]
    fn a_member_that_is_down_keeps_its_shards_and_gets_none() {
        let names = ["a", "b", "c"].map(String::from);
        let members = [("a", true), ("b", true), ("c", false), ("d", false)]
            .map(|(it, is_up)| (it.into(), is_up));
        let shards = vec![place(0, &names, "a"), place(1, &names, "b")];
        assert_eq!(Layout { members: members.into(), shards, copies: 3 }.moves(), []);
    }
}
