//! Two stores that apply the same commands end with the same contents, and give the same replies.
//!
//! The leader makes a random stream of commands and applies it. The follower gets only the encoded
//! log. It differs in memory budget, table sizes, suite, compression, sequence numbers and clock,
//! and it crashes.

#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "a test may panic")]

mod audit;
mod clock;
mod commands;
mod limits;
mod locks;
mod replica;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use machine::command::{Action, Command};
use machine::{Applied, Context, Machine, etcd};
use prost::Message;
use simulator::Fault;

use self::commands::{KINDS, Proposal, Stream};
use self::replica::{Replica, Reply};

const COMMANDS: usize = 600;

/// `Machine::apply`, or a faulty stand-in for it.
type Apply = fn(&Machine, Command, Context) -> machine::Result<Applied>;

/// One command of the log, with what the leader has replied to it.
struct Entry {
    position: u64,
    kind: &'static str,
    encoded: Vec<u8>,
    reply: Reply,
}

/// What the runs have exercised, so that the test cannot pass by doing too little.
#[derive(Default)]
struct Coverage {
    applied: BTreeSet<&'static str>,
    refused: BTreeSet<&'static str>,
    crashes: usize,
    crashes_between_pieces: usize,
}

#[test]
fn two_unlike_stores_agree_on_every_reply_and_on_their_contents() {
    let seeds = std::env::var("SIM_STREAMS").map_or(12, |count| count.parse().unwrap());
    let mut coverage = Coverage::default();
    for seed in 0..seeds {
        if let Err(difference) = run(seed, Machine::apply, &mut coverage) {
            panic!("seed {seed}: {difference}");
        }
    }
    assert_eq!(coverage.applied, BTreeSet::from(KINDS));
    assert!(coverage.refused.len() >= KINDS.len() - 2, "refused: {:?}", coverage.refused);
    assert!(coverage.crashes > 50, "only {} crashes", coverage.crashes);
    assert!(coverage.crashes_between_pieces > 0);
}

#[test]
fn an_apply_that_reads_the_clock_is_caught() {
    /// Stores the day on which a lease ends, in place of its time to live.
    fn apply(
        machine: &Machine,
        mut command: Command,
        context: Context,
    ) -> machine::Result<Applied> {
        if let Some(Action::Etcd(etcd)) = &mut command.action
            && let Some(etcd::Action::GrantLease(lease)) = &mut etcd.action
        {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
            lease.ttl = (now.cast_signed() + lease.ttl) / 86_400;
        }
        machine.apply(command, context)
    }
    let difference = run(0, apply, &mut Coverage::default()).unwrap_err();
    assert!(difference.contains("grant lease"), "{difference}");
}

/// Returns the first difference between the two stores.
fn run(seed: u64, apply: Apply, coverage: &mut Coverage) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    clock::set_ahead(Duration::ZERO);
    let leader = Replica::leader(seed);
    let log = lead(&leader, &mut rng, apply);
    for Entry { kind, reply, .. } in &log {
        let kinds = if reply.is_ok() { &mut coverage.applied } else { &mut coverage.refused };
        kinds.insert(kind);
    }
    let follower = follow(Replica::follower(seed), &log, &mut rng, apply, coverage)?;
    let [ours, theirs] = [leader, follower].map(|replica| replica.contents());
    match ours.symmetric_difference(&theirs).next() {
        Some((keyspace, key, _)) => Err(format!("the stores differ in {keyspace:?} at {key:?}")),
        None => Ok(()),
    }
}

fn lead(leader: &Replica, rng: &mut Rng, apply: Apply) -> Vec<Entry> {
    let mut stream = Stream::new(rng.fork());
    let mut log = Vec::new();
    let mut position = 0;
    while log.len() < COMMANDS {
        let Some(Proposal { kind, command, transaction }) = stream.next(&leader.machine) else {
            continue;
        };
        // Request ids age by position, so some steps are long enough for them to be forgotten.
        position += if rng.u8(..60) == 0 { 1 << 24 } else { rng.u64(1..3) };
        let encoded = command.encode_to_vec();
        let applied = apply(&leader.machine, command, Context::Replicated(position));
        drop(transaction);
        let reply = replica::reply(applied).unwrap();
        log.push(Entry { position, kind, encoded, reply });
    }
    log
}

/// Applies `log`, and after each crash goes on from the position that the store has kept.
fn follow(
    mut follower: Replica,
    log: &[Entry],
    rng: &mut Rng,
    apply: Apply,
    coverage: &mut Coverage,
) -> Result<Replica, String> {
    let mut clock_ahead = Duration::from_secs(86_400);
    let mut next = 0;
    while let Some(entry) = log.get(next) {
        clock_ahead += Duration::from_secs(rng.u64(..100_000));
        clock::set_ahead(clock_ahead);
        // Large commands are the ones that are committed in pieces.
        let odds = if entry.encoded.len() > 50_000 { 3 } else { 80 };
        if rng.u8(..odds) == 0 {
            follower.disk.plan(Fault::Crash, rng.u64(..12));
        }
        let command = Command::decode(&*entry.encoded).unwrap();
        let applied = apply(&follower.machine, command, Context::Replicated(entry.position));
        let reply = replica::reply(applied);
        if reply.as_ref().is_ok_and(|reply| *reply != entry.reply) {
            return Err(format!("the replies to command {next} ({}) differ", entry.kind));
        }
        next += 1;
        follower.do_upkeep(rng);
        if follower.disk.struck().is_none() {
            assert!(reply.is_ok(), "{:?}", reply.err());
            continue;
        }
        follower = follower.restart(rng.bool());
        let applied = follower.machine.applied().unwrap();
        next = log.partition_point(|entry| entry.position <= applied);
        coverage.crashes += 1;
        let history = follower.machine.history();
        coverage.crashes_between_pieces +=
            usize::from(history.is_ok_and(|it| it.state.is_unfinished));
    }
    follower.disk.mend();
    Ok(follower)
}
