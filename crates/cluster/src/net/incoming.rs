//! Takes the peers' connections, and reads their messages.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use prost::Message;
use replication::Envelope;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;

use super::tls::PeerKey;
use super::wire::{Broken, CONTENT_TYPE, HANDSHAKE_TIMEOUT, IDLE, METHOD, framing};

/// Anyone can connect, so only this many may be at their handshake at once.
const MAX_STRANGERS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// This much may be on its way from one peer.
const WINDOW: u32 = 8 << 20;
const MAX_FRAME: u32 = 1 << 20;

/// Hands each message of an authenticated peer to `deliver`. Dropping this ends the connections.
pub(crate) async fn accept(
    listener: TcpListener,
    key: PeerKey,
    deliver: impl Fn(Envelope) + Clone + Send + Sync + 'static,
) -> Infallible {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    let mut connections = JoinSet::new();
    loop {
        let turn = strangers.clone().acquire_owned().await.ok();
        match listener.accept().await {
            Ok((socket, _)) => {
                let served = serve(socket, turn, key.clone(), deliver.clone());
                connections.spawn(async {
                    if let Err(cause) = served.await {
                        tracing::debug!(%cause, "a connection from a peer has ended");
                    }
                });
            }
            // A lack of descriptors passes, and must not end the member.
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a peer's connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(
    socket: TcpStream,
    turn: Option<OwnedSemaphorePermit>,
    key: PeerKey,
    deliver: impl Fn(Envelope),
) -> Result<(), Broken> {
    socket.set_nodelay(true)?;
    let open = async {
        let mut connection = h2::server::Builder::new()
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_concurrent_streams(1)
            .handshake::<_, Bytes>(key.acceptor.accept(socket).await?)
            .await?;
        let call = connection.accept().await.ok_or("the peer has made no call")??;
        Ok::<_, Broken>((connection, call))
    };
    let (mut connection, (request, mut reply)) = timeout(HANDSHAKE_TIMEOUT, open).await??;
    drop(turn);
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

async fn read(mut stream: RecvStream, deliver: impl Fn(Envelope)) -> Result<(), Broken> {
    let mut framing = framing();
    let mut buffer = BytesMut::new();
    // A peer whose machine has gone sends no word of that.
    while let Some(data) = timeout(2 * IDLE, stream.data()).await?.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        buffer.extend_from_slice(&data);
        while let Some(message) = framing.decode(&mut buffer)? {
            deliver(Envelope::decode(message.freeze())?);
        }
    }
    Ok(())
}
