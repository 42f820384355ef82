//! Accepts connections, and ends them at shutdown.

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio::{sync::watch, task::JoinSet};

use crate::{Error, Transport, admission::Admission, health::Health, service};

/// Together with the engine's 512 files, this stays within the usual limits on descriptors.
const MAX_CONNECTIONS: usize = 256;
const MAX_CALLS_PER_CONNECTION: u32 = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What every HTTP/2 client sends first.
const PREFACE_LEN: usize = 24;
/// Pings find dead peers, whose scans would otherwise keep their slots.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

/// A bound socket, ready to serve a store.
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    transport: Transport,
}

impl Server {
    /// Starts listening. Needs no runtime.
    pub fn bind(address: SocketAddr, transport: Transport) -> Result<Self, Error> {
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, transport })
        };
        bind().map_err(|cause| Error::Listen { address, cause })
    }

    /// The address listened on, with the port that the system chose in place of port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves `db` until `shutdown` completes. Calls under way then get three seconds, after which
    /// their connections are cut. Closing `db` is left to the caller.
    pub async fn serve(
        self,
        db: Arc<lsm::Db>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let listener = TcpListener::from_std(self.listener).map_err(Error::start)?;
        let health = Health::new(db.clone()).await;
        let calls = Admission::new(service::routes(db, health.clone())?);
        let stop = watch::Sender::new(());
        let mut connections = JoinSet::new();
        let (mut shutdown, mut monitor) = (pin!(shutdown), pin!(health.monitor()));
        loop {
            tokio::select! {
                () = &mut shutdown => break,
                never = &mut monitor => match never {},
                Some(_) = connections.join_next() => {}
                socket = accept(&listener), if connections.len() < MAX_CONNECTIONS => {
                    let connection = Connection { calls: calls.clone(), stop: stop.subscribe() };
                    connections.spawn(connection.serve(socket, self.transport.clone()));
                }
            }
        }
        drop(listener);
        health.stop_serving().await;
        drop(stop);
        let drained = async { while connections.join_next().await.is_some() {} };
        if timeout(SHUTDOWN_GRACE, drained).await.is_err() {
            tracing::warn!(connections = connections.len(), "cutting unfinished connections");
            connections.shutdown().await;
        }
        Ok(())
    }
}

/// A failure to accept, such as a lack of descriptors, passes; it must not end the server.
async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(ACCEPT_RETRY).await;
    }
}

struct Connection {
    calls: Admission,
    stop: watch::Receiver<()>,
}

impl Connection {
    async fn serve(self, socket: TcpStream, transport: Transport) {
        // Without it replies are slower, but still right.
        let _ = socket.set_nodelay(true);
        let Some(tls) = transport.0 else { return self.speak_http2(socket).await };
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(stream)) => self.speak_http2(stream).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }

    async fn speak_http2(self, mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        // Pings begin only after the preface, so a silent peer would keep its slot for ever.
        let mut preface = [0; PREFACE_LEN];
        if !matches!(timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut preface)).await, Ok(Ok(_))) {
            return tracing::debug!("a peer did not begin to speak HTTP/2");
        }
        let (input, output) = io::split(stream);
        let stream = io::join(std::io::Cursor::new(preface).chain(input), output);

        let Self { calls, mut stop } = self;
        let service = service_fn(move |request| {
            let calls = calls.clone();
            async move { Ok::<_, Infallible>(calls.serve(request).await) }
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        let ended = tokio::select! {
            ended = &mut connection => ended,
            _ = stop.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a connection failed");
        }
    }
}
