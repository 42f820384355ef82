//! A member, from its start to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lsm::Options;
use lsm::storage::Storage;
use parking_lot::RwLock;
use replication::{Keys, Settings};
use shards::{Driver, Shards, State};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::driver::{Driving, LOCK_WAITERS, LockWaiters};
use crate::host::Host;
use crate::net::{self, Keyring, Links, Tunnel, Tunnels};
use crate::rotation::Rotation;
use crate::workers::{self, Directory, Observer, Stopwatch, Threads};

/// A leader that is to stop waits this long for another. That is enough for two tries.
const HAND_OVER_TIME: Duration = Duration::from_secs(3);

/// The usual time of a tick. A follower then campaigns after one to two seconds of silence.
pub const TICK: Duration = Duration::from_millis(100);

/// What a member is made of.
pub struct Config {
    /// The cluster's key, or both keys of an unfinished rotation. Whoever has one is a peer.
    pub keys: Keys,
    /// Where all groups keep their stores and their logs.
    pub storage: Arc<dyn Storage>,
    /// The options of each store. All stores share one memory budget.
    pub options: Options,
    /// The sizes of the groups.
    pub settings: Settings,
    /// What the calls to the shards may use.
    pub calls: shards::Settings,
    /// The time of a tick.
    pub tick: Duration,
    /// It follows what the first group's store applies.
    pub observer: Observer,
    /// It times the syncs and the applying of all groups.
    pub stopwatch: Stopwatch,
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
    /// The memory budget is out of range, or a store has not closed cleanly.
    #[error(transparent)]
    Store(#[from] lsm::Error),
}

/// One process's part in a cluster. It does nothing until it is [run](Self::run).
pub struct Member {
    driving: Driving,
    threads: Threads,
    shards: Shards,
    keyring: Keyring,
    tunnels: Tunnels,
    rotation: Rotation,
    tick: Duration,
}

impl Member {
    /// Starts the member's threads. This must be called within a runtime.
    ///
    /// # Errors
    ///
    /// Fails if the system refuses a thread, or has no randomness.
    pub fn new(config: Config) -> Result<Self, Error> {
        let Config { keys, storage, options, settings, calls, tick, observer, stopwatch } = config;
        let keyring = Keyring::new(&keys)?;
        let host = Arc::new(Host::new(Links::new(keyring.clone())));
        let (driver, events) = Driver::new(settings.clone())?;
        let shards = Shards::new(driver.handles().clone(), host.clone(), calls)?;
        let lock_waiters = LockWaiters {
            turns: Arc::new(Semaphore::new(LOCK_WAITERS)),
            timeout: tick.saturating_mul(u32::try_from(settings.patience / 2).unwrap_or(u32::MAX)),
        };
        let keys = Arc::new(RwLock::new(keys));
        let rotation = Rotation {
            turn: Arc::default(),
            keys: keys.clone(),
            keyring: keyring.clone(),
            shards: shards.clone(),
        };
        let directory =
            Directory { storage, keys, options: options.shared()?, settings, stopwatch };
        let (workers, threads) = workers::start(&directory, shards.groups(), observer)?;
        let driving = Driving { driver, events, host, workers, lock_waiters };
        let tunnels = Tunnels::new(keyring.clone());
        Ok(Self { driving, threads, shards, keyring, tunnels, rotation, tick })
    }

    /// The way to the member's groups, and through it to all shards.
    pub fn shards(&self) -> &Shards {
        &self.shards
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
        let Self { driving, threads, shards, keyring, tick, .. } = self;
        let (host, receiver) = (driving.host.clone(), shards.clone());
        let deliver = move |message| receiver.receive(message);
        let stop = async {
            shutdown.await;
            hand_over(&shards).await;
        };
        shards.start();
        let ended = tokio::select! {
            () = stop => Ok(()),
            () = driving.run(&shards, tick, &threads) => Err(Error::Failed),
            never = net::accept(listener, keyring, deliver, tunnels) => match never {},
        };
        shards.stop();
        host.disconnect();
        let closed = spawn_blocking(|| threads.close()).await;
        ended.and(Ok(closed.ok().flatten().ok_or(Error::Failed)??))
    }
}

/// From now on the member seeks the lead of no group. Where it has that, this waits for a few seconds
/// at most until another member has taken over.
pub async fn hand_over(shards: &Shards) {
    let needs_successor = |state: &State| {
        state.leads() && state.replica.as_ref().is_some_and(|it| it.membership.voters().count() > 1)
    };
    let led =
        Vec::from_iter(shards.groups().all().into_iter().filter(|it| it.inspect(needs_successor)));
    shards.retire();
    // Its vote may be needed, so it stays until it has heard from the new leader.
    let has_successor = |state: &State| {
        !state.leads() && state.replica.as_ref().is_none_or(|it| it.leader.is_some())
    };
    let wait = led.iter().map(async |group| drop(group.state().wait_for(has_successor).await));
    let _ = timeout(HAND_OVER_TIME, join_all(wait)).await;
}
