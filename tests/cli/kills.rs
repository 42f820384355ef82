//! A server with sixteen concurrent writers is killed again and again. `SEALSTONE_KILLS` says how often.

use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use sealstone_client::Error;

use crate::support::{LOCAL, Process, Sandbox, Workload};

#[test]
fn a_killed_server_loses_no_acknowledged_write() {
    let kills = env::var("SEALSTONE_KILLS").map_or(8, |count| count.parse().unwrap());
    let sandbox = Sandbox::with_store("");
    let mut workload = Workload::new();
    let mut flushed = false;
    let mut compacted = false;

    for kill in 0..kills {
        let host_memory =
            if kill % 3 == 2 { "--host-memory memory --host-memory-size 8M" } else { "" };
        let options = format!("{LOCAL} --memory-budget 8M {host_memory}");
        let server = sandbox.serve(&options);
        workload.check(&server);

        let url = server.url.clone();
        let status = sandbox.remote(&server);
        let failures = workload.write(&url, fastrand::usize(500..2500), || {
            let stats = status.run("stats").ok();
            server.kill();
            flushed |= is_above_zero(&stats, "flush_bytes_written");
            compacted |= is_above_zero(&stats, "compaction_bytes_written");
        });
        assert!(failures.iter().all(|error| matches!(error, Error::Connection(_))), "{failures:?}");

        match kill % 4 {
            1 => kill_during_recovery(&sandbox, &options),
            3 => drop(sandbox.local().run("verify").ok()),
            _ => {}
        }
    }

    let server = sandbox.serve(LOCAL);
    workload.check(&server);
    compacted |= workload.stats(&server).levels.iter().skip(1).any(|level| level.tables > 0);
    server.stop("TERM");
    sandbox.local().run("verify").ok();
    println!("{kills} kills, {} batches", workload.batches());
    assert!(kills < 8 || (flushed && compacted), "the load was too light to test the tables");
}

fn kill_during_recovery(sandbox: &Sandbox, options: &str) {
    let mut command =
        sandbox.command(&format!("serve {options} --listen 127.0.0.1:0 --insecure-no-tls"));
    let _server = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    thread::sleep(Duration::from_micros(fastrand::u64(..50_000)));
}

fn is_above_zero(stats: &str, name: &str) -> bool {
    stats.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim() != "0"
}
