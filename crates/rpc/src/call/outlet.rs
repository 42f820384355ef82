//! The sending half of an HTTP/2 stream.
//!
//! The library gets no more than the client has room for. So the rest of a reply can be given up
//! at any time, and a status that says why still gets through.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{SendStream, server::SendResponse};
use http::{HeaderMap, HeaderValue, Response, header::CONTENT_TYPE};
use tonic::{Code, Status};

use crate::Result;

pub(crate) struct Outlet {
    head: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
    /// Is told the status with which the reply begins.
    pub(super) observer: Option<Box<dyn FnOnce(Code) + Send>>,
}

impl Outlet {
    pub fn new(head: SendResponse<Bytes>) -> Self {
        Self { head, body: None, observer: None }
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
        body.reserve_capacity(bytes.len().min(crate::http2::SEND_BUFFER));
        while body.capacity() == 0 {
            ready!(body.poll_capacity(context)).and_then(Result::ok).ok_or_else(gone)?;
        }
        let front = bytes.split_to(body.capacity().min(bytes.len()));
        Poll::Ready(body.send_data(front, false).map_err(|_| gone()))
    }

    /// Is ready once the client has cancelled the call, or the connection has ended.
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.body {
            Some(body) => body.poll_reset(context).map(drop),
            None => self.head.poll_reset(context).map(drop),
        }
    }

    /// Ends the call. If that fails, the client has left.
    pub fn end(&mut self, status: &Status) {
        let mut trailers = HeaderMap::new();
        if status.add_header(&mut trailers).is_err() {
            trailers.insert(Status::GRPC_STATUS, HeaderValue::from(Code::Internal as i32));
        }
        match &mut self.body {
            Some(body) => {
                body.reserve_capacity(0);
                let _ = body.send_trailers(trailers);
            }
            None => drop(self.send_head(status.code(), trailers, true)),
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
        headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip"));
        let mut response = Response::new(());
        *response.headers_mut() = headers;
        self.head.send_response(response, is_last).map_err(|_| gone())
    }
}

fn gone() -> Status {
    Status::cancelled("the client has left")
}
