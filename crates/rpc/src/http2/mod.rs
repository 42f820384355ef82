//! One HTTP/2 connection.

mod authority;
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

use self::authority::Mended;
use self::calls::Calls;
use self::throttle::{Throttle, Throttled};
use crate::{Account, Exchange, Result};

/// The flow-control window of a call: how many bytes its client may send that the call has not
/// read.
const CALL_WINDOW: u32 = 128 << 10;
/// The flow-control window of a connection. It is so large that no call holds up another. It need
/// not bound memory, because all data is charged as it arrives.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// Replies are gathered into writes of up to one TLS record.
const WRITE_BUFFER: usize = 16 << 10;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// How many reset calls are remembered. Late data for one of them is ignored, and late data for a
/// forgotten call is answered with another reset.
const REMEMBERED_RESETS: usize = 512;
const PREFACE_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings find dead peers, whose calls would otherwise keep their slots.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// Does what [`serve`](crate::serve) says.
pub(crate) async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    account: Account,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Exchange) -> F,
) {
    // The HTTP/2 library flushes after each reply. It writes into a pipe that this same task
    // empties, which joins many small writes into one.
    let (pipe, written) = io::duplex(WRITE_BUFFER);
    let mut send = pin!(async move {
        io::copy_buf(&mut BufReader::with_capacity(WRITE_BUFFER, written), &mut output).await?;
        output.shutdown().await
    });
    let ended = tokio::select! {
        biased;
        ended = run_connection(io::join(Mended::new(input), pipe), account, stop, answer) => ended,
        sent = &mut send => return tracing::debug!(error = ?sent.err(), "a connection ended"),
    };
    let _ = timeout(LAST_WRITE_TIMEOUT, send).await;
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn run_connection<F: Future<Output = Result<()>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    account: Account,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Exchange) -> F,
) -> io::Result<()> {
    let throttle = Arc::<Throttle>::default();
    let stream = Throttled { stream, throttle: throttle.clone() };
    let handshake = timeout(PREFACE_TIMEOUT, settings().handshake::<_, Bytes>(stream));
    let mut connection = handshake.await?.map_err(io::Error::other)?;
    let ping_timeout = ping_timeout(connection.ping_pong());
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
        () = ping_timeout => Err(io::Error::other("the peer does not answer pings")),
    }
}

/// Sets the HTTP/2 library's limits. As in etcd, the number of concurrent calls has none, since a
/// client that reaches such a limit waits with no error. Memory bounds the calls instead.
fn settings() -> Builder {
    let mut settings = Builder::new();
    settings
        .initial_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // `Replies` bounds the send buffer itself. The library's bound would cut replies into ever
        // smaller frames.
        .max_send_buffer_size(u32::MAX as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_reset_streams(REMEMBERED_RESETS)
        // `Throttle` takes the place of these three limits.
        .data_frame_budget(usize::MAX)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None);
    settings
}

/// Completes once a ping has gone unanswered.
async fn ping_timeout(pings: Option<PingPong>) {
    let Some(mut pings) = pings else { return pending().await };
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_INTERVAL, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}
