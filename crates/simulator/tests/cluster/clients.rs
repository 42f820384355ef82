//! Clients that call any member, as a server's handlers would on their behalf.

use std::time::Duration;

use lsm::{Transaction, TransactionOptions};
use machine::Outcome;
use machine::command::{Action, Decide, Prepare, Write};
use replication::{Answer, Error, Tenure};
use simulator::{Lists, Observed};

use crate::data::{self, LISTS};
use crate::member::MemberId;
use crate::oracle::{Known, Oracle};
use crate::world::{Reply, Request, TICK, World};

#[derive(Default)]
pub struct Clients {
    pub oracle: Oracle,
    calls: Vec<Call>,
    /// How many writes were acknowledged.
    pub acknowledged: u64,
}

/// An operation that is under way, and what was known when it began.
struct Call {
    known: Known,
    step: Step,
}

enum Step {
    Reading(Request),
    /// A transaction has read and written on a leader, and ends at this time.
    Open(Box<Open>, u64),
    Preparing(Request, Observed),
    Writing(Request, Observed),
    Counting(Request, u32),
    /// A write to a keyspace that does not exist.
    Erring(Request),
}

struct Open {
    member: MemberId,
    life: u64,
    tenure: Tenure,
    transaction: Transaction,
    observed: Observed,
}

impl Clients {
    pub fn busy(&self) -> usize {
        self.calls.len()
    }

    /// Begins an operation on some member that is running.
    pub fn begin(&mut self, world: &mut World) {
        let running = (0..world.members.len()).filter(|id| world.members[*id].process.is_some());
        let Some(member) = world.rng.choice(running.collect::<Vec<_>>()) else { return };
        let id = self.oracle.next_id();
        let step = match world.rng.u8(..20) {
            0..5 => Some(Step::Reading(world.ask(member, |group| group.read()))),
            5..10 => self.append(world, member, id),
            10..16 => begin_transaction(world, id),
            16..19 => {
                self.oracle.counted.insert(id, None);
                Some(Step::Counting(world.ask(member, |it| it.propose(&data::count(id))), id))
            }
            _ => Some(Step::Erring(world.ask(member, |it| it.propose(&data::fill("none", id, 1))))),
        };
        self.calls.extend(step.map(|step| Call { known: self.oracle.known.clone(), step }));
    }

    /// Takes each operation as far as it can go now.
    pub fn advance(&mut self, world: &mut World) {
        for Call { known, step } in std::mem::take(&mut self.calls) {
            let next = self.next_step(world, &known, step);
            self.calls.extend(next.map(|step| Call { known, step }));
        }
    }

    /// Runs until every operation has ended.
    pub fn drain(&mut self, world: &mut World) {
        let end = world.now + 300 * TICK;
        while !self.calls.is_empty() {
            assert!(world.now < end, "a call has had no answer{}", world.describe());
            world.run_to(world.now + TICK / 2);
            self.advance(world);
        }
    }

    /// Reads a list without a barrier, and appends to what it has seen.
    fn append(&mut self, world: &mut World, member: MemberId, id: u32) -> Option<Step> {
        let prefix = world.members[member].group()?.status().prefix?.clone();
        world.members[member].is_ready().then_some(())?;
        let lists = data::read_lists(world.members[member].machine()?).ok()?;
        self.oracle.see(&lists);
        let known = &self.oracle.known;
        if known.heartbeat.as_ref().is_some_and(|it| prefix.check(it).is_ok()) {
            assert!(known.is_within(&lists), "a store satisfies a heartbeat, and lacks its writes");
        }
        let list = world.rng.u8(..LISTS);
        let request = world.ask(member, |it| it.propose(&data::append(list, &lists[&list], id)));
        let reads = vec![(list, lists[&list].clone())];
        Some(Step::Writing(request, Observed { id, reads, writes: [list].into(), committed: None }))
    }

    fn next_step(&mut self, world: &mut World, known: &Known, step: Step) -> Option<Step> {
        let request = match step {
            Step::Open(open, end) if world.now >= end => return self.end_transaction(world, *open),
            Step::Open(..) => return Some(step),
            Step::Reading(request)
            | Step::Preparing(request, _)
            | Step::Writing(request, _)
            | Step::Counting(request, _)
            | Step::Erring(request) => request,
        };
        let Some(Reply { answer, heartbeat }) = world.reply(request) else { return Some(step) };
        if let Ok(Answer::Applied(applied)) = &answer {
            assert!(applied.position > known.position, "a write is ordered before an earlier call");
        }
        match (step, answer) {
            (Step::Reading(_), Ok(_)) if world.is_alive(request) => {
                self.read(world, request, known)
            }
            (Step::Preparing(_, observed), Ok(_)) => return self.decide(world, observed),
            (Step::Writing(_, observed), Ok(Answer::Applied(applied))) => {
                let is_done = applied.outcome == Outcome::Done;
                let written = observed.reads.iter().filter(|it| observed.writes.contains(&it.0));
                let mut lists: Lists = written.filter(|_| is_done).cloned().collect();
                lists.values_mut().for_each(|list| list.push(observed.id));
                // What a transaction has read holds at its commit, which is after it began.
                for (key, seen) in observed.reads.iter().filter(|_| is_done) {
                    let known = known.lists.get(key).map_or(&[][..], Vec::as_slice);
                    assert!(seen.starts_with(known), "transaction {} has read stale", observed.id);
                }
                self.acknowledged += u64::from(is_done);
                self.oracle.learn(&lists, applied.position, heartbeat);
                self.oracle.history.push(Observed { committed: Some(is_done), ..observed });
            }
            (Step::Writing(_, observed) | Step::Preparing(_, observed), Err(error)) => {
                let committed = (!matches!(error, Error::OutcomeUnknown)).then_some(false);
                self.oracle.history.push(Observed { committed, ..observed });
            }
            (Step::Counting(_, id), Ok(Answer::Applied(applied))) => {
                self.oracle.learn(&Lists::new(), applied.position, heartbeat);
                self.oracle.counted.insert(id, Some(true));
            }
            (Step::Counting(_, id), Err(error)) if !matches!(error, Error::OutcomeUnknown) => {
                self.oracle.counted.insert(id, Some(false));
            }
            (Step::Erring(_), Ok(_)) => panic!("a write to no keyspace has succeeded"),
            (Step::Erring(_), Err(Error::Machine(refusal))) => {
                assert_eq!(refusal.kind(), Some(lsm::ErrorKind::NoSuchKeyspace));
            }
            _ => {}
        }
        None
    }

    /// The barrier has passed, so the member's store must show all that was known before it.
    fn read(&mut self, world: &World, request: Request, known: &Known) {
        let member = &world.members[request.member];
        let status = member.group().unwrap().status();
        // A member that has reopened its store since has a new replica, and is not served from.
        let (Some(machine), Some(prefix), true) =
            (member.machine(), status.prefix, status.is_ready)
        else {
            return;
        };
        let Ok(lists) = data::read_lists(machine) else { return };
        assert!(known.is_within(&lists), "a fresh read is stale: {lists:?}, {:?}", known.lists);
        if let Some(heartbeat) = &known.heartbeat {
            assert_eq!(prefix.check(heartbeat), Ok(()), "a false alarm");
        }
        // The store may be ahead of what its group has been told, and so of the heartbeat.
        match machine.applied().is_ok_and(|position| position == prefix.position()) {
            true => self.oracle.learn(&lists, prefix.position(), Some(prefix.heartbeat())),
            false => self.oracle.see(&lists),
        }
    }

    fn end_transaction(&mut self, world: &mut World, open: Open) -> Option<Step> {
        let Open { member, life, tenure, transaction, observed } = open;
        let prepares = world.rng.u8(..4) == 0;
        let name = observed.id.to_string();
        let action = match prepares {
            true => transaction
                .take_prepare_record()
                .ok()
                .map(|record| Action::Prepare(Prepare { name, record })),
            false => transaction
                .lock_all()
                .ok()
                .and_then(|()| Write::of_transaction(&transaction, None).ok().map(Action::Write)),
        };
        let is_alive =
            world.members[member].process.is_some() && world.members[member].life == life;
        let Some(command) = action.filter(|_| is_alive).map(data::command) else {
            self.oracle.history.push(Observed { committed: Some(false), ..observed });
            return None;
        };
        let request = world.ask(member, |it| it.commit(&command, tenure, Box::new(transaction)));
        Some(if prepares { Step::Preparing } else { Step::Writing }(request, observed))
    }

    /// Commits a prepared transaction through any member.
    fn decide(&mut self, world: &mut World, observed: Observed) -> Option<Step> {
        let member = world.rng.usize(..world.members.len());
        let member = if world.members[member].is_ready() { Some(member) } else { world.leader() };
        let Some(member) = member else {
            self.oracle.history.push(Observed { committed: Some(false), ..observed });
            return None;
        };
        let decide = Decide { scope: String::new(), name: observed.id.to_string(), commit: true };
        let request = world.ask(member, |it| it.propose(&data::command(Action::Decide(decide))));
        Some(Step::Writing(request, observed))
    }
}

/// Reads some lists and appends to some, on any member that takes itself for the leader.
fn begin_transaction(world: &mut World, id: u32) -> Option<Step> {
    let leaders = world.members.iter().enumerate().filter(|(_, it)| it.tenure().is_some());
    let (member, leader) = world.rng.choice(leaders.collect::<Vec<_>>())?;
    let options = TransactionOptions::default().pessimistic(world.rng.bool());
    let transaction = leader.machine()?.db().begin(options.lock_timeout(Duration::ZERO)).ok()?;
    let mut observed = Observed { id, ..Observed::default() };
    let first = world.rng.u8(..LISTS);
    for list in (0..world.rng.u8(1..=3)).map(|step| (first + step) % LISTS) {
        let seen = data::decode(transaction.get(data::key(list)).ok()?);
        if list == first || world.rng.bool() {
            transaction.put(data::key(list), data::encode(&[&seen[..], &[id]].concat())?).ok()?;
            observed.writes.insert(list);
        }
        observed.reads.push((list, seen));
    }
    // A few stay open across whole elections.
    let longest = [TICK / 2, TICK / 2, 3 * TICK, 60 * TICK][world.rng.usize(..4)];
    let open = Open { member, life: leader.life, tenure: leader.tenure()?, transaction, observed };
    Some(Step::Open(open.into(), world.now + world.rng.u64(..longest)))
}
