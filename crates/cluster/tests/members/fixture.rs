//! Members in this process, on real files and loopback sockets. Each is reached through a proxy,
//! which keeps its address across restarts and records what passes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cluster::{Config, Handle, Member, Rotation, State, Tunnel, Tunnels};
use lsm::storage::{LocalStorage, Storage};
use lsm::{Options, RootKey};
use parking_lot::Mutex;
use replication::{GroupId, Keys, Settings};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const GROUPS: [GroupId; 2] = [0, 1];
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
    groups: Vec<Handle>,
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

    pub fn dir(&self, group: GroupId) -> PathBuf {
        self.dir.path().join(group.to_string())
    }

    pub async fn start(&mut self) {
        let storage = |group| {
            let storage = LocalStorage::new(self.dir(group)).unwrap();
            storage.make_directory().unwrap();
            (group, Arc::new(storage) as Arc<dyn Storage>)
        };
        let mut settings = Settings::new(64 << 20);
        settings.patience = 2000;
        let config = Config {
            keys: self.keys.clone(),
            groups: GROUPS.map(storage).into(),
            options: Options::default().memory_budget(64 << 20),
            settings,
            tick: Duration::from_millis(30),
            observer: Box::new(|_, _, _| {}),
        };
        let member = Member::new(config).unwrap();
        let groups = GROUPS.map(|group| member.group(group).unwrap()).into();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        *self.target.lock() = Some(listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let (rotation, tunnels) = (member.rotation(), member.tunnels());
        let (opening, opened) = mpsc::channel(1);
        let task = tokio::spawn(member.run(listener, opening, async { drop(stopped.await) }));
        self.running = Some(Running { rotation, tunnels, opened, groups, stop, task });
    }

    pub async fn stop(&mut self) {
        let Running { stop, task, .. } = self.running.take().unwrap();
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
        *self.target.lock() = None;
    }

    pub fn group(&self, group: GroupId) -> Handle {
        self.running.as_ref().unwrap().groups[group as usize].clone()
    }

    pub async fn wait_until_ready(&self) {
        for group in GROUPS {
            wait_until(&self.group(group), |state| state.is_ready).await;
        }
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

/// Three machines that are ready in both groups. Each group is founded on another machine.
pub async fn three() -> [Machine; 3] {
    let mut machines = [Machine::new().await, Machine::new().await, Machine::new().await];
    for machine in &mut machines {
        machine.start().await;
    }
    for group in GROUPS {
        let founder = &machines[group as usize];
        let handle = founder.group(group);
        handle.found(founder.address.clone(), usize::MAX).await.unwrap();
        for machine in &machines {
            handle.add(machine.address.clone()).await.unwrap();
        }
    }
    for machine in &machines {
        machine.wait_until_ready().await;
    }
    machines
}
