//! A server, from its bound socket to its shutdown.

use std::{net::SocketAddr, sync::Arc};

use etcd::Etcd;
use rpc::{Account, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::admission::Admission;
use crate::limits::Sockets;
use crate::listener::{self, Connection, Listener, accept_until};
use crate::{Error, EtcdSettings, Limits, Transport};
use crate::{engine::Engine, health::Health, metrics::Metrics, service::Service};

/// A bound socket, ready to serve a store.
pub struct Server {
    pub(crate) listener: Listener,
    pub(crate) address: SocketAddr,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) etcd: Option<EtcdSettings>,
    pub(crate) limits: Limits,
}

impl Server {
    /// Starts listening, and raises the process's limit on open files. Needs no runtime.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this fails, fewer connections are served at a time.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (listener, address) = listener::bind(address)?;
        let metrics = Arc::new(Metrics::new());
        Ok(Self { listener, address, metrics, etcd: None, limits: Limits::default() })
    }

    /// Sets other limits than the documented ones, so that a test can reach them quickly.
    #[doc(hidden)]
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// With settings, also speaks etcd's API on the same port.
    #[must_use]
    pub fn etcd_api(self, etcd: Option<EtcdSettings>) -> Self {
        Self { etcd, ..self }
    }

    /// The address listened on, with the port that the system chose in place of port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Listens for plain HTTP requests for `/metrics` and `/healthz`. Returns the address, and a
    /// task that answers them for as long as it is run.
    pub fn bind_metrics(
        &self,
        address: SocketAddr,
    ) -> Result<(SocketAddr, impl Future<Output = ()> + Send + use<>), Error> {
        let (listener, address) = listener::bind(address)?;
        Ok((address, self.metrics.clone().serve(listener)))
    }

    /// Serves `db` until `shutdown` completes. Calls under way then get three seconds, after which
    /// their connections are cut. Closing `db` is left to the caller.
    pub async fn serve(
        self,
        db: Arc<lsm::Db>,
        transport: Transport,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let listener = self.listener.join_runtime()?;
        let health = Health::new(db.clone()).await;
        let engine = Arc::new(Engine::new(db.clone(), health.clone(), transport.owner)?);
        let etcd = self.etcd.map(|settings| Etcd::open(db.clone(), settings, self.limits.leases));
        let etcd = etcd.transpose().map_err(|it| Error::start(it.message()))?;
        let memory = Pool::new(self.limits.memory());
        let sockets = Sockets::within(self.limits.open_files);
        self.metrics.watch(&db, memory.clone(), etcd.as_ref().map(Etcd::chore_failures));
        let admission = Arc::new(Admission {
            service: Service::new(&health)?,
            etcd,
            engine,
            metrics: self.metrics,
            account: Account::new(memory, self.limits.patience),
            connections: Pool::new(sockets.served),
            anonymous: 0.into(),
        });
        let serve = |connection: Connection| {
            let probation = connection.put_on_probation();
            admission.clone().serve(connection, probation, transport.clone())
        };
        let end = async {
            tokio::select! {
                () = shutdown => {}
                never = health.monitor() => match never {},
            }
        };
        let ((), connections) = accept_until(&listener, sockets.open, end, serve).await;
        drop(listener);
        health.stop_serving().await;
        connections.drain().await;
        Ok(())
    }
}
