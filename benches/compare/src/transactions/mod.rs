//! Treaty's transaction workloads, under optimistic and under pessimistic control.

mod rocksdb;
mod sealstone;
mod tpcc;
mod ycsb;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use fastrand::Rng;

use crate::child::{Job, emit};
use crate::engines::Kind;
use crate::report::Table;

pub const WORKLOADS: [&str; 3] = ["tx-r80", "tx-r20", "tpcc"];
pub const THREADS: u64 = 8;

type Entry = (Vec<u8>, Vec<u8>);
type Work<'a> = &'a mut dyn FnMut(&dyn Tx) -> Result<()>;

#[derive(Clone, Copy, PartialEq)]
enum Control {
    Optimistic,
    Pessimistic,
    /// For a transaction that only reads.
    Snapshot,
}

trait Store: Sync {
    fn load(&self, entries: &[Entry]) -> Result<()>;
    /// Flushes, and waits for background work.
    fn settle(&self) -> Result<()>;
    /// Runs `work` until it commits, or fails for another reason than a conflict.
    fn transact(&self, control: Control, work: Work<'_>) -> Result<()>;
}

trait Tx {
    fn get(&self, key: &[u8], for_update: bool) -> Result<Option<Vec<u8>>>;
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    fn delete(&self, key: &[u8]) -> Result<()>;
    fn scan(&self, scan: Scan<'_>) -> Result<Vec<Entry>>;
}

#[derive(Clone, Copy)]
struct Scan<'a> {
    start: &'a [u8],
    end: &'a [u8],
    reverse: bool,
    limit: usize,
    for_update: bool,
}

pub fn run(job: &Job) -> Result<()> {
    std::fs::create_dir_all(&job.store)?;
    for name in WORKLOADS.into_iter().filter(|name| job.scenario.includes(name)) {
        let dir = job.store.join(name);
        for (control, label) in
            [(Control::Optimistic, "optimistic"), (Control::Pessimistic, "pessimistic")]
        {
            let is_new = !dir.exists();
            let store = &*open(job.engine, &dir, control)?;
            if is_new {
                if name == "tpcc" { tpcc::load(store) } else { ycsb::load(store) }?;
            }
            store.settle()?;
            let rate = measure(job.scenario.duration, control, |rng| match name {
                "tx-r80" => ycsb::run_one(store, control, 80, rng),
                "tx-r20" => ycsb::run_one(store, control, 20, rng),
                _ => tpcc::run_one(store, control, rng),
            })?;
            if name == "tpcc" {
                tpcc::check(store)?;
            }
            emit(Table::Throughput, &format!("{name}, {label}"), rate)?;
        }
    }
    Ok(())
}

fn open(engine: Kind, dir: &Path, control: Control) -> Result<Box<dyn Store>> {
    match engine {
        Kind::Sealstone => sealstone::open(dir),
        Kind::Rocksdb => rocksdb::open(dir, control),
        _ => bail!("transactions are compared between sealstone and rocksdb only"),
    }
}

/// Measures transactions a second for `time`, after a warm-up of an eighth of that.
fn measure(
    time: Duration,
    control: Control,
    one: impl Fn(&mut Rng) -> Result<()> + Sync,
) -> Result<f64> {
    let start = Instant::now() + time / 8;
    let client = |number: u64| {
        let mut rng = Rng::with_seed(number + THREADS * control as u64);
        let mut count = 0;
        while start.elapsed() < time {
            one(&mut rng)?;
            count += u64::from(!start.elapsed().is_zero());
        }
        Ok(count)
    };
    let count: Result<u64> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|number| scope.spawn(move || client(number))).collect();
        threads.into_iter().map(|it| it.join().map_err(|_| anyhow!("a client panicked"))?).sum()
    });
    Ok(count? as f64 / start.elapsed().as_secs_f64())
}
