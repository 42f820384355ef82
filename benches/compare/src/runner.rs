//! Takes the engines in turn through each scenario, each stage in a child process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use workload::Dataset;

use crate::args::{Args, Scenario};
use crate::cgroup::Cgroup;
use crate::child::{Job, Stage};
use crate::engines::Kind;
use crate::report::{Measurement, Report, Section};
use crate::syscalls;

/// Takes each measurement as it arrives.
type Sink<'a> = &'a mut dyn FnMut(Measurement);

pub fn run(args: &Args) -> Result<Report> {
    let scenarios = args.scenarios()?;
    scenarios.iter().try_for_each(|scenario| check(args, scenario))?;
    let mut report = Report::new();
    report.save(&args.out)?;
    for scenario in scenarios {
        report.sections.push(Section::new(scenario.clone()));
        for run in 1..=scenario.runs {
            for &engine in &scenario.engines {
                let title = format!("{engine}, run {run} of {}: {scenario}", scenario.runs);
                eprintln!("{title}");
                let start = Instant::now();
                let result = run_engine(args, &scenario, engine, &mut |measurement| {
                    eprintln!("  {measurement}");
                    report.record(engine, measurement);
                });
                // One engine's failure should not cost the others' results.
                if let Err(error) = result {
                    eprintln!("  FAILED: {error:#}");
                    report.failures.push(format!("{title}: {error:#}"));
                }
                report.save(&args.out)?;
                eprintln!("  took {:.1?}", start.elapsed());
            }
        }
    }
    Ok(report)
}

/// Checks a scenario beforehand, for mistakes that would otherwise show only after a long load.
fn check(args: &Args, scenario: &Scenario) -> Result<()> {
    limit_memory(args, scenario)?;
    Dataset::new(scenario.records, scenario.value_size)?;
    if scenario.includes("syscalls") {
        Command::new("strace").arg("-V").output().context("counting system calls needs strace")?;
    }
    Ok(())
}

fn limit_memory(args: &Args, scenario: &Scenario) -> Result<Option<Cgroup>> {
    let Some(mib) = scenario.memory else { return Ok(None) };
    Cgroup::create(args.cgroup.as_ref().context("--memory needs --cgroup")?, mib).map(Some)
}

fn run_engine(args: &Args, scenario: &Scenario, engine: Kind, sink: Sink) -> Result<()> {
    let dir = scratch(&args.dir)?;
    let host_dir = (engine == Kind::SealstoneHost).then(|| scratch(&args.host_dir)).transpose()?;
    let cgroup = limit_memory(args, scenario)?;
    let job = |stage| Job {
        stage,
        engine,
        scenario: scenario.clone(),
        store: dir.path().join("store"),
        host_memory: host_dir.as_ref().map(|dir| dir.path().join("memory")),
        cgroup: cgroup.as_ref().map(|cgroup| cgroup.path().to_owned()),
    };
    let this = env::current_exe()?;

    // Wait until the disk has finished deleting the files of the engine before.
    sync_disk(dir.path())?;
    if scenario.has_transactions() {
        return run_stage(Command::new(&this), &job(Stage::Transactions), sink);
    }
    run_stage(Command::new(&this), &job(Stage::Workloads), sink)?;
    if scenario.includes("open") {
        sync_disk(dir.path())?;
        run_stage(Command::new(&this), &job(Stage::Open), sink)?;
    }
    if scenario.includes("syscalls") {
        let trace = dir.path().join("trace");
        let mut strace = Command::new("strace");
        strace.args(["-f", "-s", "0", "-o"]).arg(&trace).arg(&this);
        run_stage(strace, &job(Stage::Syscalls), sink)?;
        syscalls::count(&fs::read_to_string(trace)?)?.into_iter().for_each(&mut *sink);
    }
    if scenario.includes("recover") {
        run_stage(Command::new(&this), &job(Stage::Doomed), sink)?;
        run_stage(Command::new(&this), &job(Stage::Recover), sink)?;
    }
    Ok(())
}

fn run_stage(mut command: Command, job: &Job, sink: Sink) -> Result<()> {
    command.arg("--child").arg(serde_json::to_string(job)?).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    for line in BufReader::new(child.stdout.take().context("the child has no output")?).lines() {
        if job.stage == Stage::Doomed {
            child.kill()?;
            child.wait()?;
            return Ok(());
        }
        sink(serde_json::from_str(&line?)?);
    }
    let status = child.wait()?;
    ensure!(status.success(), "stage {:?} ended with {status}", job.stage);
    Ok(())
}

fn scratch(parent: &Path) -> Result<TempDir> {
    fs::create_dir_all(parent)
        .and_then(|()| TempDir::with_prefix_in("sealstone-compare-", parent))
        .with_context(|| format!("cannot create a directory in {}", parent.display()))
}

fn sync_disk(path: &Path) -> Result<()> {
    let status = Command::new("sync").arg("-f").arg(path).status().context("cannot run sync")?;
    ensure!(status.success(), "sync ended with {status}");
    Ok(())
}
