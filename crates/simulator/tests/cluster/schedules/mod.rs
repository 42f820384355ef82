//! Scripted schedules. Most break a simpler form of some rule, and are also run without that rule,
//! when they must fail.

mod commands;
mod healing;
mod keys;
mod membership;
mod reads;
mod recovery;
mod snapshots;

use std::panic::{AssertUnwindSafe, catch_unwind};

use machine::Outcome;
use replication::{Error, Finding, Rule};
use simulator::Files;

use crate::member::MemberId;
use crate::owner::address;
use crate::world::World;
use crate::{audit, data};

/// The members. A leads at first.
const A: MemberId = 0;
const B: MemberId = 1;
const C: MemberId = 2;
const ALL: [MemberId; 3] = [A, B, C];

/// The id of the acknowledged write that a schedule tries to lose.
const W: u32 = 7;

/// The seeds vary the sizes, the platforms and the order of what the script leaves open.
const SEEDS: u64 = 3;

/// Runs `schedule` on five machines that are off.
fn holds(schedule: impl Fn(&mut World)) {
    (0..SEEDS).for_each(|seed| run(seed, None, &schedule));
}

fn holds_only_with(rule: Rule, schedule: impl Fn(&mut World)) {
    holds(&schedule);
    for seed in 0..SEEDS {
        let broken = catch_unwind(AssertUnwindSafe(|| run(seed, Some(rule), &schedule)));
        assert!(broken.is_err(), "seed {seed} passes without {rule:?}");
    }
}

fn run(seed: u64, broken: Option<Rule>, schedule: &impl Fn(&mut World)) {
    audit::run(seed, || schedule(&mut World::with_machines(seed, broken, 5)));
}

/// Flips a bit in the middle of each file whose name ends so.
fn flip(mut files: Files, ending: &str) -> Files {
    for (_, bytes) in files.iter_mut().filter(|(name, _)| name.ends_with(ending)) {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    }
    files
}

impl World {
    /// Commits the write [`W`] through `member`, and returns the reply's heartbeat.
    fn write_w(&mut self, member: MemberId) -> String {
        assert!(self.write(member, &data::append(0, &[], W)).unwrap().outcome == Outcome::Done);
        self.heartbeat(member)
    }

    /// Whether a fresh read at `member` shows that write.
    fn has_w(&mut self, member: MemberId) -> Result<bool, Error> {
        Ok(self.read(member)?[&0] == [W])
    }

    /// Commits `count` writes that are each larger than a segment of the log.
    fn write_much(&mut self, member: MemberId, count: usize) {
        (0..count).for_each(|_| drop(self.write(member, &data::fill("", 0, 150)).unwrap()));
    }

    fn status(&self, member: MemberId) -> replication::Status<'_> {
        self.members[member].group().unwrap().status()
    }

    fn heartbeat(&self, member: MemberId) -> String {
        self.status(member).prefix.unwrap().heartbeat()
    }

    fn finding(&self, member: MemberId) -> Option<Finding> {
        self.status(member).finding.cloned()
    }

    fn files(&self, member: MemberId) -> Files {
        self.members[member].disk.files()
    }

    fn logs(&self, member: MemberId) -> Files {
        self.files(member).into_iter().filter(|(name, _)| name.ends_with(".raft")).collect()
    }

    fn isolate(&mut self, member: MemberId) {
        self.network.isolate(member, self.members.len());
    }

    fn restart(&mut self, member: MemberId) {
        self.kill(member, false);
        self.start(member);
    }

    fn restart_on(&mut self, member: MemberId, files: Files) {
        self.kill(member, false);
        self.members[member].set_files(files, &mut self.rng);
        self.start(member);
    }

    /// Cuts the power of all machines, mends the network, and starts `members`.
    fn black_out(&mut self, members: &[MemberId]) {
        (0..self.members.len()).for_each(|member| self.kill(member, true));
        self.run(1);
        self.network.mend();
        members.iter().for_each(|&member| self.start(member));
        self.run(1);
    }

    /// Runs until `member` leads, and lets no other campaign.
    fn elect(&mut self, member: MemberId) {
        self.network.hold(move |from, _, kind| from != member && kind == "MsgRequestPreVote");
        let is_elected = self.run_until(100, |world| world.leader() == Some(member));
        assert!(is_elected, "{member} was not elected{}", self.describe());
        self.network.traps.pop();
    }

    /// In a cluster of two, A hands over to be removed. It gets the entry, and is about to be
    /// elected again before that is committed.
    fn elect_a_before_its_removal_commits(&mut self) {
        self.init(2);
        self.ask(B, |group| group.remove(&address(A)));
        assert!(self.run_until(30, |world| world.leader() == Some(B)));
        self.network.hold(|from, _, kind| from == A && kind == "MsgAppendResponse");
        self.run(3);
        self.isolate(A);
        self.run(25);
        self.network.mend();
        self.network.hold(|from, _, kind| from == B && kind == "MsgRequestPreVote");
    }

    /// Delivers all that was held back, in order.
    fn release(&mut self) {
        std::mem::take(&mut self.network.held).into_iter().for_each(|it| self.deliver(it));
    }
}
