//! A real, small file system that fills up.

mod commands;
mod etcd_api;
mod restarts;
mod serving;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use sealstone_client::{Batch, Client, ConnectOptions, Reason, Scan};

use crate::support::{Process, Sandbox, Server, Store, free_address};

const STORE: &str = "--dir disk/store --key-file key --memory-budget 8M";
const FULL: &str = "out of space";

/// A sandbox with a key, and a tmpfs at `disk`.
struct Site {
    sandbox: Sandbox,
    metrics: String,
    _holder: Process,
}

impl Site {
    fn new() -> Option<Self> {
        let site = Self::without_store()?;
        site.store().run("init").ok();
        Some(site)
    }

    fn without_store() -> Option<Self> {
        let sandbox = Sandbox::new();
        let holder = sandbox.mount_disk("64m")?;
        sandbox.run("keygen key").ok();
        Some(Self { sandbox, metrics: free_address(), _holder: holder })
    }

    fn store(&self) -> Store<'_> {
        self.sandbox.store(STORE)
    }

    fn serve(&self, options: &str) -> Server {
        self.sandbox.serve(&format!("{STORE} --metrics-listen {} {options}", self.metrics))
    }

    /// Has a file that is not the store's take all but `bytes` of what is free.
    fn leave_free(&self, bytes: u64) {
        let path = self.sandbox.path("disk/ballast");
        let mut ballast = File::options().create(true).append(true).open(path).unwrap();
        let full = io::copy(&mut io::repeat(1).take(1 << 30), &mut ballast).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
    }

    fn free_the_disk(&self) {
        fs::remove_file(self.sandbox.path("disk/ballast")).unwrap();
    }

    fn http(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(&self.metrics).unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        io::read_to_string(socket).unwrap()
    }

    fn metric(&self, name: &str) -> u64 {
        let text = self.http("/metrics");
        let prefix = format!("sealstone_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    /// Waits for the store to find room again. It looks by itself, so no write has to prompt it.
    async fn has_room_again(&self) {
        eventually("there is room again", async || self.metric("out_of_space") == 0).await;
    }
}

async fn connect(server: &Server) -> Client {
    let client = Client::connect(&server.url, ConnectOptions::default()).await.unwrap();
    // A server has its store's metrics by the time that it answers.
    client.status().await.unwrap();
    client
}

/// Keys follow no order, so that tables overlap and must be merged.
fn key(number: u64) -> String {
    format!("{:016x}", fastrand::Rng::with_seed(number).u64(..))
}

fn value(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(500)
}

/// Writes records from `count` on until the store refuses them by name, and stays full. Returns how
/// many there are then.
async fn fill(client: &Client, mut count: u64) -> u64 {
    let mut refusals = 0;
    // Merges that are under way may free some room.
    while refusals < 5 {
        let mut batch = Batch::new();
        (count..count + 10).for_each(|number| _ = batch.put(key(number), value(number)));
        match client.write(batch).await {
            Ok(_) => (count, refusals) = (count + 10, 0),
            Err(error) => {
                assert_eq!(error.reason(), Some(Reason::OutOfSpace), "{error}");
                refusals += 1;
            }
        }
    }
    count
}

/// Requires exactly the first `count` records: every acknowledged one, and no refused one.
async fn check(client: &Client, count: u64) {
    let found = client.scan(Scan::all()).await.unwrap().collect().await.unwrap();
    let mut written: Vec<_> = (0..count).map(|n| (key(n).into_bytes(), value(n))).collect();
    written.sort();
    assert!(found == written, "{} records of {count}, or other ones", found.len());
}

/// Waits far longer than anything takes that is not stuck.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[test]
fn these_tests_fail_where_they_must_run_and_cannot_mount() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.arg("a_server_whose_disk_fills").env("PATH", "").env("SEALSTONE_REQUIRE_TOOLS", "1");
    let output = tests.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("may not be skipped"));
    assert!(!output.status.success());
}
