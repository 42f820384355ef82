//! Flags, and the presets that stand for sets of them.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, iter};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{ArgAction, Parser, value_parser};
use serde::{Deserialize, Serialize};
use workload::Workload;

use crate::engines::Kind;
use crate::transactions;

const PAPERS: &str = "r100,r100x2,readmissing,seek50,r90w10,r80w20,synced64";

/// Each preset is one or more scenarios, written as flags.
const PRESETS: &[(&str, &[&str])] = &[
    ("speed", &[""]),
    ("speed-5m", &["--records 5000000"]),
    ("speed-100b", &["--value-size 100"]),
    (
        "apart",
        &[
            "--engines sealstone-apart,blobdb,fjall-apart --workloads r100,seek50,r80w20",
            "--engines sealstone-apart,blobdb,fjall-apart --workloads r100,seek50,r80w20 \
             --records 100000 --value-size 16384",
        ],
    ),
    (
        "cold",
        &["--engines sealstone,rocksdb,fjall,sealstone-apart,blobdb,fjall-apart \
           --records 3000000 --memory 1024 --workloads r100,seek50,r80w20"],
    ),
    ("tweezer", &["--engines sealstone,sealstone-tweezer,rocksdb --workloads r100,r90w10,r80w20"]),
    (
        "memory",
        &["--engines sealstone,sealstone-host \
           --workloads r100,seek50,scan,r80w20,overwrite,verify,compact,recover"],
    ),
    (
        "memory-1g",
        &["--engines sealstone --budget 64 \
           --workloads r100,seek50,scan,r80w20,overwrite,verify,compact,recover"],
    ),
    (
        "memory-10g",
        &["--engines sealstone --budget 64 --records 10000000 \
           --workloads r100,seek50,scan,r80w20,verify,open,recover"],
    ),
    (
        "size",
        &[
            "--engines sealstone,rocksdb --workloads fillrandom --value-size 100",
            "--engines sealstone,rocksdb --workloads fillrandom --value-size 100 --compression lz4",
            "--engines sealstone,rocksdb --workloads fillrandom",
            "--engines sealstone,rocksdb --workloads fillrandom --compression lz4",
        ],
    ),
    ("writes", &["--engines sealstone,rocksdb --workloads fillrandom"]),
    ("open-10g", &["--engines sealstone,rocksdb --records 10000000 --workloads open"]),
    ("syscalls", &["--engines sealstone,sealstone-host,rocksdb --workloads syscalls"]),
    ("ycsb", &["--workloads ycsb-c,ycsb-a,ycsb-b,ycsb-f,ycsb-d,ycsb-e"]),
    ("transactions", &["--engines sealstone,rocksdb --workloads tx-r80,tx-r20,tpcc --seconds 8"]),
    (
        "full",
        &["--workloads r100,r100x2,readmissing,seek50,ycsb-c,r90w10,r80w20,\
           ycsb-a,ycsb-b,ycsb-f,ycsb-d,ycsb-e,synced64,open"],
    ),
];

/// What `--workloads` accepts besides the timed workloads.
const STEPS: [&str; 7] = ["fillrandom", "scan", "verify", "compact", "open", "syscalls", "recover"];

/// Runs Sealstone beside RocksDB and fjall, and reports medians of alternating runs.
#[derive(Parser)]
#[command(bin_name = "benches/compare/run", args_override_self = true, after_help = preset_help())]
pub struct Args {
    /// Presets to run, in order. Flags override what they set
    #[arg(value_parser = PossibleValuesParser::new(PRESETS.iter().map(|preset| preset.0)))]
    #[arg(hide_possible_values = true)]
    presets: Vec<String>,
    #[command(flatten)]
    scenario: Scenario,
    /// Where the stores are made; it should be on a real disk
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/data"))]
    pub dir: PathBuf,
    /// Where host memory is made; it must be a tmpfs to be counted apart
    #[arg(long, default_value = "/dev/shm")]
    pub host_dir: PathBuf,
    /// The control group below which --memory makes its own; it must be writable
    #[arg(long, value_name = "DIR")]
    pub cgroup: Option<PathBuf>,
    /// Results go to this path plus .json, .md and .svg
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/results"))]
    pub out: PathBuf,
    /// Measure nothing; make the tables and the chart from saved results
    #[arg(long, value_name = "JSON", num_args = 1.., conflicts_with = "presets")]
    pub redraw: Vec<PathBuf>,
    #[arg(long, hide = true)]
    pub child: Option<String>,
}

/// One data set, and what is measured on it.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Scenario {
    /// The engines to compare
    #[arg(long, action = ArgAction::Set, value_delimiter = ',')]
    #[arg(default_value = "sealstone,rocksdb,fjall")]
    pub engines: Vec<Kind>,
    /// What follows the load (fillrandom), in order; open, syscalls and recover always come last
    #[arg(long, action = ArgAction::Set, value_delimiter = ',', default_value = PAPERS)]
    #[arg(value_parser = PossibleValuesParser::new(workload_names()))]
    pub workloads: Vec<String>,
    /// Records to load
    #[arg(long, default_value_t = 1_000_000)]
    pub records: u64,
    /// Bytes in a value
    #[arg(long, default_value_t = 1024)]
    pub value_size: usize,
    /// Compression, for every engine
    #[arg(long, default_value = "none", value_parser = ["none", "lz4"])]
    compression: String,
    /// Sealstone's memory budget [default: the engine's]
    #[arg(long, value_name = "MIB")]
    pub budget: Option<u32>,
    /// Limit each engine's memory, its page cache included; needs --cgroup
    #[arg(long, value_name = "MIB")]
    pub memory: Option<u32>,
    /// Host memory of sealstone-host
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    pub host_memory: u32,
    /// Seconds for each timed workload
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub duration: Duration,
    /// Runs of each engine
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
}

impl Args {
    /// The scenarios of the chosen presets, or the one that the flags describe.
    pub fn scenarios(&self) -> Result<Vec<Scenario>> {
        if self.presets.is_empty() {
            return Ok(vec![self.scenario.clone()]);
        }
        let chosen = self.presets.iter().flat_map(|name| PRESETS.iter().find(|p| p.0 == name));
        let overridden = |flags: &&str| {
            let preset = iter::once("run").chain(flags.split_whitespace()).map(Into::into);
            Ok(Self::try_parse_from(preset.chain(env::args_os().skip(1)))?.scenario)
        };
        chosen.flat_map(|preset| preset.1).map(overridden).collect()
    }
}

impl Scenario {
    pub fn includes(&self, workload: &str) -> bool {
        self.workloads.iter().any(|name| name == workload)
    }

    /// Whether the scenario runs transactions. If so, it has data of its own and runs no other
    /// workloads.
    pub fn has_transactions(&self) -> bool {
        transactions::WORKLOADS.iter().any(|name| self.includes(name))
    }

    pub fn lz4(&self) -> bool {
        self.compression == "lz4"
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_transactions() {
            return write!(f, "Transactions from {} threads", transactions::THREADS);
        }
        let compression = if self.lz4() { "LZ4" } else { "no compression" };
        write!(f, "{} records of {} bytes, {compression}", self.records, self.value_size)?;
        self.budget.map_or(Ok(()), |budget| write!(f, ", {budget} MiB budget"))?;
        self.memory.map_or(Ok(()), |memory| write!(f, ", {memory} MiB with the page cache"))
    }
}

fn workload_names() -> impl Iterator<Item = &'static str> {
    Workload::ALL.iter().map(Workload::name).chain(STEPS).chain(transactions::WORKLOADS)
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("it must be a positive number")
}

fn preset_help() -> String {
    let mut help = String::from("Presets:");
    for (name, scenarios) in PRESETS {
        for flags in *scenarios {
            help +=
                &format!("\n  {name:<14}{}", if flags.is_empty() { "the defaults" } else { flags });
        }
    }
    help
}
