//! Random runs. The hosts, the clients and the owner do as they please, and then the cluster must heal.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use replication::{FIRST_GROUP, Rule};
use sealstone_proto::v1::Reason;
use shards::Error;

use crate::clients::Clients;
use crate::data::{self, ACCOUNTS};
use crate::nemesis::{Nemesis, has_split_thinly};
use crate::network::LONGEST_DELAY;
use crate::plans::{Plan, Transfer};
use crate::rest::HEALING_TICKS;
use crate::world::{Pending, TICK, World};
use crate::{audit, seeds};

/// Three machines are always members. The owner adds and removes the others.
const FOUNDERS: usize = 3;
/// Each of these shows in the log of some run, or the runs would test less than they claim.
const EVENTS: [&str; 8] = [
    "split a shard",
    "moving a shard or its lead",
    "the shard has left this member",
    "settling a transaction that its coordinator has left",
    "taking a snapshot",
    "wiped: ",
    "rolled back: ",
    "the owner is beginning a new generation",
];

struct Run {
    world: World,
    clients: Clients,
    nemesis: Nemesis,
    /// The owner's requests that are under way.
    changes: Vec<Pending<Result<(), Error>>>,
    recoveries: Vec<Pending<Result<bool, Error>>>,
}

#[test]
fn shards_are_strictly_serializable_and_heal() {
    let count = seeds::setting("SIM_SHARDS").unwrap_or(40);
    let first = seeds::setting("SIM_FIRST_SEED").unwrap_or(0);
    let seen = RefCell::new((BTreeMap::from(EVENTS.map(|event| (event, 0))), 0));
    seeds::each_as_is(count, move |seed| {
        let (events, transfers) = &mut *seen.borrow_mut();
        *transfers += run(seed, None).clients.transfers() as u64;
        let log = audit::log();
        events.iter_mut().for_each(|(event, runs)| *runs += u64::from(log.contains(event)));
        if seed + 1 == first + count && count >= 40 && seeds::setting("SIM_SEED").is_none() {
            println!("{transfers} transfers; runs with each event: {events:#?}");
            assert!(*transfers > 2 * count && events.values().all(|runs| *runs > 0));
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    let end = |seed| {
        let mut end = Default::default();
        audit::run(seed, || {
            let Run { world, clients, .. } = run(seed, None);
            end = (world.now, world.sent, world.describe(), clients.newest_heartbeats());
        });
        end
    };
    (0..2).for_each(|seed| assert_eq!(end(seed), end(seed)));
}

#[test]
fn the_runs_fail_unless_reads_are_confirmed() {
    let fails = |seed: &u64| {
        let run = || audit::run(*seed, || drop(run(*seed, Some(Rule::ConfirmReads))));
        catch_unwind(AssertUnwindSafe(run)).is_err()
    };
    println!("seed {} fails", (0..200).find(fails).expect("no run has noticed"));
}

fn run(seed: u64, broken: Option<Rule>) -> Run {
    let machines = [3, 4, 5][seed as usize / 2 % 3];
    let mut world = World::new(seed, broken, machines);
    let founded = world.rng.usize(FOUNDERS..=machines);
    world.init(founded);
    for _ in 0..world.rng.usize(..4) {
        let place = data::place(world.rng.u8(1..ACCOUNTS));
        world.split(place);
    }
    // Some shards then split by themselves.
    if world.rng.u8(..4) == 0 {
        world.call(0, |shards| async move { shards.configure(None, Some(500)).await }).unwrap();
    }
    let mut nemesis = Nemesis::default();
    nemesis.victim = seed.is_multiple_of(2).then(|| world.rng.usize(..machines));
    world.verifies = nemesis.victim.is_some();
    let (clients, changes, recoveries) = Default::default();
    let mut run = Run { world, clients, nemesis, changes, recoveries };
    run.suffer();
    run.settle();
    run
}

impl Run {
    fn suffer(&mut self) {
        let end = self.world.now + self.world.rng.u64(40..120) * TICK;
        let calm = [15, 40, 100][self.world.rng.usize(..3)];
        while self.world.now < end {
            let Self { world, clients, nemesis, .. } = self;
            let pause = world.rng.u64(..TICK / 2);
            world.run_to(world.now + pause);
            clients.advance(world);
            if clients.busy() < 8 && world.rng.u8(..5) < 2 {
                clients.begin_any(world);
            }
            if world.rng.u8(..calm) == 0 {
                nemesis.strike(world);
            }
            let member = world.rng.usize(..world.members.len());
            if world.members[member].process.is_some() {
                self.act_as_owner(member);
            } else if world.rng.u8(..6) == 0 {
                nemesis.start(world, member);
            }
        }
    }

    fn act_as_owner(&mut self, member: usize) {
        let Self { world, nemesis, changes, recoveries, .. } = self;
        let other = world.rng.usize(FOUNDERS - 1..world.members.len());
        let place = data::place(world.rng.u8(1..ACCOUNTS));
        match world.rng.u16(..500) {
            0..4 if other >= FOUNDERS => changes.push(world.begin_change(member, other, true)),
            4..7 if other >= FOUNDERS => changes.push(world.begin_change(member, other, false)),
            7..12 => changes.push(world.begin_split(member, place)),
            12 if nemesis.victim.is_none() => nemesis.black_out(world),
            13..20 if nemesis.victim.is_none() => {
                recoveries.push(world.begin_recovery(member, Vec::new(), false))
            }
            _ => {}
        }
    }

    /// Ends the faults, has the cluster heal, and checks all that it has told its clients.
    fn settle(&mut self) {
        let Self { world, clients, nemesis, .. } = self;
        nemesis.stop(world);
        let late_end = world.now + LONGEST_DELAY;
        clients.drain(world);
        self.changes.iter().for_each(|change| drop(world.wait(change)));
        self.recoveries.iter().for_each(|recovery| drop(world.wait(recovery)));
        world.run_to(late_end.max(world.now));
        self.restore_service();

        let Self { world, clients, .. } = self;
        let member = world.rng.usize(..FOUNDERS);
        let first = world.members[world.leader(FIRST_GROUP).unwrap()].machine(FIRST_GROUP).unwrap();
        for name in first.db().prepared().unwrap() {
            clients.run(world, member, Plan::RollBack(name.parse().unwrap()));
        }
        // This needs every lock, so none may have been left behind.
        let all = Vec::from_iter(0..ACCOUNTS);
        let is_free =
            (0..5).any(|_| clients.run(world, member, Plan::Transfer(Transfer::of(&all, &all))));
        assert!(is_free, "the accounts cannot be written{}", world.describe());
        clients.check(world, member);
        world.come_to_rest();
        world.check_stores();
        for _ in 0..HEALING_TICKS / 10 {
            if world.leftovers().is_some_and(|files| files.is_empty()) {
                return;
            }
            world.run(10);
        }
        panic!("these files are left: {:?}{}", world.leftovers(), world.describe());
    }

    /// Waits for the cluster to heal, and recovers it if it has stopped.
    fn restore_service(&mut self) {
        let Self { world, clients, nemesis, .. } = self;
        let may_stop = nemesis.victim.is_none() || has_split_thinly();
        for _ in 0..if may_stop { 6 } else { 0 } {
            if world.try_to_rest(40).is_ok() {
                return;
            }
            let member = world.rng.usize(..FOUNDERS);
            let heartbeats =
                if world.rng.bool() { clients.newest_heartbeats() } else { Vec::new() };
            let outcome = world.recover(member, heartbeats, false);
            world.trace(format_args!("the recovery ends: {outcome:?}"));
            match outcome.as_ref().map_err(Error::reason) {
                Ok(false) | Err(Reason::AlreadyExists | Reason::OutcomeUnknown) => {}
                // The victim has lost its log in a split that another member was absent from. The
                // third has all that was committed, so the checks that follow must still pass.
                Err(Reason::NoQuorum) if nemesis.has_lied && has_split_thinly() => {
                    world.recover(member, Vec::new(), true).unwrap();
                    clients.forget_heartbeats();
                }
                _ => panic!("cannot recover: {outcome:?}{}", world.describe()),
            }
        }
        world.come_to_rest();
    }
}
