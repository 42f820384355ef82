//! A member as its server sees it, through the lives of its stores.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cluster::{Config, LOCK_WAITERS, Rotation, TICK, Tunnel, Tunnels, Work};
use lsm::storage::Storage;
use lsm::{Db, KeyFile, Options};
use machine::ClientId;
use replication::{Keys, Rules, Settings};
use rpc::{Pool, Quota};
use shards::{Handle, Shards};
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
/// How often a call that waits for the member looks whether it is ready.
const POLL: Duration = Duration::from_millis(20);

/// Where a member keeps its store and its logs. It opens, creates and replaces them by itself.
pub struct MemberStore {
    storage: Arc<dyn Storage>,
    keys: Keys,
    options: Options,
    cluster: Option<u64>,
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
        Ok(Self { storage, keys: Keys::new(key, previous), options, cluster: None })
    }

    /// With an id, the member joins no other cluster, whatever its disk holds and whoever calls it.
    #[must_use]
    pub fn only_in(self, cluster: Option<u64>) -> Self {
        Self { cluster, ..self }
    }
}

/// What a member lets the calls to its shards use. See [`shards::Settings`].
pub struct Shares {
    /// The memory for clients.
    pub memory: Pool,
    /// The threads that read.
    pub threads: Pool,
    /// The memory of prepared transactions, for a store with this budget.
    pub prepared: fn(usize) -> Quota,
}

/// One process's part in a cluster.
pub struct Member {
    shards: Shards,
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
        MemberStore { storage, keys, options, cluster }: MemberStore,
        etcd: EtcdOptions,
        addresses: Addresses,
        Shares { memory, threads, prepared }: Shares,
        (listener, tunnels): (TcpListener, mpsc::Sender<Tunnel>),
        stop: Stop,
    ) -> Result<(Arc<Self>, impl Future<Output = Result<(), cluster::Error>> + use<Stop>)> {
        let budget = options.budget()?;
        let mut settings = Settings::new(budget);
        settings.cluster = cluster;
        let (prepared, patience) = (prepared(budget), settings.patience);
        let most_operations = settings.most_operations;
        let (backend, backends) = watch::channel(None);
        let mut follower = Follower::new(etcd.clone(), backend);
        let (meters, has_stored) = (etcd.meters.clone(), follower.has_stored.clone());
        let config = Config {
            keys,
            storage,
            options,
            settings,
            calls: shards::Settings {
                memory,
                threads,
                prepared,
                patience,
                rules: Rules::default(),
            },
            tick: TICK,
            observer: Box::new(move |group, machine, done| follower.follow(group, machine, done)),
            stopwatch: Arc::new(move |work, time| match work {
                Work::LogSync => meters.log_syncs.observe(time.as_secs_f64()),
                Work::Apply => meters.applies.observe(time.as_secs_f64()),
            }),
        };
        let driven = cluster::Member::new(config).map_err(Error::system)?;
        let shards = driven.shards().clone();
        let member = Arc::new(Self {
            roster: Roster::new(shards.clone(), driven.tunnels(), addresses, most_operations)
                .map_err(Error::system)?,
            shards,
            backends,
            tunnels: driven.tunnels(),
            rotation: driven.rotation(),
            is_cut_off: AtomicBool::new(true),
        });
        let this = member.clone();
        let task = async move {
            let Self { backends, is_cut_off, .. } = &*this;
            let group = this.group();
            let until_stopped = async {
                tokio::select! {
                    () = stop => {}
                    never = upkeep::watch_leader(group, backends, is_cut_off, &etcd.meters) => match never {},
                    never = upkeep::do_chores(backends) => match never {},
                    never = upkeep::store_settings(group, etcd.given, &has_stored) => match never {},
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
        (self.group().inspect(|state| state.is_ready) && backend.prefix().is_ok())
            .then_some(backend)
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

    /// The first group, which has the members, the rights and etcd's keys.
    pub fn group(&self) -> &Handle {
        self.shards.groups().first()
    }

    /// The way to all shards.
    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    /// The engines of the shards that this member holds, beside the first group's.
    pub fn shard_engines(&self) -> Vec<Arc<Db>> {
        let shards = self.shards.groups().all().into_iter().skip(1);
        shards.filter_map(|shard| Some(shard.local()?.machine.db().clone())).collect()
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
