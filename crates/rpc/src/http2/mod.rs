//! One HTTP/2 connection.

mod calls;
mod throttle;

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::{Ping, PingPong, server::Builder};
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use self::calls::Calls;
use self::throttle::{Throttle, Throttled};
use crate::{Account, Exchange, Result};

/// What a call may have sent that has not been read.
const CALL_WINDOW: u32 = 128 << 10;
/// What has arrived is charged, so this need not bound it, and no call holds up another.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// Replies are gathered into writes of up to one TLS record.
const WRITE_BUFFER: usize = 16 << 10;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// Data for a call that has ended is dropped in silence while the call is remembered, and is
/// otherwise answered with a reset.
const REMEMBERED_RESETS: usize = 512;
const PREFACE_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings find dead peers, whose calls would otherwise keep their slots.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// Has `answer` serve each call on `stream`, until the peer leaves. Once `stop` completes, no new
/// call is taken, and the connection ends with its last one.
pub async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite,
    account: Account,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Exchange) -> F,
) {
    // HTTP/2 flushes after each reply. A pipe that this same task empties makes one write of many.
    let (input, mut output) = io::split(stream);
    let (pipe, written) = io::duplex(WRITE_BUFFER);
    let mut send = pin!(async move {
        io::copy_buf(&mut BufReader::with_capacity(WRITE_BUFFER, written), &mut output).await?;
        output.shutdown().await
    });
    let ended = tokio::select! {
        biased;
        ended = speak(io::join(input, pipe), account, stop, answer) => ended,
        sent = &mut send => return tracing::debug!(error = ?sent.err(), "a connection ended"),
    };
    let _ = timeout(LAST_WRITE_TIMEOUT, send).await;
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn speak<F: Future<Output = Result<()>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    account: Account,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Exchange) -> F,
) -> io::Result<()> {
    let throttle = Arc::<Throttle>::default();
    let stream = Throttled { stream, throttle: throttle.clone() };
    let handshake = timeout(PREFACE_TIMEOUT, settings().handshake::<_, Bytes>(stream));
    let mut connection = handshake.await?.map_err(io::Error::other)?;
    let silence = silence(connection.ping_pong());
    let mut calls = Calls::new(account, throttle.clone(), answer);
    let mut stop = pin!(stop.fuse());
    let run = poll_fn(|context| {
        if stop.as_mut().poll(context).is_ready() {
            connection.graceful_shutdown();
        }
        throttle.begin_burst();
        while let Poll::Ready(call) = connection.poll_accept(context) {
            match call {
                Some(Ok((request, respond))) => calls.start(request, respond),
                Some(Err(error)) => return Poll::Ready(Err(io::Error::other(error))),
                None => return Poll::Ready(Ok(())),
            }
        }
        calls.receive(context);
        Poll::Pending
    });
    tokio::select! {
        biased;
        ended = run => ended,
        () = silence => Err(io::Error::other("the peer does not answer pings")),
    }
}

/// Every limit of the library that can be set. The number of calls is left open, as in etcd, since
/// a client waits in silence at that limit. Memory bounds it.
fn settings() -> Builder {
    let mut settings = Builder::new();
    settings
        .initial_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // Replies bound this themselves. The library's bound would cut them into ever smaller frames.
        .max_send_buffer_size(u32::MAX as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_reset_streams(REMEMBERED_RESETS)
        // The throttle takes the place of these three.
        .data_frame_budget(usize::MAX)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None);
    settings
}

/// Completes once a ping has gone unanswered.
async fn silence(pings: Option<PingPong>) {
    let Some(mut pings) = pings else { return pending().await };
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_INTERVAL, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}
