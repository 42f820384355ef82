//! Runs workloads on an engine, times them and checks the answers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

use fastrand::Rng;

use crate::random::{Zipfian, scatter, shuffled};
use crate::workloads::{Keys, Operation};
use crate::{Dataset, Engine, Error, Latencies, Result, Workload};

const HOT_RECORDS: u64 = 2000;
/// Timed workloads time one operation in this many, as reading the clock can leave an enclave.
const SAMPLE_PERIOD: u64 = 16;

/// What a load or a workload achieved.
#[derive(Debug)]
pub struct Outcome {
    /// Operations completed, by all threads.
    pub operations: u64,
    /// The time they took together.
    pub elapsed: Duration,
    /// The latency of every write of a load, or of a sample of a timed workload's operations.
    pub latencies: Latencies,
}

impl Outcome {
    /// Operations a second.
    pub fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }
}

/// Drives one engine through a load and any number of workloads.
pub struct Driver<'a> {
    engine: &'a dyn Engine,
    data: &'a Dataset,
    zipfian: Zipfian,
    /// The number of records, loaded and inserted.
    records: AtomicU64,
    /// The seed for the next thread. Each thread of each run gets its own, so that it does not read
    /// the keys that the last run left in the cache.
    next_seed: AtomicU64,
}

impl<'a> Driver<'a> {
    /// Prepares to drive an engine that is empty or holds `data`.
    pub fn new(engine: &'a dyn Engine, data: &'a Dataset) -> Self {
        let zipfian = Zipfian::new(data.records());
        Self { engine, data, zipfian, records: data.records().into(), next_seed: 1.into() }
    }

    /// `fillrandom`: writes each record once, in random order, from one thread.
    ///
    /// # Errors
    ///
    /// Returns the engine's error for the first write that fails.
    pub fn load(&self) -> Result<Outcome> {
        let mut latencies = Latencies::new();
        let start = Instant::now();
        let mut previous = start;
        for record in shuffled(self.data.records()) {
            self.put(record)?;
            let now = Instant::now();
            latencies.record(now - previous);
            previous = now;
        }
        Ok(Outcome { operations: self.data.records(), elapsed: start.elapsed(), latencies })
    }

    /// Runs a workload on the loaded data for `duration`.
    ///
    /// # Errors
    ///
    /// Stops at the first failure, and returns the engine's error, [`Error::WrongAnswer`] if a read
    /// finds something other than what was written, or [`Error::Io`] if a thread cannot be started.
    pub fn run(&self, workload: Workload, duration: Duration) -> Result<Outcome> {
        let stop = &AtomicBool::new(false);
        let (failure, failures) = mpsc::channel();
        let start = Instant::now();
        let work = || self.work(workload, stop).inspect_err(|_| _ = failure.send(()));
        thread::scope(|scope| {
            let workers: std::io::Result<Vec<_>> = (0..workload.threads)
                .map(|_| thread::Builder::new().spawn_scoped(scope, work))
                .collect();
            if workers.is_ok() {
                _ = failures.recv_timeout(duration);
            }
            stop.store(true, Relaxed);

            let mut operations = 0;
            let mut latencies = Latencies::new();
            for worker in workers? {
                let (count, sample) = worker.join().unwrap_or_else(|p| panic::resume_unwind(p))?;
                operations += count;
                latencies.merge(&sample);
            }
            Ok(Outcome { operations, elapsed: start.elapsed(), latencies })
        })
    }

    /// Writes one record.
    ///
    /// # Errors
    ///
    /// Returns the engine's error if the write fails.
    pub fn put(&self, record: u64) -> Result<()> {
        self.engine.put(&self.data.key(record), self.data.value(record))
    }

    /// Reads one record and checks its value.
    ///
    /// # Errors
    ///
    /// Returns [`Error::WrongAnswer`] if the record is missing or has another value, and the
    /// engine's error if the read fails.
    pub fn get(&self, record: u64) -> Result<()> {
        let mut right = false;
        self.engine.get(&self.data.key(record), &mut |v| right = v == self.data.value(record))?;
        check(right, "a get", record)
    }

    /// Reads one of a set of records that is small enough for any cache. Counting `turn` up goes
    /// through the whole set.
    ///
    /// # Errors
    ///
    /// Fails as [`get`](Self::get) does.
    pub fn get_hot(&self, turn: u64) -> Result<()> {
        self.get(self.hot_record(turn))
    }

    /// Looks for the key just after a record's and checks that it is not found.
    ///
    /// # Errors
    ///
    /// Returns [`Error::WrongAnswer`] if the key is found, and the engine's error if the read
    /// fails.
    pub fn get_missing(&self, record: u64) -> Result<()> {
        let mut found = false;
        self.engine.get(&self.data.missing_key(record), &mut |_| found = true)?;
        check(!found, "a get of a missing key", record)
    }

    /// Scans up to `limit` records from `first` and checks their keys, values and number.
    ///
    /// # Errors
    ///
    /// Returns [`Error::WrongAnswer`] if a key, a value or the number of records is wrong, and the
    /// engine's error if the scan fails.
    pub fn scan(&self, first: u64, limit: usize) -> Result<()> {
        let mut next = first;
        let mut right = true;
        self.engine.scan(&self.data.key(first), limit, &mut |key, value| {
            right &= key == self.data.key(next) && value == self.data.value(next);
            next += 1;
        })?;
        let end = first.saturating_add(limit as u64).min(self.records.load(Relaxed));
        check(right && next == end, "a scan", first)
    }

    fn work(&self, workload: Workload, stop: &AtomicBool) -> Result<(u64, Latencies)> {
        let mut rng = Rng::with_seed(scatter(self.next_seed.fetch_add(1, Relaxed)));
        let mut operations = 0;
        let mut latencies = Latencies::new();
        loop {
            let other = rng.u8(..100) < workload.other_percent;
            let operation = if other { workload.other } else { workload.usual };
            let record = self.choose(workload.keys, &mut rng);
            let start = (operations % SAMPLE_PERIOD == 0).then(Instant::now);
            self.perform(operation, record, &mut rng)?;
            if let Some(start) = start {
                latencies.record(start.elapsed());
            }
            operations += 1;
            if stop.load(Relaxed) {
                return Ok((operations, latencies));
            }
        }
    }

    fn choose(&self, keys: Keys, rng: &mut Rng) -> u64 {
        match keys {
            Keys::Uniform => rng.u64(..self.data.records()),
            Keys::Hot => self.hot_record(rng.u64(..)),
            Keys::Zipfian => scatter(self.zipfian.rank(rng) + 1) % self.data.records(),
            Keys::Latest => self.records.load(Relaxed) - 1 - self.zipfian.rank(rng),
        }
    }

    fn hot_record(&self, turn: u64) -> u64 {
        scatter(turn % HOT_RECORDS) % self.data.records()
    }

    fn perform(&self, operation: Operation, record: u64, rng: &mut Rng) -> Result<()> {
        match operation {
            Operation::Get => self.get(record),
            Operation::GetMissing => self.get_missing(record),
            Operation::Seek => self.scan(record, 1 + 50),
            Operation::ShortScan => self.scan(record, rng.usize(1..=100)),
            Operation::Update => self.put(record),
            Operation::SyncedUpdate => {
                self.engine.put_synced(&self.data.key(record), self.data.value(record))
            }
            Operation::Insert => self.put(self.records.fetch_add(1, Relaxed)),
            Operation::ReadModifyWrite => self.get(record).and_then(|()| self.put(record)),
        }
    }
}

fn check(right: bool, operation: &'static str, record: u64) -> Result<()> {
    if right { Ok(()) } else { Err(Error::WrongAnswer { operation, record }) }
}
