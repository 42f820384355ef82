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
const TIME: Duration = Duration::from_secs(4);
const TURNS: usize = 3;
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
        for threads in THREADS {
            for (control, label) in CONTROLS {
                let rate =
                    measure(TIME, threads, control, |rng| tpcc::run_one(store, control, rng))?;
                rates.push((format!("TPC-C, {label}, {threads} clients"), rate));
            }
        }
        tpcc::check(store).map(|()| rates)
    })
}

/// The deployments take turns, each on new stores, and the table has the medians.
fn compare(
    starts: &[Vec<u8>],
    run: impl Fn(&dyn Store) -> Result<Vec<(String, f64)>>,
) -> Result<()> {
    let mut turns = Vec::new();
    for _ in 0..TURNS {
        let single = run(&Deployment::single()?)?;
        let group = run(&Deployment::cluster(&[])?)?;
        let shards = run(&Deployment::cluster(starts)?)?;
        turns.push([single, group, shards]);
    }
    println!(
        "| Transactions a second | One server | One group | Three shards | Times slower |\n|---|--:|--:|--:|--:|"
    );
    for (row, (name, _)) in turns[0][0].iter().enumerate() {
        let [single, group, shards] = [0, 1, 2].map(|column| {
            let mut rates = Vec::from_iter(turns.iter().map(|turn| turn[column][row].1));
            rates.sort_by(f64::total_cmp);
            rates[TURNS / 2]
        });
        println!("| {name} | {single:.0} | {group:.0} | {shards:.0} | {:.1} |", single / shards);
    }
    Ok(())
}
