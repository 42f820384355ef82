//! The sending half of an HTTP/2 stream.
//!
//! The HTTP/2 library is given no more of a reply than the client's flow-control window has room
//! for. The rest stays with the call, which can drop it at any time.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{SendStream, server::SendResponse};
use http::{HeaderMap, HeaderValue, Response, header::CONTENT_TYPE};
use tokio::sync::oneshot;
use tonic::{Code, Status};

use super::ENCODING;
use crate::Result;

/// A call asks for this much of its connection's window at a time, so that calls take turns.
const MAX_RESERVED: usize = 64 << 10;

pub(crate) struct Outlet {
    head: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
    /// gRPC asks for the list of encodings only in the answer to a request that names one.
    lists_encodings: bool,
    /// A callback that gets the status code with which the response begins.
    pub(super) observer: Option<Box<dyn FnOnce(Code) + Send>>,
    /// This completes once the bytes given to [`queue`](Self::queue) have left.
    queued: Option<oneshot::Receiver<()>>,
}

impl Outlet {
    pub fn new(request: &HeaderMap, head: SendResponse<Bytes>) -> Self {
        let lists_encodings = request.contains_key(ENCODING);
        Self { head, body: None, lists_encodings, observer: None, queued: None }
    }

    /// Sends the headers, unless they have been sent.
    pub(super) fn begin(&mut self) -> Result<&mut SendStream<Bytes>> {
        let body = match self.body.take() {
            Some(body) => body,
            None => self.send_head(Code::Ok, HeaderMap::new(), false)?,
        };
        Ok(self.body.insert(body))
    }

    /// Sends the front of `bytes`, as soon as there is room for any.
    pub(super) fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        bytes: &mut Bytes,
    ) -> Poll<Result<()>> {
        let body = self.begin()?;
        ready!(poll_capacity(body, context, bytes.len().min(MAX_RESERVED)))?;
        let front = bytes.split_to(body.capacity().min(bytes.len()));
        Poll::Ready(body.send_data(front, false).map_err(|_| gone()))
    }

    pub(super) fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        poll_capacity(self.begin()?, context, 1)
    }

    /// Hands the library the `rest` of the call's last reply, for which the client has no room.
    pub(super) fn queue(&mut self, rest: Bytes) {
        let (sender, has_left) = oneshot::channel();
        let rest = with_guard(rest, sender);
        if self.begin().is_ok_and(|body| body.send_data(rest, false).is_ok()) {
            self.queued = Some(has_left);
        }
    }

    /// Returns a future that completes when the queued reply has left, if the call's status waits
    /// behind one.
    pub fn take_queued(&mut self) -> Option<oneshot::Receiver<()>> {
        self.queued.take()
    }

    /// Ends the call without a status, and drops what is queued.
    pub fn reset(&mut self) {
        self.head.send_reset(h2::Reason::CANCEL);
    }

    /// Is ready once the client has cancelled the call, or the connection has ended.
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.body {
            Some(body) => body.poll_reset(context).map(drop),
            None => self.head.poll_reset(context).map(drop),
        }
    }

    /// Ends the call with `outcome`. A failure is ignored, as it means that the client has left.
    pub fn end(&mut self, outcome: Result<()>) {
        let code = outcome.as_ref().map_or_else(Status::code, |()| Code::Ok);
        let mut trailers = HeaderMap::with_capacity(1);
        match outcome.map_err(|status| status.add_header(&mut trailers)) {
            Ok(()) => _ = trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0")),
            Err(Ok(())) => {}
            Err(Err(_)) => _ = trailers.insert(Status::GRPC_STATUS, (Code::Internal as i32).into()),
        }
        match &mut self.body {
            Some(body) => {
                body.reserve_capacity(0);
                let _ = body.send_trailers(trailers);
            }
            None => drop(self.send_head(code, trailers, true)),
        }
    }

    fn send_head(
        &mut self,
        code: Code,
        mut headers: HeaderMap,
        is_last: bool,
    ) -> Result<SendStream<Bytes>> {
        self.observer.take().into_iter().for_each(|observe| observe(code));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        if self.lists_encodings {
            headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip"));
        }
        let mut response = Response::new(());
        *response.headers_mut() = headers;
        self.head.send_response(response, is_last).map_err(|_| gone())
    }
}

/// Wraps `bytes` so that `guard` is dropped with the last part of them. The HTTP/2 library drops
/// bytes once it has written them, which is the only sign that they have left.
pub(super) fn with_guard(
    bytes: impl AsRef<[u8]> + Send + 'static,
    guard: impl Send + 'static,
) -> Bytes {
    Bytes::from_owner(Guarded { bytes, _guard: guard })
}

struct Guarded<B, G> {
    bytes: B,
    _guard: G,
}

impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<B, G> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Asks for room for `wanted` bytes, and is ready once there is any.
fn poll_capacity(
    body: &mut SendStream<Bytes>,
    context: &mut Context<'_>,
    wanted: usize,
) -> Poll<Result<()>> {
    body.reserve_capacity(wanted);
    while body.capacity() == 0 {
        ready!(body.poll_capacity(context)).and_then(Result::ok).ok_or_else(gone)?;
    }
    Poll::Ready(Ok(()))
}

fn gone() -> Status {
    Status::cancelled("the client has left")
}
