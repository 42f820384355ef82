//! Random runs. Each has a few rounds of faults under load, and after each the cluster must heal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use machine::command::{Action, Decide};
use replication::{Error, Mismatch, Refusal, Rule};
use simulator::Files;

use crate::clients::Clients;
use crate::member::{Member, MemberId, both_keys};
use crate::nemesis::{Disks, Nemesis};
use crate::network::LONGEST_DELAY;
use crate::owner::{HEALING_TICKS, address};
use crate::world::{Request, TICK, World};
use crate::{audit, data, seeds};

/// Three machines are always members. The owner adds and removes the others.
const FOUNDERS: usize = 3;

/// Each of these shows in the log of some run, or the runs would test less than they claim.
const EVENTS: [&str; 10] = [
    "taking a snapshot",
    "wiped: ",
    "rolled back: ",
    "tampered",
    "cannot write the Raft log",
    "cannot apply a committed entry",
    "its store has failed",
    "it is no longer a member",
    "the owner is beginning a new generation",
    "the store has a new root key",
];

struct Run {
    world: World,
    clients: Clients,
    nemesis: Nemesis,
    machines: usize,
    /// Whether the hosts leave a majority up, so that the cluster must do without its owner.
    spares_majority: bool,
    /// The owner's requests that are under way.
    asked: Vec<Request>,
    is_destroyed: bool,
}

#[test]
fn a_cluster_keeps_its_promise_and_heals() {
    let count = seeds::setting("SIM_CLUSTERS").unwrap_or(300);
    let first = seeds::setting("SIM_FIRST_SEED").unwrap_or(0);
    let seen = RefCell::new(BTreeMap::from(EVENTS.map(|event| (event, 0))));
    let writes = Cell::new(0);
    seeds::each(count, move |seed| {
        writes.set(writes.get() + run(seed, None).clients.acknowledged);
        let log = audit::log();
        let mut seen = seen.borrow_mut();
        seen.iter_mut().for_each(|(event, runs)| *runs += u64::from(log.contains(event)));
        if seed + 1 == first + count && count >= 300 && seeds::setting("SIM_SEED").is_none() {
            println!("{} acknowledged writes; runs with each event: {seen:#?}", writes.get());
            assert!(writes.get() > 10 * count);
            assert!(seen.values().all(|runs| *runs > 0));
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    let log = |seed| {
        let mut log = String::new();
        audit::run(seed, || {
            let end = run(seed, None).world.describe();
            log = format!("{}{end}", audit::log());
        });
        log
    };
    for seed in 0..6 {
        let (first, second) = (log(seed), log(seed));
        let mut lines = first.lines().zip(second.lines());
        let differing = lines.find(|(first, second)| first != second && !first.contains("micros="));
        assert_eq!(differing, None, "seed {seed} has two runs");
    }
}

/// Runs seeds without `rule` until one fails.
fn must_notice_the_loss_of(rule: Rule) {
    let fails = |seed: &u64| {
        let run = || audit::run(*seed, || drop(run(*seed, Some(rule))));
        catch_unwind(AssertUnwindSafe(run)).is_err()
    };
    let seed = (0..2000).find(fails).expect("no run has noticed");
    println!("without {rule:?}, seed {seed} fails");
}

macro_rules! mutations {
    ($($name:ident: $rule:ident,)*) => {
        mod the_runs_fail_without {
            $(#[test]
            fn $name() {
                super::must_notice_the_loss_of(replication::Rule::$rule);
            })*
        }
    };
}

mutations! {
    fresh_ids: FreshIds,
    starting_at_the_last_term: StartAtLastTerm,
    checks_of_changes: CheckChanges,
    keeping_old_logs: KeepOldLogs,
    read_indexes: ReadIndex,
    the_term_of_locks: TermOfLocks,
    serving_after_the_first_entry: ServeAfterFirstEntry,
    counting_only_voters_logs: CountVotersLogs,
    looking_first: LookFirst,
}

fn run(seed: u64, broken: Option<Rule>) -> Run {
    let machines = [3, 3, 4, 5][seed as usize / 6 % 4];
    let mut world = World::with_machines(seed, broken, machines);
    if seed % 5 == 4 {
        world.members.iter_mut().for_each(|member| member.keys = both_keys(false));
    }
    let founded = world.rng.usize(FOUNDERS..=machines);
    world.init(founded);
    (founded..machines).for_each(|member| world.start(member));
    let disks = [Disks::Honest, Disks::Wiped, Disks::Hostile][seed as usize % 3];
    let spares_majority = (seed / 3).is_multiple_of(2);
    world.verifies = spares_majority;
    let nemesis = Nemesis::new(&world, disks);
    let clients = Clients::default();
    let (asked, is_destroyed) = Default::default();
    let mut run = Run { world, clients, nemesis, machines, spares_majority, asked, is_destroyed };
    for _ in 0..2 {
        if !run.is_destroyed {
            run.suffer();
            run.settle();
        }
    }
    let log = audit::log();
    let accusation =
        log.lines().find(|it| disks != Disks::Hostile && it.contains("finding=tampered"));
    assert_eq!(accusation, None, "no host has edited a file");
    run
}

impl Run {
    /// Lets the hosts, the clients and the owner do as they please for a while.
    fn suffer(&mut self) {
        let Self { world, nemesis, .. } = self;
        let victim = world.rng.usize(..self.machines);
        nemesis.victim = self.spares_majority.then_some(victim);
        let end = world.now + world.rng.u64(40..120) * TICK;
        let calm = [8, 20, 50][world.rng.usize(..3)];
        while self.world.now < end {
            let Self { world, clients, nemesis, .. } = self;
            let pause = world.rng.u64(..TICK * 2 / 3);
            world.run_to(world.now + pause);
            clients.advance(world);
            if clients.busy() < 12 && world.rng.u8(..5) < 2 {
                clients.begin(world);
            }
            if world.rng.u8(..calm) == 0 {
                nemesis.strike(world);
            }
            let member = world.rng.usize(..self.machines);
            if world.members[member].process.is_none() && world.rng.u8(..6) == 0 {
                nemesis.start(world, member);
            }
            self.act_as_owner(member);
        }
    }

    fn act_as_owner(&mut self, member: MemberId) {
        let Self { world, nemesis, .. } = self;
        if world.members[member].process.is_none() {
            return;
        }
        // A disk that lies can make a recovery lose what came after the owner's heartbeat.
        let may_recover = !self.spares_majority && nemesis.disks != Disks::Hostile;
        let other = address(world.rng.usize(FOUNDERS - 1..self.machines));
        let is_spare = other != address(FOUNDERS - 1);
        match world.rng.u16(..300) {
            0..3 if is_spare => self.asked.push(world.ask(member, |group| group.add(&other))),
            3..5 if is_spare => self.asked.push(world.ask(member, |group| group.remove(&other))),
            5..7 if !self.spares_majority => nemesis.black_out(world),
            7..20 if may_recover => self.asked.push(world.begin_recovery(member, None, false)),
            20..35 if world.members[member].keys.other().is_some() => {
                // A process may be started with the keys in either order, whatever its files have.
                world.members[member].keys = both_keys(world.rng.bool());
                let keys = both_keys(world.rng.bool());
                self.asked.push(world.ask(member, |group| group.set_keys(keys)));
            }
            _ => {}
        }
    }

    /// Ends the faults, has the cluster heal, and checks all that it has told its clients.
    fn settle(&mut self) {
        let Self { world, clients, nemesis, .. } = self;
        nemesis.stop(world);
        clients.drain(world);
        for request in std::mem::take(&mut self.asked) {
            self.world.wait(request);
        }
        let Some((members, recoveries)) = self.restore_service() else {
            self.is_destroyed = true;
            return;
        };
        let has_lost = recoveries.contains(&true);
        // Disks that lie can hide what the owner's heartbeat does not cover.
        let is_forked =
            has_lost || (!recoveries.is_empty() && self.nemesis.disks == Disks::Hostile);
        let Self { world, clients, .. } = self;
        let member = members[world.rng.usize(..members.len())];
        world.read(member).unwrap();
        let machine = world.members[member].machine().unwrap().clone();
        for name in machine.db().prepared().unwrap() {
            let decide = Decide { scope: String::new(), name, commit: false };
            world.write(member, &data::command(Action::Decide(decide))).unwrap();
        }

        let known = clients.oracle.known.clone();
        let prefix = world.members[member].group().unwrap().status().prefix.unwrap().clone();
        let verdict = known.heartbeat.as_ref().map_or(Ok(()), |it| prefix.check(it));
        if has_lost {
            // A recovery that gets no heartbeat cannot know of a generation whose disks are all gone.
            let number = known.heartbeat.as_ref().map(|it| it.split('-').nth(4).unwrap());
            let is_unknown = self.nemesis.disks == Disks::Wiped
                && number.is_some_and(|it| it.parse::<u64>().unwrap() >= world.last_loss);
            match verdict {
                Ok(()) | Err(Mismatch::Restored) => {}
                Err(Mismatch::Forked | Mismatch::RolledBack) if is_unknown => {}
                Err(mismatch) => panic!("{mismatch:?}"),
            }
            assert!(prefix.position() > known.position + (1 << 31), "positions are used again");
            let revision = machine.history().unwrap().state.revision;
            assert!(revision as u64 > known.position + (1 << 31), "revisions are used again");
        } else {
            assert_eq!(verdict, Ok(()));
        }
        if verdict.is_ok() {
            assert!(known.is_within(&data::read_lists(&machine).unwrap()), "a silent loss");
        }
        world.safety.resume(prefix.point().generation.number, is_forked);
        if is_forked {
            clients.oracle.rebase(&machine, &prefix);
        }
        clients.oracle.check(&machine);

        let id = clients.oracle.next_id();
        world.write(member, &data::count(id)).unwrap();
        clients.oracle.counted.insert(id, Some(true));
        world.check_equal(&members);
        let refused = world.recover(member, None, true);
        assert!(matches!(refused, Err(Error::Recovery(Refusal::Alive))), "{refused:?}");
    }

    /// Waits for the cluster to heal, and recovers it if it has stopped. Returns its members, and
    /// for each recovery whether that has accepted a loss. Returns `None` if every store is gone.
    fn restore_service(&mut self) -> Option<(Vec<MemberId>, Vec<bool>)> {
        let Self { world, clients, nemesis, .. } = self;
        let is_hostile = nemesis.disks == Disks::Hostile;
        // Unless disks lie, a recovery must lose nothing even without a heartbeat.
        let heartbeat = clients.oracle.known.heartbeat.clone().filter(|_| is_hostile);
        let mut recoveries = Vec::new();
        let mut accepts_loss = false;
        let hiding_end = world.now + [0, 30, 160][world.rng.usize(..3)] * TICK;
        let late_end = world.now + LONGEST_DELAY;
        let end = hiding_end + HEALING_TICKS * TICK;
        world.verifies |= is_hostile;
        while world.now < end {
            // What was edited under a member is found now, and not after the healing.
            for machine in world.members.iter().filter_map(Member::machine).filter(|_| is_hostile) {
                let _ = machine.db().verify();
            }
            // With no log to show whose it is, such a store is left for the owner to remove.
            for member in (0..world.members.len()).filter(|_| is_hostile) {
                if world.members[member].has_only_anothers_files() {
                    world.kill(member, false);
                    world.members[member].set_files(Files::new(), &mut world.rng);
                    world.start(member);
                }
            }
            // Late messages may still disturb the cluster, so it must stay healed for a while.
            world.run_until(15, |world| healed_members(world).is_some());
            if !world.run_until(12, |world| healed_members(world).is_none()) {
                return Some((healed_members(world)?, recoveries));
            }
            if self.spares_majority {
                continue;
            }
            if accepts_loss || is_hostile {
                world.safety.suspend();
            }
            let member = world.rng.usize(..FOUNDERS);
            // At the first tries, a host may hide the member that has the most.
            let hidden = most_advanced(world).filter(|it| *it != member && world.now < hiding_end);
            hidden.into_iter().for_each(|it| world.network.isolate(it, world.members.len()));
            let began = world.now;
            let recovered = world.recover(member, heartbeat.as_ref(), accepts_loss);
            world.network.mend();
            let refusal = |error| match error {
                Error::Recovery(refusal) => refusal,
                other => panic!("{other}"),
            };
            match recovered.map_err(refusal) {
                Ok(is_loss) => recoveries.push(is_loss),
                Err(Refusal::Alive) => {}
                Err(Refusal::TooFewLogs | Refusal::NoData) if hidden.is_some() && !is_hostile => {}
                Err(Refusal::NoData) if hidden.is_some() => {}
                Err(Refusal::Interrupted | Refusal::NotStarted(_)) if is_hostile => {
                    recoveries.push(false)
                }
                // A fence from before the faults stopped may still have been on its way.
                Err(Refusal::Interrupted | Refusal::NotStarted(_)) if began < late_end => {}
                Err(Refusal::Heartbeat(_)) if is_hostile => accepts_loss = true,
                Err(Refusal::TooFewLogs) if nemesis.disks != Disks::Honest => accepts_loss = true,
                Err(Refusal::NoData) if nemesis.disks != Disks::Honest => return None,
                Err(refusal) => panic!("cannot recover: {refusal}{}", world.describe()),
            }
        }
        panic!("the cluster has not healed{}", world.describe());
    }
}

fn most_advanced(world: &World) -> Option<MemberId> {
    let stored = |member: &MemberId| {
        let point = world.members[*member].group()?.status().prefix?.point();
        Some((point.generation.number, point.index))
    };
    (0..world.members.len()).max_by_key(stored)
}

/// The members, if each slot has one that is ready.
fn healed_members(world: &World) -> Option<Vec<MemberId>> {
    let replica = world.members[world.leader()?].group()?.status().replica?;
    let slots = replica.membership.slots.iter();
    let members: Vec<_> = slots.map(|slot| world.network.routes[&slot.address]).collect();
    world.is_healed(&members).then_some(members)
}
