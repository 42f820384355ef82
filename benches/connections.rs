//! A thousand connections under mutual TLS, at first all well behaved, and then with 150 that are not.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support/server.rs"]
mod server;

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, future};

use bytes::Bytes;
use http_body_util::Full;
use sealstone_client::{Client, ConnectOptions, Reason};
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use self::server::Server;

const TIME: Duration = Duration::from_secs(10);
const KEYS: u32 = 10_000;
const SLOW_READERS: usize = 100;
const FLOODERS: usize = 50;

#[tokio::main]
async fn main() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let sealstone = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealstone"));
        command.current_dir(&dir).args(arguments.split(' ')).stderr(Stdio::null());
        command
    };
    let server = Server::start(sealstone("serve --sealed --dir store --listen 127.0.0.1:0"));
    let unseal = format!(
        "unseal --endpoint {} --ca ca --key-file key --create --insecure-skip-attestation",
        server.url
    );
    for arguments in ["keygen key", "ca init ca", &unseal] {
        assert!(sealstone(arguments).status().unwrap().success());
    }
    // Binding raises this process's limit on open files too.
    ::server::Server::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let owner = Owner::new(&dir.path().join("ca/owner"), &server.url);
    let first = owner.client().await;
    first.put("large", vec![0; lsm::MAX_VALUE_LEN]).await.unwrap();

    println!(
        "| Connections | Calls a second | p50, ms | p99, ms | Refused | Server's peak, MiB |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut clients = vec![first];
    while clients.len() < 1000 {
        clients.push(owner.client().await);
    }
    measure("1,000 well behaved", &clients, &server).await;
    clients.truncate(1000 - SLOW_READERS - FLOODERS);
    for number in 0..SLOW_READERS + FLOODERS {
        let channel = owner.channel().await;
        tokio::spawn(async move {
            if number < SLOW_READERS { read_slowly(channel).await } else { flood(channel).await }
        });
    }
    measure("850, beside 100 that never read and 50 that send 60 or 100 MiB", &clients, &server)
        .await;
}

/// Each client gets and puts 1 KiB values, nine to one, a call at a time. Puts are synced.
async fn measure(name: &str, clients: &[Client], server: &Server) {
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for client in clients {
        let client = client.clone();
        tasks.spawn(async move {
            let mut calls = Vec::new();
            while start.elapsed() < TIME {
                let key = fastrand::u32(..KEYS).to_be_bytes();
                let sent = Instant::now();
                let outcome = match fastrand::u8(..10) {
                    0 => client.put(key, [7; 1024]).await.map(drop),
                    _ => client.get(key).await.map(drop),
                };
                calls.push(
                    outcome
                        .map(|()| sent.elapsed())
                        .map_err(|error| assert_eq!(error.reason(), Some(Reason::Busy))),
                );
            }
            calls
        });
    }
    let calls = tasks.join_all().await.concat();
    let mut times: Vec<_> = calls.iter().flatten().collect();
    let rate = times.len() as f64 / start.elapsed().as_secs_f64();
    let refused = calls.len() - times.len();
    times.sort();
    let [p50, p99] =
        [50, 99].map(|percent| times.get(times.len() * percent / 100).unwrap().as_secs_f64() * 1e3);
    let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    let peak: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    println!("| {name} | {rate:.0} | {p50:.1} | {p99:.1} | {refused} | {} |", peak / 1024);
}

/// Asks for the 16 MiB value again and again, and reads no reply.
async fn read_slowly(mut channel: Channel) {
    let mut unread = Vec::new();
    loop {
        unread.push(
            send(&mut channel, "Get", Bytes::from_static(b"\0\0\0\0\x07\x12\x05large")).await,
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Sends messages that are over the limit, and ones that are under it but too many for the budget.
async fn flood(mut channel: Channel) {
    static MESSAGES: LazyLock<[Bytes; 2]> = LazyLock::new(|| {
        [60_u32 << 20, 100 << 20]
            .map(|len| [&[0][..], &len.to_be_bytes(), &vec![0; len as usize]].concat().into())
    });
    for message in MESSAGES.iter().cycle() {
        send(&mut channel, "Put", message.clone()).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn send(channel: &mut Channel, method: &str, message: Bytes) -> Option<http::Response<Body>> {
    let request = http::Request::post(format!("/sealstone.v1.Store/{method}"))
        .header("content-type", "application/grpc");
    future::poll_fn(|context| channel.poll_ready(context)).await.ok()?;
    channel.call(request.body(Body::new(Full::new(message))).unwrap()).await.ok()
}

struct Owner {
    url: String,
    pem: [Vec<u8>; 3],
}

impl Owner {
    fn new(dir: &Path, url: &str) -> Self {
        Self {
            url: url.into(),
            pem: ["ca.pem", "client.pem", "client.key"]
                .map(|name| fs::read(dir.join(name)).unwrap()),
        }
    }

    async fn client(&self) -> Client {
        let [ca, certificate, key] = &self.pem;
        Client::connect(&self.url, ConnectOptions::default().ca(ca).identity(certificate, key))
            .await
            .unwrap()
    }

    async fn channel(&self) -> Channel {
        let [ca, certificate, key] = &self.pem;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(ca))
            .identity(Identity::from_pem(certificate, key));
        Endpoint::from_shared(self.url.clone())
            .unwrap()
            .tls_config(tls)
            .unwrap()
            .connect()
            .await
            .unwrap()
    }
}
