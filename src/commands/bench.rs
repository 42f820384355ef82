//! `bench`: measures a throw-away store.

use std::io;
use std::time::Duration;

use workload::{BenchOptions, Error};

use crate::args::{BenchArgs, StoreArgs};
use crate::failure::{Failure, Result};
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
    workload::bench(dir, &options, &mut io::stdout()).map_err(|error| match error {
        Error::Store(error) => error.into(),
        Error::InvalidSetting(message) => Failure::usage(message),
        Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => Failure::output(error),
        error => Failure::other_error(error),
    })
}
