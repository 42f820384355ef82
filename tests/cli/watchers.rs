//! The watchers' lines carry the time, and their metrics follow what they see.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::cluster::Cluster;
use crate::support::{Process, Sandbox, Server, eventually, free_address};

const UNSEAL: &str = "unseal --ca ca --key-file key --insecure-skip-attestation --create";

/// A watcher, which writes its lines to the file `notes`.
struct Watcher {
    metrics: String,
    _process: Process,
}

impl Watcher {
    fn start(sandbox: &Sandbox, mut command: Command) -> Self {
        let metrics = free_address();
        command.args(["--watch", "--metrics-listen", &metrics]);
        command.stderr(File::create(sandbox.path("notes")).unwrap());
        Self { metrics, _process: Process(command.spawn().unwrap()) }
    }

    fn page(&self, path: &str) -> io::Result<String> {
        let mut socket = TcpStream::connect(&self.metrics)?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        io::read_to_string(socket)
    }

    fn metric(&self, name: &str) -> Option<u64> {
        let (page, start) = (self.page("/metrics").ok()?, format!("sealstone_watcher_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    fn wait_for(&self, name: &str, value: u64) {
        eventually(&format!("{name} is {value}"), || self.metric(name) == Some(value));
    }
}

fn assert_timed(sandbox: &Sandbox, words: &str) {
    let notes = fs::read_to_string(sandbox.path("notes")).unwrap();
    let is_timed = |line: &str| humantime::parse_rfc3339(line.split(' ').next().unwrap()).is_ok();
    assert!(notes.contains(words) && notes.lines().all(is_timed), "{notes}");
}

fn owner() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("keygen key").ok();
    sandbox.run("ca init ca").ok();
    sandbox
}

#[test]
fn an_unsealer_counts_unsealings_and_a_rollback() {
    let (sandbox, address) = (owner(), free_address());
    let start = |dir| {
        Server::start(sandbox.command(&format!("serve --sealed --dir {dir} --listen {address}")))
    };
    let endpoint = format!("--endpoint https://{address}");
    let server = start("store");
    let command = sandbox.command(&format!("{UNSEAL} {endpoint} --heartbeat-file seen"));
    let watcher = Watcher::start(&sandbox, command);
    watcher.wait_for("healthy", 1);
    assert_eq!(watcher.metric("unseals_total"), Some(1));
    assert!(watcher.metric("last_heartbeat_timestamp_seconds") > Some(0));
    assert!(watcher.page("/other").unwrap().contains(" 404 "));

    sandbox.copy("store", "old");
    let client = sandbox.store(&format!("{endpoint} --identity ca/owner"));
    client.run("put k v").ok();
    sandbox.run(&format!("{UNSEAL} {endpoint} --heartbeat-file seen")).ok();
    let rollbacks = "failures_total{kind=\"not_fresh\"}";
    assert_eq!(watcher.metric(rollbacks), Some(0));
    server.kill();
    watcher.wait_for("healthy", 0);
    let _server = start("old");
    eventually("a rollback is counted", || watcher.metric(rollbacks) > Some(0));
    assert_eq!(watcher.metric("unseals_total"), Some(1));
    assert_timed(&sandbox, "Unsealed.");
}

#[test]
fn a_clusters_watcher_counts_recoveries() {
    let mut cluster = Cluster::running();
    let command = cluster.command_on(0..3, "cluster recover --timeout 2");
    let watcher = Watcher::start(&cluster.sandbox, command);
    watcher.wait_for("healthy", 1);
    assert_eq!(watcher.metric("recoveries_total"), Some(0));
    cluster.kill_all();
    watcher.wait_for("healthy", 0);
    cluster.start_all();
    watcher.wait_for("healthy", 1);
    assert!(watcher.metric("recoveries_total") > Some(0));
    assert_timed(&cluster.sandbox, "Began generation");
}

#[test]
fn metrics_need_a_watcher_and_a_free_port() {
    let (sandbox, taken) = (owner(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (endpoint, taken) = (free_address(), taken.local_addr().unwrap());
    let unseal = format!("{UNSEAL} --endpoint https://{endpoint} --metrics-listen {taken}");
    sandbox.run(&unseal).fails(2, "--watch");
    sandbox.run(&format!("{unseal} --watch")).fails(6, "cannot listen");
}

#[test]
fn an_unsealer_with_another_key_than_its_server_says_so_and_keeps_watching() {
    let sandbox = owner();
    let server = Server::start(sandbox.command("serve --sealed --dir store --listen 127.0.0.1:0"));
    let unseal = format!("{UNSEAL} --endpoint {}", server.url);
    sandbox.run(&unseal).ok();
    fs::remove_file(sandbox.path("key")).unwrap();
    sandbox.run("keygen key").ok();
    let watcher = Watcher::start(&sandbox, sandbox.command(&unseal));
    watcher.wait_for(r#"failures_total{kind="wrong_key"}"#, 1);
    watcher.wait_for("healthy", 1);
    assert_timed(&sandbox, "has another key than --key-file");
}
