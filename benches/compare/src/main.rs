//! Runs Sealstone beside RocksDB and fjall. Start it with `benches/compare/run`.
//!
//! `args` turns flags and presets into scenarios. `runner` takes each engine through a scenario in
//! child processes, whose side is `child`. `report` makes tables and a chart of the results.

mod args;
mod cgroup;
mod child;
mod engines;
mod procfs;
mod report;
mod runner;
mod syscalls;
mod transactions;

use anyhow::{Result, ensure};
use clap::Parser;

use args::Args;
use report::Report;

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(job) = &args.child {
        return child::run(&serde_json::from_str(job)?);
    }
    let report = match args.redraw.as_slice() {
        [] => runner::run(&args)?,
        saved => Report::load(saved)?,
    };
    report.save(&args.out)?;
    print!("{}", report.markdown());
    eprintln!("\nSaved as {}.{{json,md,svg}}", args.out.display());
    ensure!(report.failures.is_empty(), "some runs failed");
    Ok(())
}
