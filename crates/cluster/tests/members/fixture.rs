//! Members in this process, on real files and loopback sockets. Each is reached through a proxy,
//! which keeps its address across restarts and records what passes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cluster::{Config, Member, Rotation, Tunnel, Tunnels};
use lsm::storage::LocalStorage;
use lsm::{Options, RootKey};
use machine::shard::Place;
use parking_lot::Mutex;
use replication::{Keys, Settings};
use rpc::{Pool, Quota};
use shards::{Handle, Shards, State};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// No test depends on a time. This only ends one that hangs.
pub const HANG: Duration = Duration::from_secs(120);

pub struct Machine {
    pub address: String,
    pub keys: Keys,
    /// All bytes that have passed to and from it.
    pub capture: Arc<Mutex<Vec<u8>>>,
    dir: TempDir,
    target: Arc<Mutex<Option<SocketAddr>>>,
    pub running: Option<Running>,
}

pub struct Running {
    pub rotation: Rotation,
    pub tunnels: Tunnels,
    /// The tunnels that its peers have opened.
    pub opened: mpsc::Receiver<Tunnel>,
    pub shards: Shards,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), cluster::Error>>,
}

impl Machine {
    pub async fn new() -> Self {
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let machine = Self {
            address: proxy.local_addr().unwrap().to_string(),
            keys: Keys::from(&RootKey::from_bytes([7; 32])),
            capture: Arc::default(),
            dir: TempDir::new().unwrap(),
            target: Arc::default(),
            running: None,
        };
        let (target, capture) = (machine.target.clone(), machine.capture.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = proxy.accept().await {
                let Some(target) = *target.lock() else { continue };
                let Ok(far) = TcpStream::connect(target).await else { continue };
                [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let ((from_near, to_near), (from_far, to_far)) =
                    (near.into_split(), far.into_split());
                tokio::spawn(copy(from_near, to_far, capture.clone()));
                tokio::spawn(copy(from_far, to_near, capture.clone()));
            }
        });
        machine
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub async fn start(&mut self) {
        let mut settings = Settings::new(64 << 20);
        settings.patience = 2000;
        let quota = |most| Quota::new("units", most, 0).with_owner(most);
        let (memory, threads) = (Pool::new(quota(1 << 30)), Pool::new(quota(4)));
        let config = Config {
            keys: self.keys.clone(),
            storage: Arc::new(LocalStorage::new(self.dir()).unwrap()),
            calls: shards::Settings {
                memory,
                threads,
                prepared: quota(1 << 20),
                patience: settings.patience,
                rules: settings.rules,
            },
            options: Options::default().memory_budget(64 << 20),
            settings,
            tick: Duration::from_millis(30),
            observer: Box::new(|_, _, _| {}),
            stopwatch: Arc::new(|_, _| {}),
        };
        let member = Member::new(config).unwrap();
        let shards = member.shards().clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        *self.target.lock() = Some(listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let (rotation, tunnels) = (member.rotation(), member.tunnels());
        let (opening, opened) = mpsc::channel(1);
        let task = tokio::spawn(member.run(listener, opening, async { drop(stopped.await) }));
        self.running = Some(Running { rotation, tunnels, opened, shards, stop, task });
    }

    pub async fn stop(&mut self) {
        let Running { stop, task, .. } = self.running.take().unwrap();
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
        *self.target.lock() = None;
    }

    pub fn shards(&self) -> Shards {
        self.running.as_ref().unwrap().shards.clone()
    }

    /// The first group is 0, and the shards follow in the order of their keys.
    pub fn group(&self, number: usize) -> Handle {
        let shards = self.shards();
        let id = number.checked_sub(1).map_or(0, |at| shards.overview()[at].id);
        shards.groups().get(id).unwrap()
    }

    pub async fn wait_until_ready(&self) {
        let ready = async {
            while !self.shards().is_ready() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(HANG, ready).await.unwrap();
    }
}

pub async fn wait_until(group: &Handle, holds: impl FnMut(&State) -> bool) -> State {
    timeout(HANG, group.state().wait_for(holds)).await.unwrap().unwrap().clone()
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, capture: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        capture.lock().extend_from_slice(&buffer[..count]);
        if to.write_all(&buffer[..count]).await.is_err() {
            return;
        }
    }
}

/// Three machines that are ready.
pub async fn three() -> [Machine; 3] {
    let mut machines = [Machine::new().await, Machine::new().await, Machine::new().await];
    for machine in &mut machines {
        machine.start().await;
    }
    let first = machines[0].group(0);
    first.found(machines[0].address.clone(), usize::MAX).await.unwrap();
    for machine in &machines {
        first.add(machine.address.clone()).await.unwrap();
    }
    for machine in &machines {
        machine.wait_until_ready().await;
    }
    machines
}

/// The same, with two shards. The second starts at `key`.
pub async fn three_split_at(key: &str) -> [Machine; 3] {
    let machines = three().await;
    machines[0].shards().split(&Place::new("", key.as_bytes())).await.unwrap();
    for machine in &machines {
        machine
            .shards()
            .call(machine::Principal::Owner, rpc::Party::Owner)
            .cover_all()
            .await
            .unwrap();
        while machine.shards().overview().len() < 2 {
            sleep(Duration::from_millis(10)).await;
        }
        machine.wait_until_ready().await;
    }
    machines
}
