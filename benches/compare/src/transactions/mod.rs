//! Treaty's transaction workloads, under optimistic and under pessimistic control.

mod interface;
mod rocksdb;
mod sealstone;
mod tpcc;
mod ycsb;

use std::path::Path;

use anyhow::{Result, bail};

use self::interface::{Control, Entry, Scan, Store, Tx, Work, measure};
use crate::child::{Job, emit};
use crate::engines::Kind;
use crate::report::Table;

pub const WORKLOADS: [&str; 3] = ["tx-r80", "tx-r20", "tpcc"];
pub const THREADS: u64 = 8;

pub fn run(job: &Job) -> Result<()> {
    std::fs::create_dir_all(&job.store)?;
    for name in WORKLOADS.into_iter().filter(|name| job.scenario.includes(name)) {
        let dir = job.store.join(name);
        for (control, label) in
            [(Control::Optimistic, "optimistic"), (Control::Pessimistic, "pessimistic")]
        {
            let is_new = !dir.exists();
            let store = &*open(job.engine, &dir, control)?;
            if is_new {
                if name == "tpcc" { tpcc::load(store) } else { ycsb::load(store) }?;
            }
            store.settle()?;
            let rate = measure(job.scenario.duration, THREADS, control, |rng| match name {
                "tx-r80" => ycsb::run_one(store, control, 80, rng),
                "tx-r20" => ycsb::run_one(store, control, 20, rng),
                _ => tpcc::run_one(store, control, rng),
            })?;
            if name == "tpcc" {
                tpcc::check(store)?;
            }
            emit(Table::Throughput, &format!("{name}, {label}"), rate)?;
        }
    }
    Ok(())
}

fn open(engine: Kind, dir: &Path, control: Control) -> Result<Box<dyn Store>> {
    match engine {
        Kind::Sealstone => sealstone::open(dir),
        Kind::Rocksdb => rocksdb::open(dir, control),
        _ => bail!("transactions are compared between sealstone and rocksdb only"),
    }
}
