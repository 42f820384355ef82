//! The measurement behind `sealstone bench`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lsm::{Db, KeyFile};

use crate::{Dataset, Driver, Engine, Error, KEY_LEN, Outcome, Result, Sealstone, Workload};

/// The workloads that run unless others are chosen. None needs more than two threads, as an enclave
/// has a fixed number of threads.
const DEFAULT_WORKLOADS: [&str; 8] =
    ["r100", "r100x2", "readhot", "readmissing", "seek50", "r90w10", "r80w20", "synced"];

/// What [`bench()`] measures.
#[derive(Clone)]
pub struct BenchOptions {
    /// How many records to load.
    pub records: u64,
    /// The length of each value.
    pub value_size: usize,
    /// How long each workload runs.
    pub duration: Duration,
    /// What to run after the load, in order. Empty selects the papers' workloads and a few more.
    pub workloads: Vec<Workload>,
    /// The options of the store.
    pub store: lsm::Options,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self {
            records: 1_000_000,
            value_size: 1024,
            duration: Duration::from_secs(2),
            workloads: Vec::new(),
            store: lsm::Options::default(),
        }
    }
}

/// Measures a throw-away store, and writes a table to `out` a row at a time.
///
/// The store has a random key and a new directory inside `dir`, which is removed afterwards.
/// Nothing here needs `/proc` or a child process, so it runs in an enclave.
///
/// # Errors
///
/// Returns [`Error::InvalidSetting`] if the number of records or the
/// value size is out of range, and [`Error::Io`] if the directory cannot be
/// created or `out` fails. Otherwise it fails as [`Driver::run`] does.
pub fn bench(dir: &Path, options: &BenchOptions, out: &mut dyn Write) -> Result<()> {
    let bench = Bench::new(dir, options)?;
    let BenchOptions { records, value_size, .. } = options;
    writeln!(out, "{records} records, {KEY_LEN}-byte keys, {value_size}-byte values")?;
    write!(out, "{:<12}{:>10}", "workload", "ops/s")?;
    for (name, _) in crate::Latencies::new().percentiles() {
        write!(out, "{:>11}", format!("{name} µs"))?;
    }
    writeln!(out)?;
    bench.run(|name, outcome| Ok(write_row(out, name, outcome)?))
}

/// The throw-away store of [`bench()`], for a caller that wants the figures and not a table.
pub struct Bench {
    data: Dataset,
    workloads: Vec<Workload>,
    duration: Duration,
    engine: Box<Sealstone>,
    /// This comes last, so that the store is closed before its directory is removed.
    _scratch: Scratch,
}

impl Bench {
    /// Checks the options, and creates the store inside `dir`.
    ///
    /// # Errors
    ///
    /// Those that [`bench()`] has before it writes anything.
    pub fn new(dir: &Path, options: &BenchOptions) -> Result<Self> {
        let data = Dataset::new(options.records, options.value_size)?;
        let workloads = match options.workloads.as_slice() {
            [] => DEFAULT_WORKLOADS.into_iter().map(str::parse).collect::<Result<_>>()?,
            chosen => chosen.to_vec(),
        };
        let scratch = Scratch::create_in(dir)?;
        let db = Db::create(&scratch.0, &KeyFile::generate()?, options.store.clone())?;
        let engine = Box::new(Sealstone::new(db, &scratch.0));
        Ok(Self { data, workloads, duration: options.duration, engine, _scratch: scratch })
    }

    /// Loads the store and runs the workloads. It gives `report` each one's name and outcome.
    ///
    /// # Errors
    ///
    /// Those of `report` and of [`Driver::run`].
    pub fn run<E: From<Error>>(
        self,
        mut report: impl FnMut(&str, &Outcome) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let driver = Driver::new(&*self.engine, &self.data);
        report("fillrandom", &driver.load()?)?;
        self.engine.flush()?;
        for &workload in &self.workloads {
            self.engine.settle()?;
            report(workload.name(), &driver.run(workload, self.duration)?)?;
        }
        Ok(self.engine.close()?)
    }
}

fn write_row(out: &mut dyn Write, name: &str, outcome: &Outcome) -> io::Result<()> {
    write!(out, "{name:<12}{:>10.0}", outcome.rate())?;
    for (_, micros) in outcome.latencies.percentiles() {
        write!(out, "{micros:>11.1}")?;
    }
    writeln!(out)?;
    out.flush()
}

/// A new directory that is removed on drop.
struct Scratch(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("cannot create {}: {source}", dir.display())]
struct CannotCreate {
    dir: PathBuf,
    source: io::Error,
}

impl Scratch {
    fn create_in(parent: &Path) -> io::Result<Self> {
        let dir = parent.join(format!("sealstone-bench-{:08x}", fastrand::u32(..)));
        fs::create_dir_all(parent).and_then(|()| fs::create_dir(&dir)).map_err(|source| {
            io::Error::new(source.kind(), CannotCreate { dir: dir.clone(), source })
        })?;
        Ok(Self(dir))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
