//! Random transactions of every kind, on threads and through crashes, under the history checker.
//!
//! The threads are the system's, so a seed fixes the transactions but not their interleaving.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use lsm::{Db, Durability, ErrorKind, Options, Transaction, TransactionOptions};
use simulator::{Anomaly, Disk, Fault, Files, Lists, Observed, Platform, check_history};

use crate::machine::root_key;
use crate::seeds::setting;

const KEYS: u8 = 40;
const THREADS: u32 = 6;
const PER_THREAD: u32 = 25;
const LIVES: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Calm,
    Crashing,
    Unvalidated,
}

#[test]
fn concurrent_transactions_are_serializable() {
    all_seeds_pass(Run::Calm);
}

#[test]
fn concurrent_transactions_are_serializable_through_crashes() {
    all_seeds_pass(Run::Crashing);
}

#[test]
fn without_validation_the_checker_finds_a_cycle() {
    let has_cycle =
        |seed| run(seed, Run::Unvalidated).0.iter().any(|it| matches!(it, Anomaly::Cycle(_)));
    assert!((0..20).any(has_cycle));
}

fn all_seeds_pass(kind: Run) {
    let mut fates = [0; 3];
    for seed in 0..setting("SIM_HISTORIES").unwrap_or(10) {
        let (anomalies, history) = run(seed, kind);
        assert_eq!(anomalies, [], "seed {seed}");
        history.iter().for_each(|tx| fates[tx.committed.map_or(2, usize::from)] += 1);
    }
    let [refused, committed, unknown] = fates;
    println!("{committed} committed, {refused} rolled back, {unknown} cut off by a crash");
    assert!(committed > 0 && refused > 0 && (unknown > 0) == (kind == Run::Crashing));
}

fn run(seed: u64, kind: Run) -> (Vec<Anomaly>, Vec<Observed>) {
    let mut rng = Rng::with_seed(seed);
    let options = Options::default().memory_budget(32 << 20).memtable_size(8192).table_size(2048);
    let options = options.lock_timeout(Duration::from_millis(200));
    let options = options.separate_values([usize::MAX, 0][seed as usize / 2 % 2]);
    let mut disk =
        Disk::new([Platform::Posix, Platform::Gramine][seed as usize % 2], seed, Files::new());
    let mut db = Db::create_in(Arc::new(disk.clone()), &root_key(), options.clone()).unwrap();
    let mut history = Vec::<Observed>::new();
    for life in 0..LIVES {
        if kind == Run::Crashing {
            disk.plan(Fault::Crash, rng.u64(..200));
        }
        thread::scope(|scope| {
            let client = |number| {
                let db = &db;
                let mut rng = rng.fork();
                let first = (life * THREADS + number) * PER_THREAD;
                let play = move |id| transaction(db, id, &mut rng, kind);
                scope.spawn(move || (first..first + PER_THREAD).map_while(play).collect::<Vec<_>>())
            };
            let clients: Vec<_> = (0..THREADS).map(client).collect();
            history.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
        });
        disk = disk.cut_power();
        drop(db);
        db = Db::open_in(Arc::new(disk.clone()), &root_key(), options.clone()).unwrap();
        for name in db.prepared().unwrap() {
            let tx = history.iter_mut().find(|tx| tx.id.to_string() == name).unwrap();
            assert_eq!(tx.committed, None, "{name} was decided, and is prepared again");
            tx.committed = decide(&db, &name, rng.bool()).ok();
        }
    }
    let last: Lists =
        db.iter().map(Result::unwrap).map(|(key, value)| (key[0], decode(&value))).collect();
    (check_history(&history, &last), history)
}

/// Runs one random transaction, and returns what it saw. Returns `None` once the process is dead.
fn transaction(db: &Db, id: u32, rng: &mut Rng, kind: Run) -> Option<Observed> {
    db.health().ok()?;
    let mut options = TransactionOptions::default().durability(Durability::Synced);
    options = match kind {
        Run::Unvalidated => options.without_validation(),
        _ => options.pessimistic(rng.usize(..3) == 0),
    };
    let mut seen = Observed { id, ..Observed::default() };
    let outcome = db.begin(options).and_then(|tx| {
        (0..rng.usize(1..5)).try_for_each(|_| step(&tx, &mut seen, rng))?;
        match rng.usize(..8) {
            0 => tx.prepare(&id.to_string()).and_then(|_| decide(db, &id.to_string(), rng.bool())),
            1 => tx.commit_once(id.to_be_bytes()).map(|_| true),
            _ => tx.commit().map(|_| true),
        }
    });
    seen.committed = match outcome {
        Ok(committed) => Some(committed),
        Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::LockTimeout) => {
            Some(false)
        }
        Err(error) => {
            use ErrorKind::{Io, OutOfSpace, OutcomeUnknown, WritesHalted};
            assert!(
                matches!(error.kind(), Io | OutcomeUnknown | OutOfSpace | WritesHalted),
                "{error}"
            );
            None
        }
    };
    Some(seen)
}

fn step(tx: &Transaction, seen: &mut Observed, rng: &mut Rng) -> lsm::Result<()> {
    thread::yield_now();
    let key = rng.u8(..KEYS);
    let id = seen.id;
    let others = |value: &[u8]| decode(value).into_iter().filter(|&other| other != id).collect();
    if rng.usize(..4) == 0 {
        let mut lists: Lists = (key..key + 4).map(|key| (key, Vec::new())).collect();
        let entries = tx.range([key]..[key + 4]);
        let entries: lsm::Result<Vec<_>> =
            if rng.bool() { entries.collect() } else { entries.rev().collect() };
        lists.extend(entries?.into_iter().map(|(key, value)| (key[0], others(&value))));
        seen.reads.extend(lists);
        return Ok(());
    }
    let value = tx.get([key])?.unwrap_or_default();
    seen.reads.push((key, others(&value)));
    if rng.bool() && seen.writes.insert(key) {
        tx.put([key], [&value[..], &id.to_be_bytes()].concat())?;
    }
    Ok(())
}

fn decide(db: &Db, name: &str, commits: bool) -> lsm::Result<bool> {
    let decide = if commits { Db::commit_prepared } else { Db::rollback_prepared };
    decide(db, name, Durability::Synced).map(|_| commits)
}

fn decode(value: &[u8]) -> Vec<u32> {
    value.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect()
}
