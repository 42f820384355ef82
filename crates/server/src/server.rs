//! A server, from its bound socket to its shutdown.

use std::{io, net::SocketAddr, sync::Arc};

use backend::{Backend, EtcdOptions, Local};
use etcd::{Etcd, Settings as EtcdSettings};
use lsm::{Db, Options};
use rpc::{Account, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::admission::Admission;
use crate::call::Node;
use crate::error::Error;
use crate::limits::{Limits, Sockets};
use crate::monitor::{Health, Metrics};
use crate::net::Transport;
use crate::net::listener::{self, Connection, Listener, accept_until};
use crate::sealed::{self, Opening, OwnerCa};
use crate::service::Service;

/// A bound socket, ready to serve a store.
pub struct Server {
    listener: Listener,
    address: SocketAddr,
    metrics: Arc<Metrics>,
    etcd: Option<EtcdSettings>,
    limits: Limits,
}

/// The result of an unsealing: all that [`Server::serve`] takes.
#[non_exhaustive]
pub struct Unsealed {
    /// The server, still listening on the same socket.
    pub server: Server,
    /// The open store.
    pub db: Db,
    /// Mutual TLS, under the owner's certificate for the attested key.
    pub transport: Transport,
}

impl Server {
    /// Starts listening, and raises the process's limit on open files. It needs no runtime.
    ///
    /// # Errors
    ///
    /// [`Error::Listen`] if the address is taken or not allowed.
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
    ///
    /// # Errors
    ///
    /// [`Error::Listen`] if the address is taken or not allowed.
    pub fn bind_metrics(
        &self,
        address: SocketAddr,
    ) -> Result<(SocketAddr, impl Future<Output = ()> + Send + use<>), Error> {
        let (listener, address) = listener::bind(address)?;
        Ok((address, self.metrics.clone().serve(listener)))
    }

    /// Offers only attestation and unsealing, until someone sends what `open` needs to open the
    /// store. The outer error of `open` is for storage that cannot be set up.
    ///
    /// Returns `None` if `shutdown` completes first. The server that it returns must be served on
    /// the same runtime.
    ///
    /// # Errors
    ///
    /// [`Error::Start`] if the socket cannot join the runtime. A failed unsealing is reported only
    /// to whoever has tried it.
    pub async fn wait_for_owner(
        self,
        options: Options,
        open: impl Fn(Opening) -> io::Result<lsm::Result<Db>> + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Option<Unsealed>, Error> {
        self.wait_for_holder_of(None, options, open, shutdown).await
    }

    /// Like [`wait_for_owner`](Self::wait_for_owner). Given an `owner`, it refuses everyone else,
    /// and neither opens nor fetches anything for them.
    ///
    /// # Errors
    ///
    /// Those of [`wait_for_owner`](Self::wait_for_owner).
    pub async fn wait_for_holder_of(
        self,
        owner: Option<OwnerCa>,
        options: Options,
        open: impl Fn(Opening) -> io::Result<lsm::Result<Db>> + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Option<Unsealed>, Error> {
        let listener = self.listener.join_runtime()?;
        let opened =
            sealed::wait_until_unsealed(&listener, owner, options, Box::new(open), shutdown).await;
        let server = Self { listener: Listener::Joined(listener), ..self };
        Ok(opened.map(|(db, transport, etcd)| Unsealed {
            server: server.etcd_api(etcd),
            db,
            transport,
        }))
    }

    /// Serves `db` until `shutdown` completes. Calls under way then get three seconds, after which
    /// their connections are cut. Closing `db` is left to the caller.
    ///
    /// # Errors
    ///
    /// [`Error::Start`] if the stored rights or etcd's history cannot be read, or if the system
    /// refuses something that the server needs.
    pub async fn serve(
        self,
        db: Arc<Db>,
        transport: Transport,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let listener = self.listener.join_runtime()?;
        let health = Health::new(db.clone()).await;
        let etcd_options = self.etcd.as_ref().map(|settings| EtcdOptions {
            keep_revisions: settings.keep_revisions,
            most_leases: self.limits.leases,
        });
        let backend: Arc<dyn Backend> =
            Arc::new(Local::open(db.clone(), etcd_options).map_err(Error::start)?);
        let etcd = self.etcd.and_then(|settings| Etcd::new(backend.clone(), db.clone(), settings));
        let memory = Pool::new(self.limits.memory());
        let sockets = Sockets::within(self.limits.open_files);
        self.metrics.watch(&db, memory.clone(), backend.feed());
        let node = Arc::new(Node::new(backend, db, health.clone(), transport.owner)?);
        let admission = Arc::new(Admission {
            service: Service::new(&health)?,
            etcd,
            node,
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
