//! Real etcd servers on loopback, each a cluster of one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct Etcd {
    pub url: String,
    program: &'static str,
    peer_url: String,
    flags: Vec<String>,
    home: TempDir,
    process: Option<Child>,
}

impl Etcd {
    pub fn is_installed() -> bool {
        Command::new("etcd").arg("--version").output().is_ok()
    }

    pub fn start(scheme: &str, flags: &[String]) -> Self {
        Self::start_program("etcd", scheme, flags)
    }

    pub fn start_program(program: &'static str, scheme: &str, flags: &[String]) -> Self {
        let url = format!("{scheme}://{}", free_address());
        let peer_url = format!("http://{}", free_address());
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut etcd = Self { url, program, peer_url, flags: flags.into(), home, process: None };
        etcd.restart();
        etcd
    }

    /// Starts the server, and returns once it is ready.
    pub fn restart(&mut self) {
        self.kill();
        let Self { url, peer_url, .. } = &self;
        let log = self.home.path().join("log");
        let flags = format!(
            "--data-dir data --listen-client-urls {url} --advertise-client-urls {url} \
             --listen-peer-urls {peer_url} --initial-advertise-peer-urls {peer_url} \
             --initial-cluster default={peer_url} --heartbeat-interval 20 --election-timeout 100"
        );
        let mut command = Command::new(self.program);
        command.current_dir(&self.home).args(flags.split_whitespace()).args(&self.flags);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        let start = Instant::now();
        loop {
            let text = fs::read_to_string(&log).unwrap();
            if text.contains("ready to serve client requests") {
                return;
            }
            let is_hopeful =
                process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 60;
            assert!(is_hopeful, "etcd did not start: {text}");
            sleep(Duration::from_millis(20));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Restarts the server on a snapshot, with its revision moved on.
    #[allow(dead_code, reason = "the benchmarks do not use it")]
    pub fn restore(&mut self, snapshot: &std::path::Path, bump: u64) {
        self.kill();
        fs::remove_dir_all(self.home.path().join("data")).unwrap();
        let flags = format!(
            "--data-dir data --bump-revision {bump} --mark-compacted \
             --initial-advertise-peer-urls {0} --initial-cluster default={0}",
            self.peer_url
        );
        let mut command = Command::new("etcdutl-3.7");
        command.current_dir(&self.home).args(["snapshot", "restore"]).arg(snapshot);
        assert!(command.args(flags.split_whitespace()).output().unwrap().status.success());
        self.restart();
    }

    /// Restarts the server without its data.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.home.path().join("data")).unwrap();
        self.restart();
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns a loopback address for a server that a test is about to start.
///
/// The port is below those that the system hands out, so that nothing takes it while its server is
/// down. No port is returned twice, because one still looks free until its server has started.
pub fn free_address() -> String {
    static TRIED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut tried = TRIED.lock().unwrap();
    let port = std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|&port| tried.insert(port) && TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap();
    format!("127.0.0.1:{port}")
}
