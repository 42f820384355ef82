//! A store in a temporary directory, and a server for it that can be restarted on its port.

use std::path::{Path, PathBuf};
use std::{fs, net::SocketAddr, sync::Arc};

use lsm::{Db, Options, RootKey};
use sealstone_client::{Batch, Client, ConnectOptions, Error, Reason};
use server::{EtcdSettings, Server, Transport};
use tokio::{sync::oneshot, task::JoinHandle};
use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

pub struct Fixture {
    pub address: SocketAddr,
    /// For the next start.
    pub etcd: Option<EtcdSettings>,
    transport: Transport,
    running: Option<Running>,
    root: tempfile::TempDir,
}

struct Running {
    db: Arc<Db>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), server::Error>>,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(Options::default(), Transport::insecure_plaintext())
    }

    pub fn with(options: Options, transport: Transport) -> Self {
        let root = tempfile::tempdir().unwrap();
        let address = ([127, 0, 0, 1], 0).into();
        let mut fixture = Self { address, etcd: None, transport, running: None, root };
        fixture.serve(Db::create(fixture.path("live"), &key(), options).unwrap());
        fixture
    }

    pub fn path(&self, store: &str) -> PathBuf {
        self.root.path().join(store)
    }

    pub fn start(&mut self, store: &str) {
        self.serve(self.open(store, Options::default()));
    }

    pub fn open(&self, store: &str, options: Options) -> Db {
        Db::open(self.path(store), &key(), options).unwrap()
    }

    pub fn serve(&mut self, db: Db) {
        let db = Arc::new(db);
        let server = Server::bind(self.address).unwrap().etcd_api(self.etcd.clone());
        self.address = server.local_addr();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(
            server.serve(db.clone(), self.transport.clone(), async { stopped.await.unwrap_or(()) }),
        );
        self.running = Some(Running { db, stop, task });
    }

    pub async fn stop(&mut self) {
        let Running { db, stop, task } = self.running.take().unwrap();
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
        db.close().unwrap();
    }

    pub async fn restart_with_etcd(&mut self, settings: EtcdSettings) {
        self.stop().await;
        self.etcd = Some(settings);
        self.start("live");
    }

    pub fn copy(&self, from: &str, to: &str) {
        fs::create_dir(self.path(to)).unwrap();
        for file in files(&self.path(from)) {
            fs::copy(&file, self.path(to).join(file.file_name().unwrap())).unwrap();
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.url(), ConnectOptions::default()).await.unwrap()
    }

    pub async fn channel(&self) -> Channel {
        Channel::from_shared(self.url()).unwrap().connect().await.unwrap()
    }

    pub async fn health(&self, service: &str) -> ServingStatus {
        let request = HealthCheckRequest { service: service.into() };
        HealthClient::new(self.channel().await).check(request).await.unwrap().get_ref().status()
    }
}

pub fn key() -> RootKey {
    RootKey::from_bytes([7; 32])
}

pub fn files(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Writes the keys 0, 1, 2 and so on, as four big-endian bytes.
pub async fn fill(client: &Client, count: u32, value_len: usize) {
    let mut batch = Batch::new();
    for key in 0..count {
        batch.put(key.to_be_bytes(), vec![key as u8; value_len]);
    }
    client.write(batch).await.unwrap();
}

/// The first call after a restart may still meet the old connection; this spends that call.
pub async fn reconnect(client: &Client) {
    for _ in 0..3 {
        if !matches!(client.keyspaces().await, Err(Error::Connection(_))) {
            return;
        }
    }
    panic!("the client did not reconnect");
}

#[track_caller]
pub fn refusal<T>(result: Result<T, Error>) -> Reason {
    let error = result.err().expect("the call should have failed");
    error.reason().unwrap_or_else(|| panic!("not the store's refusal: {error}"))
}
