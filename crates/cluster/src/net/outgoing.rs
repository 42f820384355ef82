//! Sends messages to the peers. A peer that is slow or absent costs bounded memory and no time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{Ping, PingPong, SendStream};
use prost::Message as _;
use shards::Message;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::Encoder;

use super::keyring::{Keyring, Ring};
use super::wire::{Broken, CONTENT_TYPE, GRPC_PROTOCOL, HANDSHAKE_TIMEOUT, IDLE, METHOD, framing};

/// Once this much waits for one link, further messages to it are dropped.
const MAX_QUEUED: usize = 24 << 20;
/// The messages that wait are written together, up to this size.
const MAX_WRITE: usize = 256 << 10;
const RECONNECT: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// A connection is given up if the peer has not answered a ping for this long. TCP itself would
/// take minutes to notice that a machine has gone.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The links to each address that was sent to lately. Dropping this ends them.
pub(crate) struct Links {
    keys: Keyring,
    /// The links for small messages, and those for bulk.
    links: [HashMap<String, Link>; 2],
    tasks: JoinSet<()>,
}

struct Link {
    messages: mpsc::UnboundedSender<Message>,
    queued: Arc<AtomicUsize>,
}

/// The other end of a [`Link`].
struct Queue {
    messages: mpsc::UnboundedReceiver<Message>,
    queued: Arc<AtomicUsize>,
}

impl Links {
    pub fn new(keys: Keyring) -> Self {
        Self { keys, links: Default::default(), tasks: JoinSet::new() }
    }

    /// Queues `message` for its recipient, or drops it. This never waits.
    pub fn send(&mut self, message: Message, runtime: &Handle) {
        let address = message.recipient();
        let [small, bulk] = &mut self.links;
        let links = if message.is_bulk() { bulk } else { small };
        if links.get(address).is_none_or(|link| link.messages.is_closed()) {
            links.retain(|_, link| !link.messages.is_closed());
            links.insert(address.into(), Link::open(address, &self.keys, &mut self.tasks, runtime));
        }
        if let Some(link) = links.get(address)
            && link.queued.load(Relaxed) < MAX_QUEUED
        {
            link.queued.fetch_add(cost(&message), Relaxed);
            let _ = link.messages.send(message);
        }
    }
}

impl Link {
    fn open(address: &str, keys: &Keyring, tasks: &mut JoinSet<()>, runtime: &Handle) -> Self {
        while tasks.try_join_next().is_some() {}
        let (sender, receiver) = mpsc::unbounded_channel();
        let queued = Arc::<AtomicUsize>::default();
        let queue = Queue { messages: receiver, queued: queued.clone() };
        tasks.spawn_on(keep_connected(address.into(), keys.clone(), queue), runtime);
        Self { messages: sender, queued }
    }
}

impl Queue {
    /// Waits for a message. Returns `None` once the link has been idle for long.
    async fn next(&mut self) -> Option<Message> {
        let message = timeout(IDLE, self.messages.recv()).await.ok()??;
        self.queued.fetch_sub(cost(&message), Relaxed);
        Some(message)
    }

    fn try_next(&mut self) -> Option<Message> {
        let message = self.messages.try_recv().ok()?;
        self.queued.fetch_sub(cost(&message), Relaxed);
        Some(message)
    }
}

fn cost(message: &Message) -> usize {
    size_of::<Message>() + message.encoded_len()
}

async fn keep_connected(address: String, keys: Keyring, mut queue: Queue) {
    let mut warned: Option<Instant> = None;
    while let Some(first) = queue.next().await {
        let Err(cause) = call(&address, &keys, first, &mut queue).await else {
            continue;
        };
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!(?address, %cause, "cannot reach a peer, and will keep trying");
        }
        // What has waited for this connection is out of date by now.
        while queue.try_next().is_some() {}
        sleep(RECONNECT).await;
    }
}

/// Connects, and sends `first` and all that follows, until the link is idle or broken, or the keys
/// change.
async fn call(
    address: &str,
    keys: &Keyring,
    first: Message,
    queue: &mut Queue,
) -> Result<(), Broken> {
    let changes = keys.changes();
    let connect = async {
        Ok::<_, Broken>(h2::client::handshake(keys.connect(address, GRPC_PROTOCOL).await?).await?)
    };
    let (mut client, mut connection) = timeout(HANDSHAKE_TIMEOUT, connect).await??;
    let pings = connection.ping_pong().ok_or("the connection cannot be pinged")?;
    let request = http::Request::post(format!("https://peer{METHOD}"));
    let request = request.header("content-type", CONTENT_TYPE).header("te", "trailers").body(())?;
    let (_reply, stream) = client.send_request(request, false)?;
    tokio::select! {
        ended = write(stream, first, queue, changes) => ended?,
        ended = &mut connection => {
            return Err(ended.map_or_else(Broken::from, |()| "the peer has hung up".into()));
        }
        Err(silent) = ping(pings) => return Err(silent),
    }
    // The peer hangs up once it has read the call to its end, so no message is lost.
    let _ = timeout(PING_TIMEOUT, connection).await;
    Ok(())
}

async fn write(
    mut stream: SendStream<Bytes>,
    first: Message,
    queue: &mut Queue,
    mut changes: watch::Receiver<Ring>,
) -> Result<(), Broken> {
    let mut framing = framing();
    let mut next = Some(first);
    while let Some(first) = next {
        let mut buffer = BytesMut::new();
        framing.encode(Bytes::from(first.encode_to_vec()), &mut buffer)?;
        while buffer.len() < MAX_WRITE
            && let Some(message) = queue.try_next()
        {
            framing.encode(Bytes::from(message.encode_to_vec()), &mut buffer)?;
        }
        // h2 would buffer without limit, so it is given only what the peer has room for.
        while !buffer.is_empty() {
            stream.reserve_capacity(buffer.len());
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx))
                    .await
                    .ok_or("the peer has ended the call")??;
            }
            let count = stream.capacity().min(buffer.len());
            stream.send_data(buffer.split_to(count).freeze(), false)?;
        }
        next = tokio::select! {
            biased;
            _ = changes.changed() => None,
            next = queue.next() => next,
        };
    }
    Ok(stream.send_data(Bytes::new(), true)?)
}

async fn ping(mut pings: PingPong) -> Result<Infallible, Broken> {
    loop {
        sleep(PING_INTERVAL).await;
        timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await??;
    }
}
