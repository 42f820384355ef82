//! What a witness costs: 64 writers at each level, with and without one etcd server on loopback.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support/etcd.rs"]
mod etcd;

use std::time::Duration;

use lsm::Durability::{self, Buffered, Stable, Synced};
use lsm::witness::Witnesses;
use lsm::{Db, KeyFile, Options};
use workload::{Dataset, Driver, Outcome, Sealstone};

use self::etcd::Etcd;

const RUNS: usize = 5;
const TIME: Duration = Duration::from_secs(3);
const CASES: [(Durability, bool); 4] =
    [(Buffered, false), (Buffered, true), (Synced, true), (Stable, true)];

fn main() {
    if !Etcd::is_installed() {
        return eprintln!("SKIPPED the witness benchmark: it needs `etcd` on the PATH");
    }
    let etcd = Etcd::start("http", &[]);
    let data = Dataset::new(1_000_000, 1024).unwrap();
    let mut outcomes = CASES.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (&(level, witnessed), outcomes) in CASES.iter().zip(&mut outcomes) {
            outcomes.push(measure(&data, level, witnessed.then_some(&etcd)));
        }
    }

    println!(
        "| Level | Witness | Writes a second | Lowest | Highest | p50, µs | p99, µs | p99.9, µs |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for ((level, witnessed), runs) in CASES.iter().zip(&mut outcomes) {
        runs.sort_by(|a, b| a.rate().total_cmp(&b.rate()));
        let [lowest, median, highest] = [0, RUNS / 2, RUNS - 1].map(|run| runs[run].rate());
        let [p50, p99, p999, ..] = runs[RUNS / 2].latencies.percentiles().map(|(_, micros)| micros);
        println!(
            "| {level:?} | {witnessed} | {median:.0} | {lowest:.0} | {highest:.0} | {p50:.0} | {p99:.0} | {p999:.0} |"
        );
    }
    let ratio = |a: usize, b: usize| outcomes[a][RUNS / 2].rate() / outcomes[b][RUNS / 2].rate();
    println!("Buffered, with a witness against without: {:.2}", ratio(1, 0));
    println!("Stable against Synced: {:.2}", ratio(3, 2));
}

fn measure(data: &Dataset, level: Durability, etcd: Option<&Etcd>) -> Outcome {
    let mut key = KeyFile::generate().unwrap();
    if let Some(etcd) = etcd {
        key = key.with_witnesses(Witnesses::new(vec![etcd.url.parse().unwrap()], 0).unwrap());
    }
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let db = Db::create(&dir, &key, Options::default().connector(witness::connect)).unwrap();
    let store = Sealstone::new(db, dir.path()).syncing_as(level);
    Driver::new(&store, data).run("synced64".parse().unwrap(), TIME).unwrap()
}
