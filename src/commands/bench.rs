//! `bench`: measures a throw-away store.

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use workload::{Bench, BenchOptions, Error, Outcome};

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
    if output::wants_json() {
        Bench::new(dir, &options)?.run(|name, outcome| output::report_only_json(row(name, outcome)))
    } else {
        Ok(workload::bench(dir, &options, &mut io::stdout())?)
    }
}

fn row(name: &str, outcome: &Outcome) -> Value {
    let rate = outcome.rate().round() as u64;
    let head = [("workload".to_owned(), json!(name)), ("ops_per_second".to_owned(), json!(rate))];
    let latencies = outcome.latencies.percentiles().into_iter();
    let latencies = latencies.map(|(name, micros)| (format!("{name}_micros"), json!(micros)));
    head.into_iter().chain(latencies).collect()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => error.into(),
            Error::InvalidSetting(message) => Self::usage(message),
            Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => Self::output(error),
            error => Self::other_error(error),
        }
    }
}
