//! The results: every run's figures as JSON, and their medians as tables and a chart.

mod chart;
mod markdown;

use std::path::{Path, PathBuf};
use std::{fmt, fs, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::args::Scenario;
use crate::engines::Kind;

#[derive(Serialize, Deserialize)]
pub struct Report {
    machine: String,
    pub sections: Vec<Section>,
    pub failures: Vec<String>,
}

/// The results of one scenario.
#[derive(Serialize, Deserialize)]
pub struct Section {
    scenario: Scenario,
    rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    table: Table,
    name: String,
    runs: Vec<(Kind, f64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    table: Table,
    name: String,
    value: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Table {
    Throughput,
    Scaling,
    WriteLatency,
    Amplification,
    Time,
    Syscalls,
    Memory,
    HostMemory,
}

impl Report {
    pub fn new() -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|l| l.strip_prefix("model name")?.split_once(": "));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let machine = format!("{}, {cores} cores", model.map_or("Unknown CPU", |model| model.1));
        Self { machine, sections: Vec::new(), failures: Vec::new() }
    }

    /// Joins saved reports into one.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let read = |path| -> Result<Self> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
        let mut reports = paths.iter().map(|path| {
            read(path).with_context(|| format!("cannot read results from {}", path.display()))
        });
        let mut joined = reports.next().context("no results to read")??;
        for report in reports {
            let report = report?;
            anyhow::ensure!(
                report.machine == joined.machine,
                "the results are of different machines"
            );
            joined.sections.extend(report.sections);
            joined.failures.extend(report.failures);
        }
        Ok(joined)
    }

    /// Adds a figure to the newest section.
    pub fn record(&mut self, engine: Kind, Measurement { table, name, value }: Measurement) {
        let Some(Section { rows, .. }) = self.sections.last_mut() else { return };
        match rows.iter_mut().find(|row| row.table == table && row.name == name) {
            Some(row) => row.runs.push((engine, value)),
            None => rows.push(Row { table, name, runs: vec![(engine, value)] }),
        }
    }

    pub fn save(&self, stem: &Path) -> Result<()> {
        let json = serde_json::to_string(self)? + "\n";
        for (extension, text) in [(".json", json), (".md", self.markdown()), (".svg", self.chart())]
        {
            let mut path = stem.as_os_str().to_owned();
            path.push(extension);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

impl Section {
    pub fn new(scenario: Scenario) -> Self {
        Self { scenario, rows: Vec::new() }
    }

    fn rows_of(&self, table: Table) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.table == table)
    }
}

impl Row {
    fn median(&self, engine: Kind) -> Option<f64> {
        let mut values: Vec<_> = self.runs.iter().filter(|r| r.0 == engine).map(|r| r.1).collect();
        values.sort_by(f64::total_cmp);
        let upper = values.get(values.len() / 2)?;
        Some(upper.midpoint(*values.get((values.len() - 1) / 2)?))
    }
}

impl Measurement {
    pub fn new(table: Table, name: &str, value: f64) -> Self {
        Self { table, name: name.to_owned(), value }
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<27}{:>10}  {}", self.name, self.table.format(self.value), self.table.title())
    }
}

impl Table {
    fn title(self) -> &'static str {
        match self {
            Self::Throughput => "Operations a second",
            Self::Scaling => "Two threads against one",
            Self::WriteLatency => "Write latency in the load, µs",
            Self::Amplification => "Bytes per byte loaded",
            Self::Time => "Time, ms",
            Self::Syscalls => "System calls per operation",
            Self::Memory => "Peak resident memory, MiB",
            Self::HostMemory => "Peak host memory, MiB",
        }
    }

    fn format(self, value: f64) -> String {
        match self {
            Self::Throughput if value >= 1e5 => format!("{:.0}k", value / 1e3),
            Self::Throughput if value >= 1e3 => format!("{:.1}k", value / 1e3),
            Self::Throughput | Self::Memory | Self::HostMemory => format!("{value:.0}"),
            Self::WriteLatency | Self::Time => format!("{value:.1}"),
            Self::Scaling => format!("{value:.2}"),
            Self::Amplification | Self::Syscalls => format!("{value:.3}"),
        }
    }
}
