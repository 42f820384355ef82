//! System calls per get: all calls of all threads that `strace` sees between two markers.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use workload::{Dataset, Driver, shuffled};

use crate::report::{Measurement, Table};

/// The start of a path that does not exist. Asking for it leaves a line in the trace.
const MARKER: &str = "/sealstone-marker/";
const COUNTED_GETS: usize = 10_000;
const MAX_WARMING_GETS: usize = 60_000;
const WARMING_ROUNDS: usize = 8;
/// Records this far apart share no block, so the first get of each finds nothing cached.
const SPACING_BYTES: u64 = 32 << 10;

/// The traced child's side: makes the gets.
pub fn make_gets(driver: &Driver, data: &Dataset) -> Result<()> {
    let spaced = (data.bytes() / SPACING_BYTES).clamp(1, data.records());
    let stride = data.records() / spaced;
    let mut records = shuffled(spaced).map(|slot| slot * stride);
    let counted: Vec<_> =
        records.by_ref().take(COUNTED_GETS.min(spaced.div_ceil(3) as usize)).collect();
    // Other records bring in the indexes and filters, and open the files.
    records.take(MAX_WARMING_GETS).try_for_each(|record| driver.get(record))?;
    marked("uncached get", counted.len(), || counted.iter().try_for_each(|&r| driver.get(r)))?;

    let get_hot = || (0..COUNTED_GETS as u64).try_for_each(|turn| driver.get_hot(turn));
    (0..WARMING_ROUNDS).try_for_each(|_| get_hot())?;
    marked("cache hit", COUNTED_GETS, get_hot)
}

fn marked(name: &str, count: usize, gets: impl FnOnce() -> workload::Result<()>) -> Result<()> {
    let begin = format!("{MARKER}begin");
    let end = format!("{MARKER}{name}/{count}");
    _ = fs::exists(&begin);
    gets()?;
    _ = fs::exists(&end);
    Ok(())
}

/// The parent's side: reads the output of `strace -f`.
pub fn count(trace: &str) -> Result<Vec<Measurement>> {
    let mut measurements = Vec::new();
    let mut calls = BTreeMap::<&str, u32>::new();
    for line in trace.lines() {
        let Some((_, marker)) = line.split_once(MARKER) else {
            if let Some(name) = call_name(line) {
                *calls.entry(name).or_default() += 1;
            }
            continue;
        };
        if let Some((name, gets)) = marker.split('"').next().and_then(|m| m.split_once('/')) {
            let gets: f64 = gets.parse().context("the trace has a damaged marker")?;
            eprintln!("  {gets} x {name}: {calls:?}");
            let per_get = f64::from(calls.values().sum::<u32>()) / gets;
            measurements.push(Measurement::new(Table::Syscalls, name, per_get));
        }
        calls.clear();
    }
    Ok(measurements)
}

/// The call that a line such as `1234 pread64(5, ...` begins. Resumed calls and signals begin none.
fn call_name(line: &str) -> Option<&str> {
    let (name, _) = line.split_whitespace().nth(1)?.split_once('(')?;
    Some(name)
}
