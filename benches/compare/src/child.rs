//! The stages of a run. Each is a process, and prints its measurements as JSON lines.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use workload::{Dataset, Driver, Engine, Workload, shuffled};

use crate::args::Scenario;
use crate::engines::{self, Kind};
use crate::report::{Measurement, Table};
use crate::{cgroup, procfs, syscalls, transactions};

/// How much is written before the kill. It is nearly three MemTables, so that the kill finds a long
/// log and background work under way.
const BYTES_BEFORE_KILL: u64 = 180 << 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub stage: Stage,
    pub engine: Kind,
    pub scenario: Scenario,
    pub store: PathBuf,
    pub host_memory: Option<PathBuf>,
    pub cgroup: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Creates and loads the store, runs the workloads, and closes it.
    Workloads,
    Open,
    Syscalls,
    /// Loads the data again, prints a line when it is well under way, and goes on until killed.
    Doomed,
    Recover,
    /// Runs the transaction workloads, on stores of their own. No other stage runs with it.
    Transactions,
}

pub fn run(job: &Job) -> Result<()> {
    job.cgroup.as_deref().map_or(Ok(()), cgroup::join)?;
    if job.stage == Stage::Transactions {
        return transactions::run(job);
    }
    let data = Dataset::new(job.scenario.records, job.scenario.value_size)?;
    let start = Instant::now();
    let engine = match job.stage {
        Stage::Recover => with_peak(job, "recovery", || recover(job))?,
        _ => engines::open(job)?,
    };
    let opened = start.elapsed();
    let driver = Driver::new(&*engine, &data);
    match job.stage {
        Stage::Workloads => {
            load(job, &*engine, &driver, &data)?;
            run_workloads(job, &*engine, &driver)?;
            if ["open", "syscalls", "recover"].iter().any(|step| job.scenario.includes(step)) {
                engine.flush()?;
                engine.settle()?;
            }
        }
        Stage::Open => {
            // An engine that opens lazily pays for it here.
            let start = Instant::now();
            driver.get(data.records() / 2)?;
            let answered = opened + start.elapsed();
            emit(Table::Time, "open", opened.as_secs_f64() * 1e3)?;
            emit(Table::Time, "open and first get", answered.as_secs_f64() * 1e3)?;
        }
        Stage::Syscalls => {
            engine.settle()?;
            syscalls::make_gets(&driver, &data)?;
        }
        Stage::Transactions => {}
        Stage::Doomed => write_until_killed(&driver, &data)?,
        Stage::Recover => shuffled(data.records()).take(1000).try_for_each(|r| driver.get(r))?,
    }
    Ok(engine.close()?)
}

fn load(job: &Job, engine: &dyn Engine, driver: &Driver, data: &Dataset) -> Result<()> {
    let written_before = procfs::bytes_written()?;
    let outcome = with_peak(job, "load", || Ok(driver.load()?))?;
    emit(Table::Throughput, "fillrandom", outcome.rate())?;
    for (name, micros) in outcome.latencies.percentiles() {
        emit(Table::WriteLatency, name, micros)?;
    }
    let start = Instant::now();
    timed(job, "compaction after the load", || engine.flush().and_then(|()| engine.settle()))?;
    let settled = outcome.elapsed + start.elapsed();
    emit(Table::Throughput, "settled", outcome.operations as f64 / settled.as_secs_f64())?;
    let written = procfs::bytes_written()? - written_before;
    emit(Table::Amplification, "written", written / data.bytes() as f64)?;
    emit(Table::Amplification, "in files", engine.file_bytes()? as f64 / data.bytes() as f64)
}

fn run_workloads(job: &Job, engine: &dyn Engine, driver: &Driver) -> Result<()> {
    let steps = job.scenario.workloads.iter().map(String::as_str);
    let mut warm = false;
    let mut one_thread_rate = None;
    for name in steps.filter(|&s| !matches!(s, "fillrandom" | "open" | "syscalls" | "recover")) {
        engine.settle()?;
        // The page cache is warmed only once, as whatever is written later passes through it.
        if !std::mem::replace(&mut warm, true) && job.cgroup.is_none() {
            warm_page_cache(&job.store)?;
        }
        match name {
            "scan" => timed(job, "full scan", || driver.scan(0, usize::MAX))?,
            "verify" => timed(job, "verify", || engine.verify())?,
            "compact" => timed(job, "full compaction", || engine.compact())?,
            _ => match (name, throughput(job, driver, name.parse()?)?, one_thread_rate) {
                ("r100", rate, _) => one_thread_rate = Some(rate),
                ("r100x2", rate, Some(one)) => emit(Table::Scaling, "r100", rate / one)?,
                _ => {}
            },
        }
    }
    Ok(())
}

fn throughput(job: &Job, driver: &Driver, workload: Workload) -> Result<f64> {
    let outcome = with_peak(job, workload.name(), || {
        if workload.is_read_only() {
            // Fills the engine's own cache.
            driver.run(workload, job.scenario.duration / 8)?;
        }
        Ok(driver.run(workload, job.scenario.duration)?)
    })?;
    emit(Table::Throughput, workload.name(), outcome.rate())?;
    Ok(outcome.rate())
}

fn write_until_killed(driver: &Driver, data: &Dataset) -> Result<()> {
    let ready_after = (BYTES_BEFORE_KILL / (data.bytes() / data.records())).min(data.records());
    shuffled(data.records()).take(ready_after as usize).try_for_each(|r| driver.put(r))?;
    println!("ready");
    // The writing ends after a while, in case the parent is gone and never kills this process.
    driver.run("overwrite".parse()?, std::time::Duration::from_secs(10))?;
    anyhow::bail!("the parent did not kill this process")
}

fn recover(job: &Job) -> Result<Box<dyn Engine>> {
    let start = Instant::now();
    let engine = engines::open(job)?;
    emit(Table::Time, "recovery", start.elapsed().as_secs_f64() * 1e3)?;
    // An engine may leave part of its recovery to the background.
    engine.flush()?;
    Ok(engine)
}

fn warm_page_cache(path: &Path) -> io::Result<()> {
    let result = if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| warm_page_cache(&entry?.path()))
    } else {
        let read =
            |file| io::copy(&mut io::BufReader::with_capacity(1 << 16, file), &mut io::sink());
        File::open(path).and_then(read).map(drop)
    };
    // An open store deletes obsolete files in the background.
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn timed(job: &Job, name: &str, phase: impl FnOnce() -> workload::Result<()>) -> Result<()> {
    let start = Instant::now();
    with_peak(job, name, || Ok(phase()?))?;
    emit(Table::Time, name, start.elapsed().as_secs_f64() * 1e3)
}

fn with_peak<T>(job: &Job, name: &str, phase: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, peak) = match job.host_memory {
        Some(_) => procfs::peak_beside_host(phase)?,
        None => procfs::exact_peak(phase)?,
    };
    emit(Table::Memory, name, peak.own)?;
    if let Some(host) = peak.host {
        emit(Table::HostMemory, name, host)?;
    }
    Ok(result)
}

pub fn emit(table: Table, name: &str, value: f64) -> Result<()> {
    println!("{}", serde_json::to_string(&Measurement::new(table, name, value))?);
    Ok(())
}
