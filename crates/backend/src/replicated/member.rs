//! A member as its server sees it, through the lives of its stores.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cluster::{Config, Handle, LOCK_WAITERS, Rotation, TICK, Tunnel, Tunnels};
use lsm::storage::Storage;
use lsm::{KeyFile, Options};
use machine::ClientId;
use replication::{GroupId, Keys, Settings};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::follower::Follower;
use super::roster::{Addresses, Roster};
use super::upkeep::{self, Backends};
use crate::error::{Error, Result};
use crate::group::PATIENCE;
use crate::interface::{Backend, EtcdOptions};
use crate::relay::Relay;

/// The most threads of the runtime's blocking pool that a member uses. One does the chores.
pub const MEMBER_THREADS: usize = LOCK_WAITERS + 1;
/// The group that holds all keys.
const GROUP: GroupId = 0;
/// How often a call that waits for the member looks whether it is ready.
const POLL: Duration = Duration::from_millis(20);

/// Where a member keeps its store and its logs. It opens, creates and replaces them by itself.
pub struct MemberStore {
    storage: Arc<dyn Storage>,
    keys: Keys,
    options: Options,
}

impl MemberStore {
    /// The directory `storage`, under the cluster's `key`. After a rotation that did not finish, its
    /// files and its peers may still have the `previous` one.
    ///
    /// # Errors
    ///
    /// Fails if a key file names witnesses.
    pub fn new(
        storage: Arc<dyn Storage>,
        key: KeyFile,
        previous: Option<KeyFile>,
        options: Options,
    ) -> io::Result<Self> {
        if previous.iter().chain([&key]).any(|key| key.witnesses().is_some()) {
            let message = "a cluster's member cannot have witnesses; `witness set --none` takes a \
                           store from its witnesses, and writes a key file without them";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Self { storage, keys: Keys::new(key, previous), options })
    }
}

/// One process's part in a cluster.
pub struct Member {
    group: Handle,
    backends: Backends,
    tunnels: Tunnels,
    rotation: Rotation,
    roster: Roster,
    is_cut_off: AtomicBool,
}

impl Member {
    /// Makes a member, and the task that runs it. Its peers come to `listener`, and their tunnels go
    /// to `tunnels`. The task ends once `stop` completes, and then closes the store.
    ///
    /// # Errors
    ///
    /// Fails if the memory budget is out of range, or if the system refuses a thread or randomness.
    pub fn new<Stop: Future<Output = ()>>(
        MemberStore { storage, keys, options }: MemberStore,
        etcd: Option<EtcdOptions>,
        addresses: Addresses,
        (listener, tunnels): (TcpListener, mpsc::Sender<Tunnel>),
        stop: Stop,
    ) -> Result<(Arc<Self>, impl Future<Output = Result<(), cluster::Error>> + use<Stop>)> {
        let settings = Settings::new(options.budget()?);
        let most_operations = settings.most_operations;
        let (backend, backends) = watch::channel(None);
        let mut follower = Follower::new(etcd, backend);
        let config = Config {
            keys,
            groups: [(GROUP, storage)].into(),
            options,
            settings,
            tick: TICK,
            observer: Box::new(move |group, machine, done| follower.follow(group, machine, done)),
        };
        let driven = cluster::Member::new(config).map_err(Error::system)?;
        let group = driven.group(GROUP).ok_or(Error::Stopped)?;
        let member = Arc::new(Self {
            roster: Roster::new(group.clone(), driven.tunnels(), addresses, most_operations)
                .map_err(Error::system)?,
            group,
            backends,
            tunnels: driven.tunnels(),
            rotation: driven.rotation(),
            is_cut_off: AtomicBool::new(true),
        });
        let this = member.clone();
        let task = async move {
            let Self { group, backends, is_cut_off, .. } = &*this;
            let keep_revisions = etcd.and_then(|etcd| etcd.keep_revisions);
            let until_stopped = async {
                tokio::select! {
                    () = stop => {}
                    never = upkeep::watch_leader(group, backends, is_cut_off) => match never {},
                    never = upkeep::do_chores(backends, keep_revisions) => match never {},
                }
            };
            driven.run(listener, tunnels, until_stopped).await
        };
        Ok((member, task))
    }

    /// The backend on the member's store, while the member is ready. One that is still catching up
    /// would keep its clients waiting, and leave their writes in doubt.
    pub fn backend(&self) -> Option<Arc<dyn Backend>> {
        let backend = self.backends.borrow().clone()?;
        (self.group.inspect(|state| state.is_ready) && backend.prefix().is_ok()).then_some(backend)
    }

    /// Waits for a [`backend`](Self::backend), so that a member's restart fails no call.
    ///
    /// # Errors
    ///
    /// Fails if the member is not ready within five seconds.
    pub async fn wait_for_backend(&self) -> Result<Arc<dyn Backend>> {
        let wait = async {
            loop {
                match self.backend() {
                    Some(backend) => return backend,
                    None => sleep(POLL).await,
                }
            }
        };
        timeout(PATIENCE, wait).await.map_err(|_| Error::NO_REPLICA)
    }

    /// Whether the member has had no leader since its start, or for about a second.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Relaxed)
    }

    /// The way to the member's group, for its state and for what the owner asks of it.
    pub fn group(&self) -> &Handle {
        &self.group
    }

    /// The way to change the member's keys.
    pub fn rotation(&self) -> &Rotation {
        &self.rotation
    }

    /// What this member and its peers say about themselves.
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// A relay for one connection of `client`. It keeps a connection to the last leader only.
    pub fn relay(&self, client: Option<ClientId>) -> Relay {
        Relay::new(self.tunnels.clone(), client, 1)
    }
}
