//! Three members that each hold sixteen shards: their CPU while idle, and their memory under load.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use sealstone_client::{Batch, Client};

use crate::deployment::Deployment;
use crate::server::Server;

const IDLE: Duration = Duration::from_secs(30);
const LOAD: Duration = Duration::from_secs(40);

pub fn run() -> Result<()> {
    let Deployment { clients, servers, runtime, .. } =
        &Deployment::cluster(&Vec::from_iter((1..16).map(|it| vec![it << 4])))?;
    thread::sleep(Duration::from_secs(10));
    let cpu = || servers.iter().map(cpu_seconds).collect::<Result<Vec<_>>>();
    let before = cpu()?;
    thread::sleep(IDLE);
    let busiest =
        cpu()?.iter().zip(before).map(|(after, before)| after - before).fold(0.0, f64::max);
    println!(
        "Idle, the busiest member takes {:.1}% of a core.",
        100.0 * busiest / IDLE.as_secs_f64()
    );

    let writers = Vec::from_iter(
        (0..12).map(|number| runtime.spawn(load(clients[number % 3].clone(), number as u64))),
    );
    let (mut engine, mut budget) = (0, 0);
    while !writers.iter().all(|writer| writer.is_finished()) {
        for client in clients {
            let stats = runtime.block_on(client.status())?.stats.unwrap_or_default();
            (engine, budget) = (stats.memory_used.max(engine), stats.memory_budget);
        }
        thread::sleep(Duration::from_millis(200));
    }
    let records: u64 =
        writers.into_iter().map(|writer| runtime.block_on(writer)?).sum::<Result<_>>()?;
    let peak =
        servers.iter().map(peak_kib).collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0);
    println!(
        "With {records} records of 1 KiB written and as many read, an engine holds at most {} MiB of its {}, and a process {} MiB.",
        engine >> 20,
        budget >> 20,
        peak >> 10
    );
    Ok(())
}

/// Writes batches of a hundred records, each in one shard, and reads earlier ones back.
async fn load(client: Client, seed: u64) -> Result<u64> {
    let (mut rng, start, mut batches) = (fastrand::Rng::with_seed(seed), Instant::now(), 0u64);
    let keys = |batch: u64| {
        let mut rng = fastrand::Rng::with_seed(seed << 32 | batch);
        let shard = rng.u8(..);
        [(); 100].map(|()| [&[shard][..], &rng.u64(..).to_be_bytes()].concat())
    };
    while start.elapsed() < LOAD {
        let (mut batch, mut value) = (Batch::new(), [0; 1024]);
        for key in keys(batches) {
            rng.fill(&mut value);
            batch.put(key, value);
        }
        client.write(batch).await?;
        batches += 1;
        let found = client.multi_get(keys(rng.u64(..batches))).await?;
        anyhow::ensure!(found.iter().all(Option::is_some), "a record is missing");
    }
    Ok(100 * batches)
}

/// The time that the threads of a process have run, as the scheduler counts it.
fn cpu_seconds(server: &Server) -> Result<f64> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", server.id()))? {
        let text = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += text.split(' ').next().context("no time")?.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos).as_secs_f64())
}

fn peak_kib(server: &Server) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}
