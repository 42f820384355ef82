//! What auditing writes costs: puts through a server to audited keys, against puts to others.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support/server.rs"]
mod server;

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sealstone_client::{Batch, Client, ConnectOptions};
use tokio::task::JoinSet;

use self::server::Server;

const RUNS: usize = 5;
const TIME: Duration = Duration::from_secs(2);
/// Members, writers, puts in a call, and bytes in a value.
const CASES: [(usize, usize, usize, usize); 6] = [
    (1, 1, 1, 1024),
    (1, 64, 1, 1024),
    (1, 8, 100, 1024),
    (1, 8, 100, 100),
    (3, 64, 1, 1024),
    (3, 8, 100, 1024),
];

#[tokio::main]
async fn main() {
    println!(
        "| Servers | Writers | Puts in a call | Value, bytes | Puts a second | Audited | Ratio | Lowest | Highest |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for case @ (members, writers, puts, value_len) in CASES {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push((measure(case, false).await, measure(case, true).await));
        }
        let ratio = |(plain, audited): (f64, f64)| audited / plain;
        runs.sort_by(|a, b| ratio(*a).total_cmp(&ratio(*b)));
        let [lowest, median, highest] = [0, RUNS / 2, RUNS - 1].map(|run| ratio(runs[run]));
        let (plain, audited) = runs[RUNS / 2];
        println!(
            "| {members} | {writers} | {puts} | {value_len} | {plain:.0} | {audited:.0} | {median:.2} | {lowest:.2} | {highest:.2} |"
        );
    }
}

/// The synced puts a second of a client under mutual TLS, into a new store.
async fn measure(
    (members, writers, puts, value_len): (usize, usize, usize, usize),
    is_audited: bool,
) -> f64 {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let sealstone = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealstone"));
        command.current_dir(&dir).args(arguments.split(' ')).stderr(Stdio::null());
        command
    };
    let run = |arguments: &str| assert!(sealstone(arguments).output().unwrap().status.success());
    ["keygen key", "ca init ca --no-enclave", "ca server ca 127.0.0.1", "ca client ca app"]
        .into_iter()
        .for_each(run);
    let start = |index| {
        let peers = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let role = if members > 1 { format!("--peer-listen {peers}") } else { "--create".into() };
        let listen = "--listen 127.0.0.1:0 --identity ca/127.0.0.1";
        Server::start(sealstone(&format!("serve --dir {index} --key-file key {listen} {role}")))
    };
    let servers = Vec::from_iter((0..members).map(start));
    let urls = Vec::from_iter(servers.iter().map(|server| server.url.clone())).join(",");
    let as_owner = |words: &str| run(&format!("{words} --endpoint {urls} --identity ca/owner"));
    if members > 1 {
        as_owner("cluster init");
    }
    as_owner("access grant ca/app write");
    if is_audited {
        as_owner("audit enable");
    }
    let [ca, certificate, key] = ["ca.pem", "client.pem", "client.key"]
        .map(|name| std::fs::read(dir.path().join("ca/app").join(name)).unwrap());
    let options = ConnectOptions::default().ca(ca).identity(certificate, key);
    let client = Client::connect(&urls, options).await.unwrap();

    let (started, mut tasks) = (Instant::now(), JoinSet::new());
    for _ in 0..writers {
        let (client, value) = (client.clone(), vec![7; value_len]);
        tasks.spawn(async move {
            let mut count = 0;
            while started.elapsed() < TIME {
                let mut batch = Batch::new();
                (0..puts)
                    .for_each(|_| _ = batch.put(format!("{:016x}", fastrand::u64(..)), &value));
                client.write(batch).await.unwrap();
                count += puts;
            }
            count
        });
    }
    tasks.join_all().await.into_iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64()
}
