//! A TCP proxy on loopback, which stands for one endpoint of a server and can fail in several ways.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Forward,
    /// Accepts connections and passes nothing on, like a paused process.
    Silent,
    /// Passes requests on, and drops what the server sends.
    DropReplies,
}

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
    task: JoinHandle<()>,
}

struct State {
    mode: watch::Sender<Mode>,
    connections: AtomicUsize,
    /// Where peers' tunnels go, if not to the server.
    diversion: OnceLock<SocketAddr>,
    /// What clients have sent.
    received: watch::Sender<Vec<u8>>,
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(State {
            mode: watch::Sender::new(Mode::Forward),
            connections: AtomicUsize::new(0),
            diversion: OnceLock::new(),
            received: watch::Sender::default(),
        });
        Self { url, state: state.clone(), task: tokio::spawn(accept(listener, server, state)) }
    }

    pub fn set(&self, mode: Mode) {
        self.state.mode.send_replace(mode);
    }

    /// A host can tell a tunnel from the other connections of peers, by its first bytes.
    pub fn divert_tunnels(&self, to: SocketAddr) {
        self.state.diversion.set(to).unwrap();
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub fn bytes_received(&self) -> usize {
        self.state.received.borrow().len()
    }

    /// Waits until clients have sent `text` at least `times` times.
    pub async fn receives(&self, text: &str, times: usize) {
        let count =
            |bytes: &[u8]| bytes.windows(text.len()).filter(|it| *it == text.as_bytes()).count();
        self.state.received.subscribe().wait_for(|bytes| count(bytes) >= times).await.unwrap();
    }

    /// Closes the port and every connection.
    pub fn kill(&self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        state.connections.fetch_add(1, SeqCst);
        let state = state.clone();
        connections.spawn(async move {
            let mut server = server;
            if let Some(diversion) = state.diversion.get() {
                let mut hello = [0; 2048];
                let _ = client.peek(&mut hello).await;
                if String::from_utf8_lossy(&hello).contains("sealstone-tunnel") {
                    server = *diversion;
                }
            }
            let Ok(mut server) = TcpStream::connect(server).await else { return };
            client.set_nodelay(true).unwrap();
            server.set_nodelay(true).unwrap();
            let (from_client, to_client) = client.split();
            let (from_server, to_server) = server.split();
            tokio::select! {
                () = relay(from_client, to_server, &state, true) => {}
                () = relay(from_server, to_client, &state, false) => {}
            }
        });
    }
}

async fn relay(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, state: &State, is_request: bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = from.read(&mut buffer).await {
        let mode = *state.mode.borrow();
        let passes = mode == Mode::Forward || (mode == Mode::DropReplies && is_request);
        if passes && to.write_all(&buffer[..len]).await.is_err() {
            return;
        }
        if is_request {
            state.received.send_modify(|bytes| bytes.extend(&buffer[..len]));
        }
    }
}
