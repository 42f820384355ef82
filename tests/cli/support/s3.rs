//! A real S3 server on loopback: SeaweedFS.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lsm::storage::Storage;
use objects::{Bucket, ObjectStorage};
use tempfile::TempDir;

use super::free_address;

const KEY_ID: &str = "tester";

pub struct S3 {
    pub address: String,
    process: Child,
    home: TempDir,
}

impl S3 {
    pub const SECRET: &str = "a secret for tests";

    /// Returns once `s3://bucket` can be written.
    pub fn start() -> Self {
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let address = free_address();
        let identities = format!(
            r#"{{"identities": [{{"name": "tester", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{KEY_ID}", "secretKey": "{}"}}]}}]}}"#,
            Self::SECRET
        );
        fs::write(home.path().join("s3.json"), identities).unwrap();
        let port = |address: &str| address.rsplit(':').next().unwrap().to_owned();
        let ports = [
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
            "s3.port.grpc",
        ];
        let log = File::create(home.path().join("log")).unwrap();
        let process = Command::new("weed")
            .args(
                "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false".split(' '),
            )
            .args(
                "-s3 -s3.config=s3.json -s3.port.iceberg=0 -volume.max=100 -volume.minFreeSpace=0"
                    .split(' '),
            )
            .args([
                "-master.volumeSizeLimitMB=256",
                "-master.raftHashicorp",
                "-master.electionTimeout=1s",
            ])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(ports.map(|flag| format!("-{flag}={}", port(&free_address()))))
            .arg(format!("-s3.port={}", port(&address)))
            .current_dir(&home)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn();
        let mut s3 = Self { address, process: process.unwrap(), home };
        let start = Instant::now();
        // This server makes a bucket when an administrator first writes to it.
        let probe = |s3: &S3| {
            std::net::TcpStream::connect(&s3.address)?;
            let file = s3.storage("probe", 0).create("probe")?;
            file.append(b"probe").and_then(|()| file.sync())
        };
        while let Err(error) = probe(&s3) {
            let is_hopeful =
                s3.process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 90;
            let log = || fs::read_to_string(s3.home.path().join("log")).unwrap();
            assert!(is_hopeful, "SeaweedFS did not start: {error}\n{}", log());
            sleep(Duration::from_millis(100));
        }
        s3
    }

    pub fn bucket(&self, prefix: &str) -> Bucket {
        let mut bucket = Bucket::new(&format!("s3://bucket/{prefix}"), KEY_ID, Self::SECRET);
        bucket.endpoint = Some(format!("http://{}", self.address));
        bucket
    }

    pub fn storage(&self, prefix: &str, cache_bytes: u64) -> ObjectStorage {
        ObjectStorage::new(&self.bucket(prefix), &self.home, cache_bytes).unwrap()
    }

    /// Returns the environment variables that make a command use this server.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.into()),
            ("AWS_ENDPOINT_URL_S3", format!("http://{}", self.address)),
        ]
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
