//! Takes the peers' connections, and reads their messages.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use prost::Message as _;
use shards::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;

use super::connection::Connection;
use super::keyring::Keyring;
use super::tunnel::Tunnel;
use super::wire::{
    Broken, CONTENT_TYPE, HANDSHAKE_TIMEOUT, IDLE, METHOD, TUNNEL_PROTOCOL, framing,
};

/// Anyone can connect, and a host can leave a peer's connections half open. So only this many may
/// be at their handshake, and as many past it.
const MAX_CONNECTIONS: usize = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// This much may be on its way from one peer.
const WINDOW: u32 = 8 << 20;
const MAX_FRAME: u32 = 1 << 20;

/// Hands each message of an authenticated peer to `deliver`, and each of its tunnels to `tunnels`.
/// Dropping this ends the other connections.
pub(crate) async fn accept(
    listener: TcpListener,
    keys: Keyring,
    deliver: impl Fn(Message) + Clone + Send + Sync + 'static,
    tunnels: mpsc::Sender<Tunnel>,
) -> Infallible {
    let (mut strangers, mut peers) = (Tasks::default(), Tasks::default());
    loop {
        tokio::select! {
            // A finished handshake must leave the strangers before a newcomer can push it out.
            biased;
            Some(opened) = strangers.running.join_next() => match opened {
                Ok(Some(Opened::Call(call))) => peers.spawn(serve(*call, deliver.clone())),
                Ok(Some(Opened::Tunnel(tunnel))) => drop(tunnels.try_send(*tunnel)),
                _ => {}
            },
            Some(_) = peers.running.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => strangers.spawn(open(socket, keys.clone())),
                // A lack of descriptors passes, and must not end the member.
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a peer's connection");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
}

/// A bounded number of connections. The oldest gives way, so silent ones keep no newcomer out.
struct Tasks<T> {
    running: JoinSet<Option<T>>,
    by_age: VecDeque<AbortHandle>,
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self { running: JoinSet::new(), by_age: VecDeque::new() }
    }
}

impl<T: Send + 'static> Tasks<T> {
    fn spawn(&mut self, work: impl Future<Output = Result<T, Broken>> + Send + 'static) {
        self.by_age.retain(|task| !task.is_finished());
        if self.by_age.len() >= MAX_CONNECTIONS {
            self.by_age.pop_front().iter().for_each(AbortHandle::abort);
        }
        let log = |cause| tracing::debug!(%cause, "a connection from a peer has ended");
        self.by_age.push_back(self.running.spawn(async move { work.await.map_err(log).ok() }));
    }
}

/// A connection from a peer that has shown the key.
enum Opened {
    Call(Box<Call>),
    Tunnel(Box<Tunnel>),
}

/// The one call of a connection.
struct Call {
    connection: h2::server::Connection<Connection, Bytes>,
    request: http::Request<RecvStream>,
    reply: SendResponse<Bytes>,
}

async fn open(socket: TcpStream, keys: Keyring) -> Result<Opened, Broken> {
    socket.set_nodelay(true)?;
    let open = async {
        let stream = keys.accept(socket).await?;
        if stream.protocol() == Some(TUNNEL_PROTOCOL) {
            return Ok(Opened::Tunnel(Box::new(stream)));
        }
        let mut connection = h2::server::Builder::new()
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_concurrent_streams(1)
            .handshake(stream)
            .await?;
        let (request, reply) = connection.accept().await.ok_or("the peer has made no call")??;
        Ok(Opened::Call(Box::new(Call { connection, request, reply })))
    };
    timeout(HANDSHAKE_TIMEOUT, open).await?
}

async fn serve(call: Call, deliver: impl Fn(Message)) -> Result<(), Broken> {
    let Call { mut connection, request, mut reply } = call;
    if request.uri().path() != METHOD {
        return Err("the peer has called a method of a later release".into());
    }
    let headers = http::Response::builder().header("content-type", CONTENT_TYPE).body(())?;
    let _reply = reply.send_response(headers, false)?;
    tokio::select! {
        ended = read(request.into_body(), deliver) => ended,
        // Waiting for a further call is what drives the connection.
        _ = connection.accept() => Ok(()),
    }
}

async fn read(mut stream: RecvStream, deliver: impl Fn(Message)) -> Result<(), Broken> {
    let mut framing = framing();
    let mut buffer = BytesMut::new();
    // A peer whose machine has gone sends no word of that.
    while let Some(data) = timeout(2 * IDLE, stream.data()).await?.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        buffer.extend_from_slice(&data);
        while let Some(message) = framing.decode(&mut buffer)? {
            deliver(Message::decode(message.freeze())?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn the_oldest_silent_connection_gives_way() {
        let mut tasks = Tasks::default();
        (0..MAX_CONNECTIONS).for_each(|_| tasks.spawn(pending()));
        let oldest = tasks.by_age[0].id();
        tasks.spawn(async { Ok(7) });
        for _ in 0..2 {
            match tasks.running.join_next().await.unwrap() {
                Ok(result) => assert_eq!(result, Some(7)),
                Err(ended) => assert_eq!(ended.id(), oldest),
            }
        }
        assert_eq!(tasks.running.len(), MAX_CONNECTIONS - 1);
    }
}
