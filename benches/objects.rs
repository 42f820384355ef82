//! YCSB A, B and C on a local directory, and on an S3 server on loopback with a warm cache.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support/etcd.rs"]
mod etcd;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support/s3.rs"]
mod s3;

use std::sync::Arc;
use std::time::Duration;

use lsm::{Db, KeyFile, Options};
use workload::{Dataset, Driver, Sealstone};

use self::{etcd::free_address, s3::S3};

const RUNS: usize = 3;
const TIME: Duration = Duration::from_secs(3);

fn main() {
    if std::process::Command::new("weed").arg("version").output().is_err() {
        return eprintln!("SKIPPED the object storage benchmark: it needs `weed` on the PATH");
    }
    let s3 = S3::start();
    let key = KeyFile::generate().unwrap();
    let data = Dataset::new(200_000, 1024).unwrap();
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let bucket = Arc::new(s3.storage("store", 1 << 30));
    let stores = [
        Db::create(&dir, &key, Options::default()),
        Db::create_in(bucket.clone(), &key, Options::default()),
    ];
    let engines = stores.map(|db| Sealstone::new(db.unwrap(), dir.path()));
    let drivers = engines.each_ref().map(|engine| Driver::new(engine, &data));
    drivers.iter().for_each(|driver| drop(driver.load().unwrap()));

    println!(
        "| Workload | Local | Bucket | Local p50, µs | Bucket p50, µs | Requests an operation | Bytes sent | Bytes received |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for name in ["ycsb-c", "ycsb-b", "ycsb-a", "synced64"] {
        let workload = *workload::Workload::ALL.iter().find(|it| it.name() == name).unwrap();
        let before = bucket.traffic();
        let mut outcomes = [Vec::new(), Vec::new()];
        for side in (0..2).cycle().take(2 * RUNS) {
            // Background work is counted, and does not run into the other side's turn.
            engines.iter().for_each(|engine| workload::Engine::settle(engine).unwrap());
            outcomes[side].push(drivers[side].run(workload, TIME).unwrap());
        }
        workload::Engine::settle(&engines[1]).unwrap();
        let after = bucket.traffic();
        let operations = outcomes[1].iter().map(|it| it.operations).sum::<u64>();
        let each = |count: u64| count as f64 / operations as f64;
        let [(local, local_p50), (remote, remote_p50)] = outcomes.map(|mut runs| {
            runs.sort_by(|a, b| a.rate().total_cmp(&b.rate()));
            (runs[RUNS / 2].rate(), runs[RUNS / 2].latencies.percentiles()[0].1)
        });
        println!(
            "| {name} | {local:.0} | {remote:.0} | {local_p50:.1} | {remote_p50:.1} | {:.5} | {:.0} | {:.0} |",
            each(after.requests - before.requests),
            each(after.bytes_sent - before.bytes_sent),
            each(after.bytes_received - before.bytes_received)
        );
    }
}
