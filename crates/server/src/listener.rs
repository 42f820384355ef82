//! Accepts connections, speaks TLS and HTTP/2 on them, and ends them at shutdown.

use std::{convert::Infallible, net::SocketAddr, pin::pin, time::Duration};

use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio::{sync::watch, task::JoinSet};
use tonic::body::Body;

use crate::access::ClientId;
use crate::{Error, Transport};

const BACKLOG: i32 = 1024;
const MAX_CALLS_PER_CONNECTION: u32 = 512;
/// What a call, and a connection, may have sent that has not been read.
const CALL_WINDOW: u32 = 128 << 10;
const CONNECTION_WINDOW: u32 = 256 << 10;
const SEND_BUFFER: usize = 64 << 10;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What every HTTP/2 client sends first.
const PREFACE_LEN: usize = 24;
/// Pings find dead peers, whose calls would otherwise keep their slots.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// Replies are gathered into writes of up to one TLS record.
const WRITE_BUFFER: usize = 16 << 10;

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

/// Needs no runtime. Returns the address too, with the port that the system chose in place of 0.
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
}

/// Serves up to `most` connections at a time, until `end` completes.
pub(crate) async fn accept_until<T, F: Future<Output = ()> + Send + 'static>(
    listener: &TcpListener,
    most: usize,
    end: impl Future<Output = T>,
    serve: impl Fn(Connection) -> F,
) -> (T, Connections) {
    let (mut tasks, stop, mut end) = (JoinSet::new(), watch::Sender::new(()), pin!(end));
    loop {
        tokio::select! {
            output = &mut end => return (output, Connections { tasks, stop }),
            Some(_) = tasks.join_next() => {}
            socket = accept(listener), if tasks.len() < most => {
                tasks.spawn(serve(Connection { socket, stop: stop.subscribe() }));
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

impl Connection {
    /// Has `answer` serve each call. It is told whose certificate the client has shown, if any.
    pub async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
        self,
        transport: Transport,
        answer: impl Fn(Option<ClientId>, Request<Incoming>) -> F + Send + 'static,
    ) {
        let Self { socket, stop } = self;
        // Without it replies are slower, but still right.
        let _ = socket.set_nodelay(true);
        let Some(tls) = transport.tls else {
            return speak_http2(socket, stop, move |request| answer(None, request)).await;
        };
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(stream)) => {
                let chain = stream.get_ref().1.peer_certificates();
                let client = chain.and_then(<[_]>::first).and_then(ClientId::of);
                speak_http2(stream, stop, move |request| answer(client, request)).await;
            }
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }
}

async fn speak_http2<F: Future<Output = Response<Body>> + Send + 'static>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut stop: watch::Receiver<()>,
    answer: impl Fn(Request<Incoming>) -> F + Send + 'static,
) {
    // Pings begin only after the preface, so a silent peer would keep its slot for ever.
    let mut preface = [0; PREFACE_LEN];
    if !matches!(timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut preface)).await, Ok(Ok(_))) {
        return tracing::debug!("a peer did not begin to speak HTTP/2");
    }
    // HTTP/2 flushes after each reply. A pipe that this same task empties makes one write of many.
    let ((input, mut output), (pipe, written)) = (io::split(stream), io::duplex(WRITE_BUFFER));
    let stream = io::join(std::io::Cursor::new(preface).chain(input), pipe);
    let send = async move {
        io::copy_buf(&mut BufReader::with_capacity(WRITE_BUFFER, written), &mut output).await?;
        output.shutdown().await
    };

    let service = service_fn(move |request| {
        let response = answer(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .initial_stream_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(SEND_BUFFER)
        .serve_connection(TokioIo::new(stream), service);
    let speak = async move {
        let mut connection = pin!(connection);
        tokio::select! {
            ended = &mut connection => ended,
            _ = stop.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let mut send = pin!(send);
    let ended = tokio::select! {
        biased;
        ended = speak => ended,
        sent = &mut send => return tracing::debug!(error = ?sent.err(), "a connection ended"),
    };
    let _ = timeout(SHUTDOWN_GRACE, send).await;
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection failed");
    }
}
