//! A member, from its start to its end.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lsm::Options;
use lsm::storage::Storage;
use replication::{Group, GroupId, Keys, LogFiles, Settings, Store};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;

use crate::driver::{Driven, Driver, LOCK_WAITERS, LockWaiters};
use crate::event::Event;
use crate::handle::Handle;
use crate::net::{self, Keyring, Links, Tunnel, Tunnels};
use crate::rotation::Rotation;
use crate::state::State;
use crate::workers::{self, Observer, Threads};

/// The usual time of a tick. A follower then campaigns after one to two seconds of silence.
pub const TICK: Duration = Duration::from_millis(100);

/// What a member is made of.
pub struct Config {
    /// The cluster's key, or both keys of an unfinished rotation. Whoever has one is a peer.
    pub keys: Keys,
    /// Where each group keeps its store and its logs.
    pub groups: BTreeMap<GroupId, Arc<dyn Storage>>,
    /// The options of each store.
    pub options: Options,
    /// The sizes of each group.
    pub settings: Settings,
    /// The time of a tick.
    pub tick: Duration,
    /// It follows what the stores apply.
    pub observer: Observer,
}

/// Why a member could not start, or did not end cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system has no randomness.
    #[error(transparent)]
    Crypto(#[from] authcrypto::CryptoError),
    /// The peers' TLS key cannot be made.
    #[error("cannot make the peers' TLS key: {0}")]
    Tls(#[from] rustls::Error),
    /// The system has refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    /// One of the member's threads has panicked.
    #[error("a thread of the member has failed")]
    Failed,
    /// A store has not closed cleanly.
    #[error(transparent)]
    Store(#[from] lsm::Error),
}

/// One process's part in a cluster. It does nothing until it is [run](Self::run).
pub struct Member {
    driver: Driver,
    events: mpsc::UnboundedReceiver<(GroupId, Event)>,
    threads: Threads,
    handles: BTreeMap<GroupId, Handle>,
    keyring: Keyring,
    tunnels: Tunnels,
    rotation: Rotation,
    tick: Duration,
}

impl Member {
    /// Starts the member's two threads.
    ///
    /// # Errors
    ///
    /// Fails if the system refuses a thread, or has no randomness.
    pub fn new(config: Config) -> Result<Self, Error> {
        let Config { keys, groups: storages, options, settings, tick, observer } = config;
        let (sender, events) = mpsc::unbounded_channel();
        let (mut logs, mut stores) = (BTreeMap::new(), BTreeMap::new());
        let (mut groups, mut handles) = (BTreeMap::new(), BTreeMap::new());
        for (id, storage) in storages {
            logs.insert(id, LogFiles::new(storage.clone(), keys.clone(), settings.clone()));
            stores.insert(id, Store::new(storage, keys.clone(), options.clone(), &settings));
            let (publisher, state) = watch::channel(State::default());
            let shown = Arc::default();
            let group = Group::new(id, settings.clone())?;
            groups.insert(id, Driven::new(group, publisher, Arc::clone(&shown)));
            let events = sender.clone();
            handles.insert(id, Handle { id, events, state, shown, tick, store: None });
        }
        let keyring = Keyring::new(&keys)?;
        let rotation = Rotation {
            keys: Arc::new(Mutex::new(keys)),
            keyring: keyring.clone(),
            groups: handles.values().cloned().collect(),
        };
        let (workers, threads) = workers::start(logs, stores, handles.clone(), observer, &sender)?;
        let lock_waiters = LockWaiters {
            turns: Arc::new(Semaphore::new(LOCK_WAITERS)),
            timeout: tick.saturating_mul(u32::try_from(settings.patience / 2).unwrap_or(u32::MAX)),
        };
        let links = Links::new(keyring.clone());
        let driver = Driver { groups, links, workers, events: sender, lock_waiters };
        let tunnels = Tunnels::new(keyring.clone());
        Ok(Self { driver, events, threads, handles, keyring, tunnels, rotation, tick })
    }

    /// The way to the group `id`, if the member has it.
    pub fn group(&self, id: GroupId) -> Option<Handle> {
        self.handles.get(&id).cloned()
    }

    /// The way to open tunnels to the member's peers.
    pub fn tunnels(&self) -> Tunnels {
        self.tunnels.clone()
    }

    /// The way to change the member's keys.
    pub fn rotation(&self) -> Rotation {
        self.rotation.clone()
    }

    /// Serves the peers on `listener` until `shutdown` completes, and passes the tunnels that they
    /// open to `tunnels`. It then hands over each group that it leads, and closes its stores.
    ///
    /// # Errors
    ///
    /// [`Error::Failed`] if a thread has panicked, and [`Error::Store`] if a store does not close.
    pub async fn run(
        self,
        listener: TcpListener,
        tunnels: mpsc::Sender<Tunnel>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { driver, events, threads, handles, keyring, tick, .. } = self;
        let sender = driver.events.clone();
        let deliver = move |envelope: replication::Envelope| {
            let _ = sender.send((envelope.group(), Event::Message(envelope)));
        };
        let stop = async {
            shutdown.await;
            join_all(handles.values().map(Handle::hand_over)).await;
        };
        let ended = tokio::select! {
            () = stop => Ok(()),
            () = driver.run(events, tick, &threads) => Err(Error::Failed),
            never = net::accept(listener, keyring, deliver, tunnels) => match never {},
        };
        let closed = spawn_blocking(|| threads.close()).await;
        ended.and(Ok(closed.ok().flatten().ok_or(Error::Failed)??))
    }
}
