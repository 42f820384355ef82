//! One HTTP/1.1 connection. Its requests are relayed through a pipe as HTTP/2, so that they meet the
//! same limits and timeouts as all other calls.

mod drained;
mod impatient;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{Stream, try_unfold};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

use self::drained::Drained;
use self::impatient::Impatient;
use crate::Account;
use crate::call::with_guard;

pub(crate) const PIPE_SIZE: usize = 4 << 10;
/// The size of each buffer, and so of the largest head of a request.
const BUFFER_SIZE: usize = 16 << 10;
/// The memory of the pipe and of those buffers.
const RELAY_COST: usize = 96 << 10;
/// A connection without a request is closed after this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Passes the requests on `input` to the HTTP/2 server at the other end of `pipe`.
pub(crate) async fn relay(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    pipe: DuplexStream,
    account: Account,
    stop: impl Future<Output = ()>,
) {
    // The number of connections bounds this. A client that is over its share is told so by its call.
    let mut memory = account.charge();
    memory.set(RELAY_COST);
    let stream = tokio::io::join(input, Impatient::new(output, account.clone()));
    if let Err(error) = run(stream, pipe, &account, stop).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn run(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    pipe: DuplexStream,
    account: &Account,
    stop: impl Future<Output = ()>,
) -> hyper::Result<()> {
    let (sender, calls) = client::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(BUFFER_SIZE as u32)
        .max_send_buf_size(BUFFER_SIZE)
        .handshake(TokioIo::new(pipe))
        .await?;
    tokio::spawn(calls);
    let answer = |mut request: Request<Incoming>| {
        // Whatever a request says, it cannot be gRPC.
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (mut sender, account) = (sender.clone(), account.clone());
        async move {
            let (head, body) = sender.send_request(request.map(Drained::new)).await?.into_parts();
            let body = match head.headers.contains_key(CONTENT_LENGTH) {
                true => Either::Left(body),
                false => Either::Right(StreamBody::new(Box::pin(lines(body, account)))),
            };
            hyper::Result::Ok(Response::from_parts(head, body))
        }
    };
    let mut connection = pin!(
        server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(BUFFER_SIZE)
            .writev(true)
            .serve_connection(TokioIo::new(stream), service_fn(answer))
    );
    tokio::select! {
        ended = &mut connection => return ended,
        () = stop => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}

/// Joins the frames of a stream into whole lines, for as long as there is memory. Some clients, such
/// as `etcd3gw`, take each chunk to be one message.
fn lines(body: Incoming, account: Account) -> impl Stream<Item = hyper::Result<Frame<Bytes>>> {
    try_unfold((body, account), async |(mut body, account)| {
        let (mut line, mut memory) = (Vec::new(), account.charge());
        while !line.ends_with(b"\n")
            && memory.resize(line.capacity()).is_ok()
            && let Some(frame) = body.frame().await
        {
            line.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        memory.set(line.capacity());
        Ok((!line.is_empty()).then(|| (Frame::data(with_guard(line, memory)), (body, account))))
    })
}
