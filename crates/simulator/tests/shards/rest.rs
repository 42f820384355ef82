//! The state that a cluster must reach by itself, once its faults and its clients have stopped.

use machine::shard::{Place, ShardId};
use machine::{Machine, Principal};
use replication::{FIRST_GROUP, shard_of_file};

use crate::contents::contents;
use crate::member::MemberId;
use crate::world::World;

/// A cluster whose faults have stopped comes to rest within this many ticks.
pub const HEALING_TICKS: u64 = 1000;

impl World {
    /// Runs until the cluster is at rest, or for so many `ticks`. Says why it is not.
    pub fn try_to_rest(&mut self, ticks: u64) -> Result<(), &'static str> {
        for _ in 0..ticks / 2 {
            if self.check_rest().is_ok() {
                break;
            }
            self.run(2);
        }
        self.check_rest()
    }

    #[track_caller]
    pub fn come_to_rest(&mut self) {
        if let Err(why) = self.try_to_rest(HEALING_TICKS) {
            panic!("{why}{}", self.describe());
        }
    }

    fn check_rest(&self) -> Result<(), &'static str> {
        let require = |holds: bool, why| holds.then_some(()).ok_or(why);
        let chain = self.chain().ok_or("a group has no leader")?;
        let members = self.holders(chain[0]);
        let process = |member: MemberId| self.members[member].process.as_ref();
        let copies = process(chain[0].1).unwrap().shards.configuration().0 as usize;
        for &(id, leader) in &chain {
            let (holders, own) =
                (self.holders((id, leader)), self.members[leader].status(id).unwrap());
            let (replica, machine) =
                (own.replica.unwrap(), self.members[leader].machine(id).unwrap());
            let is_placed = id == FIRST_GROUP || holders.len() == copies.min(members.len());
            require(
                is_placed && holders.iter().all(|it| members.contains(it)),
                "a shard has yet to move",
            )?;
            for holder in holders {
                let status = self.members[holder].status(id).ok_or("a member lacks its shard")?;
                let votes = status
                    .replica
                    .is_some_and(|it| replica.membership.voters().any(|id| id == it.id));
                require(
                    status.is_ready && votes && !replica.membership.is_joint(),
                    "a member is not ready",
                )?;
                require(
                    status.prefix.map(|it| it.point().index) == Some(replica.committed),
                    "a store is behind",
                )?;
            }
            require(machine.shard().unwrap().parts.is_empty(), "a part is left")?;
            require(machine.decisions().unwrap().is_empty(), "a decision is left")?;
        }
        for process in members.iter().filter_map(|member| process(*member)) {
            require(process.shards.is_ready(), "a member does not report ready")?;
            require(
                process.shards.overview().len() + 1 == chain.len(),
                "a member does not know all shards",
            )?;
            require(process.memory.used() == 0, "a session is left")?;
        }
        let shards = &chain[1..];
        let held = |member: MemberId| {
            shards.iter().filter(|it| self.holders(**it).contains(&member)).count()
        };
        let led = |member: MemberId| shards.iter().filter(|it| it.1 == member).count();
        let spread = |count: &dyn Fn(MemberId) -> usize| {
            let counts = || members.iter().map(|member| count(*member));
            counts().max().unwrap() - counts().min().unwrap()
        };
        require(spread(&held) <= 1, "the copies are uneven")?;
        let could_hand_over = |it: &(ShardId, MemberId)| {
            self.holders(*it).into_iter().any(|other| led(other) + 1 < led(it.1))
        };
        require(!shards.iter().any(could_hand_over), "the leaders are uneven")
    }

    /// Checks that each key is in one shard, that all copies of a shard are the same, and that all
    /// shards have the same keyspaces and rights. The cluster must be at rest.
    pub fn check_stores(&self) {
        let chain = self.chain().unwrap();
        let machine = |(id, member): (ShardId, MemberId)| self.members[member].machine(id).unwrap();
        let catalog = |machine: &Machine| {
            let view = machine.view(Principal::Owner).unwrap();
            (view.keyspaces().unwrap(), view.granted().unwrap())
        };
        let mut start = Some(Place::default());
        for &(id, leader) in &chain {
            let own = machine((id, leader));
            let (range, entries) = (own.shard().unwrap().range.clone(), contents(own));
            assert!(
                Some(&range.start) == start.as_ref(),
                "the shard {id} does not follow the one before"
            );
            start.clone_from(&range.end);
            let mut users = entries.iter().filter(|(keyspace, ..)| keyspace == "default");
            assert!(
                users.all(|(_, key, _)| range.contains(&Place::new("", key))),
                "{id} has another's key"
            );
            assert!(
                catalog(own) == catalog(machine(chain[0])),
                "{id} has other keyspaces or rights"
            );
            for holder in self.holders((id, leader)) {
                assert!(
                    contents(machine((id, holder))) == entries,
                    "the copy of {id} on {holder} differs"
                );
            }
        }
        assert!(start.is_none(), "the last keys are in no shard");
    }

    /// The files that members have of shards in which they have no slot.
    pub fn leftovers(&self) -> Option<Vec<(MemberId, String)>> {
        let chain = self.chain()?;
        let of_member = |member: MemberId| {
            let is_left = |name: &String| {
                shard_of_file(name).is_some_and(|id| match chain.iter().find(|it| it.0 == id) {
                    Some(shard) => !self.holders(*shard).contains(&member),
                    None => true,
                })
            };
            Vec::from_iter(
                self.members[member]
                    .disk
                    .files()
                    .into_keys()
                    .filter(is_left)
                    .map(|name| (member, name)),
            )
        };
        Some(self.holders(chain[0]).into_iter().flat_map(of_member).collect())
    }
}
