//! A server, from its bound socket to its shutdown.

use std::{net::SocketAddr, sync::Arc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::admission::Admission;
use crate::listener::{self, Connection, Listener, accept_until};
use crate::{
    Error, EtcdSettings, Transport, engine::Engine, health::Health, metrics::Metrics, service,
};

/// Further ones wait in the system's queue.
const MAX_CONNECTIONS: usize = 1280;

/// A bound socket, ready to serve a store.
pub struct Server {
    pub(crate) listener: Listener,
    pub(crate) address: SocketAddr,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) etcd: Option<EtcdSettings>,
}

impl Server {
    /// Starts listening, and raises the process's limit on open files. Needs no runtime.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this fails, fewer connections are served at a time.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (listener, address) = listener::bind(address)?;
        Ok(Self { listener, address, metrics: Arc::new(Metrics::new()), etcd: None })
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
        let mut routes = service::routes(&health)?;
        if let Some(settings) = self.etcd {
            routes = etcd::add_services(routes, db.clone(), settings)
                .map_err(|it| Error::start(it.message()))?;
        }
        let admission = Admission::new(routes.prepare(), engine, self.metrics.clone());
        self.metrics.watch(&db, admission.budget());
        let serve = |connection: Connection| {
            let (door, counted) = (admission.door(), self.metrics.count_connection());
            let served = connection
                .serve(transport.clone(), move |client, call| door.clone().serve(client, call));
            async move {
                served.await;
                drop(counted);
            }
        };
        let end = async {
            tokio::select! {
                () = shutdown => {}
                never = health.monitor() => match never {},
            }
        };
        let ((), connections) = accept_until(&listener, MAX_CONNECTIONS, end, serve).await;
        drop(listener);
        health.stop_serving().await;
        connections.drain().await;
        Ok(())
    }
}
