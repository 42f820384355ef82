//! What a cluster's owner does, through the members' own requests.

use machine::Applied;
use machine::command::Command;
use replication::{Answer, Error, Recovery, Rule};
use simulator::Lists;

use crate::contents::contents;
use crate::data;
use crate::member::MemberId;
use crate::world::{Reply, Request, World};

/// A cluster whose faults have stopped heals within this many ticks.
pub const HEALING_TICKS: u64 = 400;

pub fn address(member: MemberId) -> String {
    format!("member-{member}")
}

impl World {
    /// A world of `count` machines that are off.
    pub fn with_machines(seed: u64, broken: Option<Rule>, count: usize) -> Self {
        let mut world = Self::new(seed, broken);
        (0..count).for_each(|member| _ = world.add_machine(&address(member)));
        world
    }

    /// Starts the first `count` machines, and makes them a cluster on the first one's store.
    pub fn init(&mut self, count: usize) {
        (0..count).for_each(|member| self.start(member));
        self.run(1);
        self.call(0, |group| group.found(&address(0), usize::MAX)).answer.unwrap();
        for member in 1..count {
            self.call(0, |group| group.add(&address(member))).answer.unwrap();
        }
        self.heal(&(0..count).collect::<Vec<_>>());
    }

    pub fn call(
        &mut self,
        member: MemberId,
        ask: impl FnOnce(&mut replication::Group) -> replication::RequestId,
    ) -> Reply {
        let request = self.ask(member, ask);
        self.wait(request)
    }

    pub fn write(&mut self, member: MemberId, command: &Command) -> Result<Applied, Error> {
        match self.call(member, |group| group.propose(command)).answer? {
            Answer::Applied(applied) => Ok(applied),
            _ => panic!("a write has had a read's answer"),
        }
    }

    /// A fresh read of all lists.
    pub fn read(&mut self, member: MemberId) -> Result<Lists, Error> {
        self.call(member, |group| group.read()).answer?;
        Ok(data::read_lists(self.members[member].machine().unwrap()).unwrap())
    }

    /// Whether each of `members` is ready, and the leader has it as a voter.
    pub fn is_healed(&self, members: &[MemberId]) -> bool {
        let Some(leader) = self.leader().and_then(|it| self.members[it].group()) else {
            return false;
        };
        let leader = leader.status().replica.unwrap();
        let votes = |member: &MemberId| {
            let own = self.members[*member].group().and_then(|group| group.status().replica);
            own.is_some_and(|own| {
                own.leader == leader.leader && leader.membership.voters().any(|id| id == own.id)
            })
        };
        !leader.membership.is_joint()
            && members.iter().all(|member| self.members[*member].is_ready() && votes(member))
    }

    #[track_caller]
    pub fn heal(&mut self, members: &[MemberId]) {
        let is_healed = self.run_until(HEALING_TICKS, |world| world.is_healed(members));
        assert!(is_healed, "the cluster has not healed{}", self.describe());
    }

    /// Has `member` begin a recovery. It is told of the first three machines.
    pub fn begin_recovery(
        &mut self,
        member: MemberId,
        heartbeat: Option<&String>,
        accepts_loss: bool,
    ) -> Request {
        self.trace(format_args!("recover on {member}, accepting loss: {accepts_loss}"));
        let recovery = Recovery {
            address: self.members[member].address.clone(),
            peers: (0..3).map(address).collect(),
            heartbeats: heartbeat.into_iter().cloned().collect(),
            accept_loss: accepts_loss.then_some(self.now << 32),
            patience: 40,
            ..Recovery::default()
        };
        self.ask(member, |group| group.recover(recovery))
    }

    /// Runs a recovery, and says whether it has had to accept a loss.
    pub fn recover(
        &mut self,
        member: MemberId,
        heartbeat: Option<&String>,
        accepts_loss: bool,
    ) -> Result<bool, Error> {
        let request = self.begin_recovery(member, heartbeat, accepts_loss);
        match self.wait(request).answer? {
            Answer::Recovered { generation, is_loss } => {
                self.last_loss = if is_loss { generation.number } else { self.last_loss };
                Ok(is_loss)
            }
            _ => panic!("a recovery has had another answer"),
        }
    }

    /// Checks that the stores of `members`, of which none is being written to, end the same.
    pub fn check_equal(&mut self, members: &[MemberId]) {
        let point = |world: &Self, member: &MemberId| {
            world.members[*member].group()?.status().prefix.map(|prefix| prefix.point())
        };
        let is_at_rest = |world: &Self| {
            let is_idle = |member: &MemberId| {
                let store = &world.members[*member].process.as_ref().unwrap().store;
                store.jobs.is_empty() && store.results.is_empty()
            };
            members.iter().all(|it| is_idle(it) && point(world, it) == point(world, &members[0]))
        };
        assert!(self.run_until(HEALING_TICKS, is_at_rest), "a store is behind{}", self.describe());
        let contents_of = |member: MemberId| contents(self.members[member].machine().unwrap());
        let first = contents_of(members[0]);
        for &member in &members[1..] {
            assert!(contents_of(member) == first, "the store of {member} differs");
        }
    }
}
