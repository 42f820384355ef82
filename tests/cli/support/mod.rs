//! What the scenarios share.

mod disk;
mod etcd;
mod http;
mod run;
mod s3;
mod server;
mod workload;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

pub use etcd::{Etcd, free_address};
pub use http::Mock;
pub use run::{Run, Store};
pub use s3::S3;
pub use server::{Process, Server};
pub use workload::Workload;

pub const BINARY: &str = env!("CARGO_BIN_EXE_sealstone");
/// Names the store that [`Sandbox::with_store`] makes.
pub const LOCAL: &str = "--dir store --key-file key";

/// A temporary working directory, and variables for the commands that run there.
pub struct Sandbox(TempDir, Vec<(&'static str, String)>);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), Vec::new())
    }

    pub fn reaching(self, s3: &S3) -> Self {
        Self(self.0, s3.environment())
    }

    pub fn with_store(init_options: &str) -> Self {
        let sandbox = Self::new();
        sandbox.run("keygen key").ok();
        sandbox.local().run(&format!("init {init_options}")).ok();
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The names and contents of a directory's files.
    pub fn files(&self, dir: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path(dir)).unwrap().map(Result::unwrap);
        entries
            .map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()))
            .collect()
    }

    pub fn copy(&self, from: &str, to: &str) {
        fs::create_dir(self.path(to)).unwrap();
        for (name, contents) in self.files(from) {
            self.write(&format!("{to}/{name}"), contents);
        }
    }

    /// Prepares `sealstone` with these space-separated arguments.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = program(BINARY);
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command.env("SEALSTONE_DEV_PORT", "0").envs(self.1.iter().cloned());
        command
    }

    /// Does the same with variables such as `DIR=store`, whose names go after `SEALSTONE_`.
    pub fn command_with(&self, variables: &str, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        for (name, value) in variables.split_whitespace().map(|it| it.split_once('=').unwrap()) {
            command.env(format!("SEALSTONE_{name}"), value);
        }
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments), b"")
    }

    pub fn store(&self, options: &str) -> Store<'_> {
        Store { sandbox: self, options: options.into() }
    }

    pub fn local(&self) -> Store<'_> {
        self.store(LOCAL)
    }

    pub fn remote(&self, server: &Server) -> Store<'_> {
        self.store(&format!("--endpoint {}", server.url))
    }

    /// Serves a store in plaintext on a free loopback port.
    pub fn serve(&self, options: &str) -> Server {
        let arguments = format!("serve {options} --listen 127.0.0.1:0 --insecure-no-tls");
        Server::start(self.command(&arguments))
    }
}

/// Prepares a program that is or starts `sealstone`.
pub fn program(name: &str) -> Command {
    without_variables(Command::new(name))
}

/// Keeps the variables that a developer has exported for `sealstone` from a command.
pub fn without_variables(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SEALSTONE_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a scenario on a new store in a directory, and on one behind a server.
pub fn both_ways(scenario: impl Fn(&Store)) {
    scenario(&Sandbox::with_store("").local());

    let sandbox = Sandbox::with_store("");
    let server = sandbox.serve(LOCAL);
    scenario(&sandbox.remote(&server));
    server.stop("TERM");
}

/// Returns the S3 server that other tests are using at this moment, or else a new one, which stops
/// with its last user. Starting takes seconds, so tests share it, each under its own prefix. Without
/// SeaweedFS, this skips the test and returns `None`.
pub fn shared_s3() -> Option<Arc<S3>> {
    static RUNNING: Mutex<Weak<S3>> = Mutex::new(Weak::new());
    has("weed").then(|| {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let s3 = running.upgrade().unwrap_or_else(|| Arc::new(S3::start()));
        *running = Arc::downgrade(&s3);
        s3
    })
}

/// Says that a test did not run, past the harness's capture of output. Where every test must run,
/// it fails instead.
pub fn skip(reason: &str) {
    assert!(env::var_os("SEALSTONE_REQUIRE_TOOLS").is_none(), "may not be skipped: {reason}");
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether `program` is on the `PATH`. If not, the test is skipped.
pub fn has(program: &str) -> bool {
    let is_there =
        env::split_paths(&env::var_os("PATH").unwrap()).any(|dir| dir.join(program).exists());
    if !is_there {
        skip_without(program);
    }
    is_there
}

/// Skips for want of a package.
pub fn skip_without(package: &str) {
    skip(&format!("needs the package {package}"));
}

/// Waits until `holds`, and fails the test if that takes a minute.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
