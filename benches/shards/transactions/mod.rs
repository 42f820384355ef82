//! The workloads of `benches/compare`, through the client.

#[allow(dead_code, reason = "the client has no scan for update")]
#[path = "../../compare/src/transactions/interface.rs"]
mod interface;
mod remote;
#[allow(clippy::pedantic, reason = "its own crate has other lints")]
#[path = "../../compare/src/transactions/tpcc/mod.rs"]
mod tpcc;
#[path = "../../compare/src/transactions/ycsb.rs"]
mod ycsb;

use std::time::Duration;

use anyhow::Result;

use self::interface::{Control, Entry, Scan, Store, Tx, Work, measure};
use crate::deployment::Deployment;

/// The first leaves a cluster waiting for its round trips, and the second keeps the cores busy.
const THREADS: [u64; 2] = [16, 64];
const TIME: Duration = Duration::from_secs(10);
const CONTROLS: [(Control, &str); 2] =
    [(Control::Optimistic, "optimistic"), (Control::Pessimistic, "pessimistic")];

/// Each shard has a third of the keys, so nearly every transaction touches all three.
pub fn ycsb() -> Result<()> {
    compare(&[3333u128, 6666].map(|key| key.to_be_bytes().into()), |store| {
        ycsb::load(store)?;
        let mut rates = Vec::new();
        for (threads, reads) in THREADS.into_iter().flat_map(|it| [(it, 80), (it, 20)]) {
            for (control, label) in CONTROLS {
                let rate = measure(TIME, threads, control, |rng| {
                    ycsb::run_one(store, control, reads, rng)
                })?;
                rates.push((format!("YCSB, {reads}% reads, {label}, {threads} clients"), rate));
            }
        }
        Ok(rates)
    })
}

/// The shards are cut between tables, so a new order touches all three.
pub fn tpcc() -> Result<()> {
    compare(&[b"l".into(), b"p".into()], |store| {
        tpcc::load(store)?;
        store.settle()?;
        let mut rates = Vec::new();
        for (control, label) in CONTROLS {
            rates.push((
                format!("TPC-C, {label}, {} clients", THREADS[0]),
                measure(TIME, THREADS[0], control, |rng| tpcc::run_one(store, control, rng))?,
            ));
        }
        tpcc::check(store).map(|()| rates)
    })
}

fn compare(
    starts: &[Vec<u8>],
    run: impl Fn(&dyn Store) -> Result<Vec<(String, f64)>>,
) -> Result<()> {
    let single = run(&Deployment::single()?)?;
    let group = run(&Deployment::cluster(&[])?)?;
    let shards = run(&Deployment::cluster(starts)?)?;
    println!(
        "| Transactions a second | One server | One group | Three shards | Times slower |\n|---|--:|--:|--:|--:|"
    );
    for (((name, single), (_, group)), (_, shards)) in single.iter().zip(group).zip(shards) {
        println!("| {name} | {single:.0} | {group:.0} | {shards:.0} | {:.1} |", single / shards);
    }
    Ok(())
}
