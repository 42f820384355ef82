//! What a cluster's owner does, through the members' own requests.

use machine::shard::{Place, ShardId};
use replication::{FIRST_GROUP, Recovery, Rule};
use shards::Error;

use crate::data;
use crate::member::{MemberId, address};
use crate::world::{Pending, World};

impl World {
    /// A cluster of `count` machines that is at rest, in which a shard starts at each of these accounts.
    pub fn sharded(seed: u64, broken: Option<Rule>, count: usize, starts: &[u8]) -> Self {
        let mut world = Self::new(seed, broken, count);
        world.init(count);
        starts.iter().for_each(|account| world.split(data::place(*account)));
        world.come_to_rest();
        world
    }

    /// Starts all machines, and makes the first `count` a cluster.
    pub fn init(&mut self, count: usize) {
        (0..self.members.len()).for_each(|member| self.start(member));
        let founded = self.call(0, |shards| async move {
            let first = shards.groups().first();
            first.found(address(0), usize::MAX).await?;
            for member in 1..count {
                first.add(address(member)).await?;
            }
            Ok::<_, replication::Error>(())
        });
        founded.unwrap();
        self.come_to_rest();
    }

    pub fn begin_split(&mut self, member: MemberId, place: Place) -> Pending<Result<(), Error>> {
        self.trace(format_args!("split on {member} at {}", place.key.escape_ascii()));
        self.spawn(member, |shards| async move { shards.split(&place).await })
    }

    #[track_caller]
    pub fn split(&mut self, place: Place) {
        let split = self.begin_split(0, place);
        self.wait(&split).unwrap().unwrap();
    }

    /// Has `member` add or remove the machine `other`.
    pub fn begin_change(
        &mut self,
        member: MemberId,
        other: MemberId,
        adds: bool,
    ) -> Pending<Result<(), Error>> {
        self.trace(format_args!("{member} changes {other}, adding it: {adds}"));
        self.spawn(member, |shards| async move {
            let first = shards.groups().first();
            Ok(if adds {
                first.add(address(other)).await
            } else {
                first.remove(address(other)).await
            }?)
        })
    }

    /// Its output says whether a loss has had to be accepted.
    pub fn begin_recovery(
        &mut self,
        member: MemberId,
        heartbeats: Vec<String>,
        accepts_loss: bool,
    ) -> Pending<Result<bool, Error>> {
        self.trace(format_args!("recover on {member}, accepting loss: {accepts_loss}"));
        let recovery = Recovery {
            address: address(member),
            peers: (0..self.members.len()).map(address).collect(),
            heartbeats,
            accept_loss: accepts_loss.then_some(self.now << 32),
            patience: 40,
            ..Recovery::default()
        };
        self.spawn(member, |shards| async move { Ok(shards.recover(recovery).await?.1) })
    }

    pub fn recover(
        &mut self,
        member: MemberId,
        heartbeats: Vec<String>,
        accepts_loss: bool,
    ) -> Result<bool, Error> {
        let recovery = self.begin_recovery(member, heartbeats, accepts_loss);
        self.wait(&recovery).unwrap()
    }

    /// All groups in the order of their keys, each with its leader, if each has one.
    pub fn chain(&self) -> Option<Vec<(ShardId, MemberId)>> {
        let (mut chain, mut next) = (Vec::new(), Some(FIRST_GROUP));
        while let Some(id) = next {
            let leader = self.leader(id)?;
            chain.push((id, leader));
            next = self.members[leader].machine(id)?.shard().ok()?.range.next;
        }
        Some(chain)
    }

    /// The shard that has `account`, and its leader.
    pub fn shard_of(&self, account: u8) -> (ShardId, MemberId) {
        let has =
            |(id, leader): &(ShardId, MemberId)| self.members[*leader].has_account(*id, account);
        self.chain().unwrap().into_iter().find(has).unwrap()
    }

    /// The machines that have a slot in the group `id`, as its `leader` sees that.
    pub fn holders(&self, (id, leader): (ShardId, MemberId)) -> Vec<MemberId> {
        let replica = self.members[leader].status(id).unwrap().replica.unwrap();
        replica.membership.slots.iter().map(|slot| self.network.routes[&slot.address]).collect()
    }
}
