//! The sending half of an HTTP/2 stream.
//!
//! The HTTP/2 library is given no more of a reply than the client's flow-control window has room
//! for. The rest stays with the call, which can drop it at any time.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{SendStream, server::SendResponse};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, request::Parts};
use tokio::sync::oneshot;
use tonic::{Code, Status};

use super::{ENCODING, is_grpc, json};
use crate::Result;

/// A call asks for this much of its connection's window at a time, so that calls take turns.
const MAX_RESERVED: usize = 64 << 10;

pub(crate) struct Outlet {
    head: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
    /// gRPC asks for the list of encodings only in the answer to a request that names one.
    lists_encodings: bool,
    /// This is present if the call is not gRPC.
    pub(super) plain: Option<Plain>,
    /// A callback that gets the status code with which the response begins.
    pub(super) observer: Option<Box<dyn FnOnce(Code) + Send>>,
    /// This completes once the bytes given to [`queue`](Self::queue) have left.
    queued: Option<oneshot::Receiver<()>>,
}

/// A response in plain HTTP, which has a status in its head, and no trailers.
#[derive(Default)]
pub(super) struct Plain {
    /// The head to send if the call does not fail first. By default the body is JSON.
    pub head: Response<()>,
    pub is_stream: bool,
}

impl Outlet {
    pub fn new(request: &Parts, head: SendResponse<Bytes>) -> Self {
        let lists_encodings = request.headers.contains_key(ENCODING);
        let plain = (!is_grpc(request)).then(Plain::default);
        Self { head, body: None, lists_encodings, plain, observer: None, queued: None }
    }

    /// Sends the headers, unless they have been sent.
    pub(super) fn begin(&mut self) -> Result<&mut SendStream<Bytes>> {
        let body = match self.body.take() {
            Some(body) => body,
            None => self.send_head(Code::Ok, HeaderMap::new(), false)?,
        };
        Ok(self.body.insert(body))
    }

    /// Tells the outlet of the next reply's size. Unless more may follow, that goes into the head.
    pub(super) fn announce(&mut self, len: usize) {
        if let Some(Plain { head, is_stream: false }) = &mut self.plain {
            head.headers_mut().insert(CONTENT_LENGTH, len.into());
        }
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
        if self.plain.is_some() {
            return drop(self.end_plain(outcome));
        }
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

    fn end_plain(&mut self, outcome: Result<()>) -> Result<()> {
        let is_stream = self.plain.as_ref().is_some_and(|plain| plain.is_stream);
        let mut last = Vec::new();
        match outcome {
            Ok(()) => {}
            Err(_) if self.body.is_some() && !is_stream => {
                self.reset();
                return Ok(());
            }
            Err(status) => {
                last = json::error_text(&status, is_stream);
                if self.body.is_none() {
                    self.plain = Some(Plain { head: Response::new(()), is_stream });
                    self.announce(last.len());
                    self.body = Some(self.send_head(status.code(), HeaderMap::new(), false)?);
                }
            }
        }
        // Nothing is charged for any more, so these bytes must not wait for the client.
        let body = self.begin()?;
        body.reserve_capacity(last.len());
        if body.capacity() < last.len() {
            self.reset();
            return Ok(());
        }
        body.send_data(last.into(), true).map_err(|_| gone())
    }

    fn send_head(
        &mut self,
        code: Code,
        mut headers: HeaderMap,
        is_last: bool,
    ) -> Result<SendStream<Bytes>> {
        self.observer.take().into_iter().for_each(|observe| observe(code));
        if let Some(plain) = &mut self.plain {
            let mut head = std::mem::take(&mut plain.head);
            if code != Code::Ok {
                *head.status_mut() = json::http_status(code);
            }
            let json = HeaderValue::from_static("application/json");
            head.headers_mut().entry(CONTENT_TYPE).or_insert(json);
            return self.head.send_response(head, is_last).map_err(|_| gone());
        }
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
pub(crate) fn with_guard(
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
