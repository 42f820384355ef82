//! Accepts connections, speaks TLS and HTTP on them, and ends them at shutdown.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use backend::{Arrival, read_preamble};
use cluster::Tunnel;
use hyper::{Request, Response};
use machine::ClientId;
use rpc::{Account, Exchange, Patience, Pool};
use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tonic::{Status, body::Body};

use super::{identity, transport::Transport};
use crate::error::{Error, sealed};
use crate::limits;

const BACKLOG: i32 = 1024;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// A connection that is refused stays this long, so that its first calls are told why.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// A listening socket. It joins a runtime only once, because Gramine reports no more connections to
/// one that joins again without first having run dry.
pub(crate) enum Listener {
    Bound(std::net::TcpListener),
    Joined(TcpListener),
}

impl Listener {
    pub fn join_runtime(self) -> Result<TcpListener, Error> {
        match self {
            Self::Bound(listener) => TcpListener::from_std(listener).map_err(Error::start),
            Self::Joined(listener) => Ok(listener),
        }
    }
}

/// Starts listening, which needs no runtime. Returns the address too, with the port that the system chose in place of 0.
pub(crate) fn bind(address: SocketAddr) -> Result<(Listener, SocketAddr), Error> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        // With the default backlog, some of a burst of clients would have to try again.
        let _ = rustix::net::listen(&listener, BACKLOG);
        listener.local_addr().map(|address| (Listener::Bound(listener), address))
    };
    bind().map_err(|cause| Error::Listen { address, cause })
}

/// The connections that were open when accepting ended.
pub(crate) struct Connections {
    tasks: JoinSet<()>,
    stop: watch::Sender<()>,
}

pub(crate) struct Connection {
    pub socket: TcpStream,
    stop: watch::Receiver<()>,
    is_on_probation: Arc<AtomicBool>,
}

/// While this lives, its connection may be ended to make room for a newer one. So peers that never
/// show who they are cannot keep out those who do.
pub(crate) struct Probation(Arc<AtomicBool>);

impl Drop for Probation {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

/// Serves up to `most` connections at a time, until `end` completes.
pub(crate) async fn accept_until<T, F: Future<Output = ()> + Send + 'static>(
    listener: &TcpListener,
    most: usize,
    end: impl Future<Output = T>,
    serve: impl Fn(Connection) -> F,
) -> (T, Connections) {
    let mut tasks = JoinSet::new();
    let stop = watch::Sender::new(());
    let mut end = pin!(end);
    let mut newcomers = VecDeque::<(Arc<AtomicBool>, AbortHandle)>::new();
    loop {
        while newcomers.front().is_some_and(|(is_on_probation, _)| !is_on_probation.load(Relaxed)) {
            newcomers.pop_front();
        }
        if tasks.len() >= most
            && let Some((_, oldest)) = newcomers.pop_front()
        {
            oldest.abort();
        }
        tokio::select! {
            output = &mut end => return (output, Connections { tasks, stop }),
            Some(_) = tasks.join_next() => {}
            socket = accept(listener), if tasks.len() < most => {
                let flag = Arc::<AtomicBool>::default();
                let stop = stop.subscribe();
                let task = serve(Connection { socket, stop, is_on_probation: flag.clone() });
                newcomers.push_back((flag, tasks.spawn(task)));
            }
        }
    }
}

/// Serves the tunnels through which other members relay calls, until `end` completes.
pub(crate) async fn serve_tunnels_until<F: Future<Output = ()> + Send + 'static>(
    mut tunnels: mpsc::Receiver<Tunnel>,
    end: impl Future<Output = ()>,
    serve: impl Fn(Peer, Arrival) -> F + Clone + Send + 'static,
) -> Connections {
    let mut tasks = JoinSet::new();
    let stop = watch::Sender::new(());
    let mut end = pin!(end);
    loop {
        tokio::select! {
            () = &mut end => return Connections { tasks, stop },
            Some(_) = tasks.join_next() => {}
            Some(mut tunnel) = tunnels.recv() => {
                let (stop, serve) = (stop.subscribe(), serve.clone());
                tasks.spawn(async move {
                    let named = timeout(HANDSHAKE_TIMEOUT, read_preamble(&mut tunnel)).await;
                    if let Ok(Ok((client, arrival))) = named {
                        let (stream, common_name, local_url) = (Box::new(tunnel), "".into(), "".into());
                        serve(Peer { client, common_name, local_url, stream, stop }, arrival).await;
                    }
                });
            }
        }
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

impl Connections {
    /// Gives calls that are under way a moment, and then cuts their connections.
    pub async fn drain(self) {
        let Self { mut tasks, stop } = self;
        drop(stop);
        let drained = async { while tasks.join_next().await.is_some() {} };
        if timeout(SHUTDOWN_GRACE, drained).await.is_err() {
            tracing::warn!(connections = tasks.len(), "cutting unfinished connections");
            tasks.shutdown().await;
        }
    }
}

/// A connection whose handshake, if it has TLS, is over.
pub(crate) struct Peer {
    /// Whose certificate it has shown, if any.
    pub client: Option<ClientId>,
    /// The common name in that certificate, or nothing.
    pub common_name: Arc<str>,
    /// The scheme and the address that it has connected to. A tunnel has none.
    pub local_url: Arc<str>,
    stream: Box<dyn Stream>,
    stop: watch::Receiver<()>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection {
    /// Lets the connection be ended for a newer one. Call this before its task is started.
    pub fn put_on_probation(&self) -> Probation {
        self.is_on_probation.store(true, Relaxed);
        Probation(self.is_on_probation.clone())
    }

    /// Runs the TLS handshake, if the transport has one. Returns `None` if it fails.
    pub async fn handshake(self, transport: Transport) -> Option<Peer> {
        let Self { socket, stop, .. } = self;
        // If this fails, replies are slower, but still right.
        let _ = socket.set_nodelay(true);
        // HTTP/1.1 has no pings, so only this ends the watch of a client that has vanished.
        let _ = set_socket_keepalive(&socket, true).and(set_tcp_keepidle(&socket, KEEPALIVE_TIME));
        let scheme = if transport.tls.is_some() { "https" } else { "http" };
        let local_url = format!("{scheme}://{}", socket.local_addr().ok()?).into();
        let Some(tls) = transport.tls else {
            let (stream, common_name) = (Box::new(socket), "".into());
            return Some(Peer { client: None, common_name, local_url, stream, stop });
        };
        let accept = tls.read().accept(socket);
        let handshake = timeout(HANDSHAKE_TIMEOUT, accept).await;
        let stream = handshake
            .unwrap_or_else(|late| Err(late.into()))
            .inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
            .ok()?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let client = certificate.and_then(identity::of_certificate);
        let common_name = certificate.and_then(identity::common_name).unwrap_or_default().into();
        Some(Peer { client, common_name, local_url, stream: Box::new(stream), stop })
    }

    /// Serves someone who is not known yet, within a little memory of the connection's own. A call
    /// whose path lacks the `prefix` is told that the server is sealed.
    pub async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
        self,
        transport: Transport,
        prefix: &'static str,
        answer: impl Fn(Request<Body>) -> F + Send + Sync + 'static,
    ) {
        let Some(peer) = self.handshake(transport).await else { return };
        let answer = Arc::new(answer);
        let forward = |exchange: Exchange| {
            let answer = answer.clone();
            async move {
                if !exchange.is_grpc() || !exchange.uri().path().starts_with(prefix) {
                    return Err(sealed());
                }
                exchange.forward(move |request| answer(request)).await
            }
        };
        peer.serve(strangers_account(), forward).await;
    }
}

impl Peer {
    /// Has `answer` serve each call.
    pub async fn serve<F: Future<Output = rpc::Result<()>> + Send + 'static>(
        self,
        account: Account,
        answer: impl Fn(Exchange) -> F,
    ) {
        let Self { stream, mut stop, .. } = self;
        rpc::serve(stream, account, async move { drop(stop.changed().await) }, answer).await;
    }

    /// Fails the calls that the client makes at once, and ends the connection.
    pub async fn refuse(self, refusal: Status) {
        let answer = |_| std::future::ready(Err(refusal.clone()));
        let refused = rpc::serve(self.stream, strangers_account(), sleep(REFUSAL_TIME), answer);
        let _ = timeout(2 * REFUSAL_TIME, refused).await;
    }
}

fn strangers_account() -> Account {
    Account::new(Pool::new(limits::STRANGERS_MEMORY), Patience::default())
}
