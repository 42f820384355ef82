//! What the workloads need of a store, and how they are timed. The benchmark of shards shares this.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fastrand::Rng;

pub(super) type Entry = (Vec<u8>, Vec<u8>);
pub(super) type Work<'a> = &'a mut dyn FnMut(&dyn Tx) -> Result<()>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Control {
    Optimistic,
    Pessimistic,
    /// For a transaction that only reads.
    Snapshot,
}

pub(super) trait Store: Sync {
    fn load(&self, entries: &[Entry]) -> Result<()>;
    /// Flushes, and waits for background work.
    fn settle(&self) -> Result<()>;
    /// Runs `work` until it commits, or fails for another reason than a conflict.
    fn transact(&self, control: Control, work: Work<'_>) -> Result<()>;
}

pub(super) trait Tx {
    fn get(&self, key: &[u8], for_update: bool) -> Result<Option<Vec<u8>>>;
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    fn delete(&self, key: &[u8]) -> Result<()>;
    fn scan(&self, scan: Scan<'_>) -> Result<Vec<Entry>>;
}

#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub start: &'a [u8],
    pub end: &'a [u8],
    pub reverse: bool,
    pub limit: usize,
    pub for_update: bool,
}

/// Measures transactions a second for `time`, after a warm-up of an eighth of that.
pub(super) fn measure(
    time: Duration,
    threads: u64,
    control: Control,
    one: impl Fn(&mut Rng) -> Result<()> + Sync,
) -> Result<f64> {
    let start = Instant::now() + time / 8;
    let client = |number: u64| {
        // The keys of TPC-C's history are random, so no two measurements may share a seed.
        let mut rng = Rng::with_seed(threads << 32 | (control as u64) << 16 | number);
        let mut count = 0;
        while start.elapsed() < time {
            one(&mut rng)?;
            count += u64::from(!start.elapsed().is_zero());
        }
        Ok(count)
    };
    let count: Result<u64> = thread::scope(|scope| {
        let clients: Vec<_> =
            (0..threads).map(|number| scope.spawn(move || client(number))).collect();
        clients.into_iter().map(|it| it.join().map_err(|_| anyhow!("a client panicked"))?).sum()
    });
    Ok(count? as f64 / start.elapsed().as_secs_f64())
}
