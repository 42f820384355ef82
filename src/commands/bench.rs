//! `bench`: measures a throw-away store.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use workload::{BenchOptions, Error};

use crate::args::{BenchArgs, StoreArgs};
use crate::failure::{Failure, Result};
use crate::output;
use crate::store::local;

pub fn bench(store: &StoreArgs, args: BenchArgs) -> Result<()> {
    let dir = store.dir.as_ref().filter(|dir| !dir.starts_with("s3:"));
    let (Some(dir), None) = (dir, &store.endpoint) else {
        return Err(Failure::usage(
            "bench takes a local --dir, in which it makes a throw-away store",
        ));
    };
    let options = BenchOptions {
        records: args.records,
        value_size: args.value_size,
        duration: Duration::from_secs(args.seconds),
        workloads: args.workloads,
        store: args.creation.apply(local::options(store)?),
    };
    if !output::wants_json() {
        return run(dir, &options, &mut io::stdout());
    }
    let mut table = Vec::new();
    run(dir, &options, &mut table)?;
    rows(&String::from_utf8_lossy(&table)).try_for_each(output::report_only_json)
}

/// Makes an object of each row of the table, which comes after a title and the headings.
fn rows(table: &str) -> impl Iterator<Item = Value> {
    let mut lines = table.lines().skip(1);
    let headings = lines.next().unwrap_or_default();
    let headings = headings.replace(" µs", "_micros").replace("ops/s", "ops_per_second");
    lines.map(move |row| {
        let cells = row.split_whitespace().map(|cell| cell.parse().unwrap_or(Value::from(cell)));
        headings.split_whitespace().zip(cells).collect()
    })
}

fn run(dir: &Path, options: &BenchOptions, out: &mut dyn Write) -> Result<()> {
    workload::bench(dir, options, out).map_err(|error| match error {
        Error::Store(error) => error.into(),
        Error::InvalidSetting(message) => Failure::usage(message),
        Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => Failure::output(error),
        error => Failure::other_error(error),
    })
}
