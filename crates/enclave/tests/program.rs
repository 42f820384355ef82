//! Runs the built `sealstone-enclave` natively, and acts as its owner.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test may panic")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use lsm::KeyFile;
use owner::{Authority, Collateral, Policy, Provision, Trust};
use rustix::process::{Pid, Signal, kill_process};
use sealstone_client::{Client, ConnectOptions, Reason};
use tempfile::TempDir;

const PLAIN: &str = "--dir data --listen 127.0.0.1:0";

/// A working directory on the host, and the secrets of the store's owner.
struct Site {
    home: TempDir,
    key: KeyFile,
    authority: Authority,
}

/// A running server. It is killed when dropped.
struct Enclave {
    process: Child,
    url: String,
}

impl Site {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let authority = Authority::generate().unwrap();
        fs::write(home.path().join("owner-ca.pem"), &authority.enclave_ca.certificate).unwrap();
        Self { home, key: KeyFile::generate().unwrap(), authority }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealstone-enclave"));
        command.current_dir(&self.home).args(arguments.split_whitespace());
        command
    }

    fn start(&self, arguments: &str) -> Enclave {
        let mut command = self.command(arguments);
        let process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut enclave = Enclave { process, url: String::new() };
        let mut line = String::new();
        BufReader::new(enclave.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        enclave.url = line.trim().strip_prefix("Listening on ").unwrap().into();
        enclave
    }

    /// A request that opens the store, or creates it.
    fn provision(&self) -> Provision {
        let mut provision = Provision::default();
        provision.request.key_file = self.key.to_text().to_string();
        provision.request.create = Some("fast".into());
        provision
    }

    async fn unseal(&self, enclave: &Enclave, provision: Provision) -> owner::Result<()> {
        let trust = Trust::InsecureAnyone;
        owner::unseal(&enclave.url, &trust, &self.authority, provision).await.map(drop)
    }

    async fn connect(&self, enclave: &Enclave) -> Client {
        let Authority { enclave_ca, owner, .. } = &self.authority;
        let options = ConnectOptions::default().ca(&enclave_ca.certificate);
        let options = options.identity(&owner.certificate, &owner.key);
        Client::connect(&enclave.url, options).await.unwrap()
    }

    fn has_data(&self) -> bool {
        self.home.path().join("data").exists()
    }
}

impl Enclave {
    /// Sends SIGTERM, and requires a clean exit.
    async fn stop(mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        let status = tokio::task::spawn_blocking(move || self.process.wait());
        assert!(status.await.unwrap().unwrap().success());
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[track_caller]
fn assert_refused(outcome: owner::Result<()>, reason: Reason, words: &str) {
    let Err(owner::Error::Server(error)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(error.reason(), Some(reason), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[tokio::test]
async fn it_is_unsealed_used_killed_and_unsealed_again() {
    let site = Site::new();
    // These are the options that the production manifest gives it.
    let arguments = format!(
        "serve --sealed {PLAIN} --owner-ca owner-ca.pem --metrics-listen 127.0.0.1:0 \
         --memory-budget 16M --host-memory values --host-memory-size 8M"
    );
    let enclave = site.start(&arguments);
    site.unseal(&enclave, site.provision()).await.unwrap();
    let client = site.connect(&enclave).await;
    client.put("k", "v").await.unwrap();
    assert_eq!(client.status().await.unwrap().stats.unwrap().memory_budget, 16 << 20);
    let heartbeat = client.heartbeat().await.unwrap();
    drop(enclave);

    let enclave = site.start(&arguments);
    let mut wrong = site.provision();
    wrong.request.key_file = KeyFile::generate().unwrap().to_text().to_string();
    assert_refused(site.unseal(&enclave, wrong).await, Reason::WrongKey, "key");
    let mut provision = site.provision();
    provision.request.expect = Some(heartbeat);
    site.unseal(&enclave, provision).await.unwrap();
    assert_eq!(site.connect(&enclave).await.get("k").await.unwrap().unwrap(), b"v");
    enclave.stop().await;
}

#[tokio::test]
async fn it_does_nothing_for_a_stranger_and_stops_cleanly_while_sealed() {
    let site = Site::new();
    let enclave = site.start(&format!("{PLAIN} --owner-ca=owner-ca.pem"));
    let stranger = Site::new();
    let outcome = stranger.unseal(&enclave, stranger.provision()).await;
    assert_refused(outcome, Reason::PermissionDenied, "only its owner");
    enclave.stop().await;
    assert!(!site.has_data());
}

#[tokio::test]
async fn outside_an_enclave_it_has_no_quote_and_gets_no_key() {
    let site = Site::new();
    let enclave = site.start(PLAIN);
    let pccs = TcpListener::bind("127.0.0.1:0").unwrap();
    let collateral = Collateral::from_pccs(&format!("http://{}", pccs.local_addr().unwrap()), None);
    let policy = Policy::new(vec!["0".repeat(64).parse().unwrap()], collateral.unwrap());
    let trust = Trust::Attested(policy);
    let outcome = owner::unseal(&enclave.url, &trust, &site.authority, site.provision()).await;
    assert!(outcome.unwrap_err().to_string().contains("not in an SGX enclave"));
    assert!(!site.has_data());
}

/// With S3, the request gets as far as the check of its settings, which refuses the blank credentials.
#[tokio::test]
async fn a_bucket_that_it_cannot_use_is_refused_and_never_replaced_by_the_directory() {
    let site = Site::new();
    let enclave = site.start(PLAIN);
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut provision = site.provision();
    let bucket = provision.request.bucket.insert(Default::default());
    bucket.url = "s3://bucket/store".into();
    bucket.endpoint = Some(format!("http://{}", service.local_addr().unwrap()));
    let words = if cfg!(feature = "s3") { "AWS_ACCESS_KEY_ID" } else { "built without S3" };
    assert_refused(site.unseal(&enclave, provision).await, Reason::InvalidInput, words);
    assert_eq!(fs::read_dir(site.home.path().join("data")).map_or(0, Iterator::count), 0);

    site.unseal(&enclave, site.provision()).await.unwrap();
}

#[test]
fn it_takes_no_key_no_plaintext_and_no_other_command() {
    let site = Site::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (arguments, status, words) in [
        (format!("{PLAIN} --key-file key"), 2, "--key-file"),
        (format!("{PLAIN} --insecure-no-tls"), 2, "--insecure-no-tls"),
        (format!("{PLAIN} export"), 2, "export"),
        (format!("{PLAIN} --dir other"), 2, "twice"),
        (format!("{PLAIN} --memory-budget lots"), 2, "--memory-budget"),
        (format!("{PLAIN} --host-memory-size 8M"), 2, "needs --host-memory"),
        (format!("{PLAIN} --owner-ca missing"), 2, "cannot read missing"),
        (format!("{PLAIN} --owner-ca"), 2, "--owner-ca"),
        ("--dir data".into(), 2, "--listen"),
        (String::new(), 2, "--dir"),
        (format!("--dir data --listen {}", taken.local_addr().unwrap()), 6, "cannot listen"),
    ] {
        let output = site.command(&arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {message}");
        assert!(message.contains(words), "{arguments}: {message}");
    }
    assert!(!site.has_data());
}

/// `gramine/package` tells the two programs apart by the first word of this.
#[test]
fn its_version_begins_with_its_name() {
    let output = Site::new().command("--version").output().unwrap();
    assert!(output.status.success() && output.stdout.starts_with(b"sealstone-enclave "));
}
