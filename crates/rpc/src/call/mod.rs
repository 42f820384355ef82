//! One call, from its headers to its status.

mod forward;
mod inbox;
mod json;
mod outlet;
mod replies;
mod requests;
mod share;
mod upload;

use std::sync::Arc;

use h2::RecvStream;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, Method, Response, Uri, request::Parts};
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;

use self::inbox::Inbox;
pub use self::json::Json;
pub(crate) use self::outlet::{Outlet, with_guard};
pub use self::replies::{Paused, Replies};
pub use self::requests::Requests;
use self::requests::decode;
pub use self::share::{Account, Patience, Share};
pub use self::upload::RequestLimits;
use self::upload::Upload;
use crate::Result;

/// The length of the prefix that gRPC puts before a message: a compression flag and a big-endian
/// length.
const PREFIX_LEN: usize = 5;
const ENCODING: &str = "grpc-encoding";
/// An authority that was none has been overwritten with this byte.
pub(crate) const NO_AUTHORITY: u8 = b'~';
/// The memory that a header takes beside its name and value.
const HEADER_COST: usize = 96;

/// A call of which only the headers have been read.
pub struct Exchange {
    /// This is boxed because each layer of a handler's future holds a copy of the exchange.
    head: Box<Parts>,
    upload: Upload,
    replies: Replies,
}

impl Exchange {
    /// Admits a call, or refuses it. It also returns a future that receives the call's data, and
    /// calls `count` with the size of each data frame.
    pub(crate) fn new<C: Fn(usize)>(
        (head, stream): (Parts, RecvStream),
        outlet: Arc<Mutex<Outlet>>,
        account: &Account,
        count: C,
    ) -> Result<(Self, impl Future<Output = ()> + use<C>)> {
        let is_gzip = match head.headers.get(ENCODING).map(|value| value.as_bytes()) {
            None | Some(b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => return Err(Status::unimplemented("only gzip compression is supported")),
        };
        let share = Arc::new(Share::new(account, size_of_head(&head), is_grpc(&head))?);
        let (inbox, receive) = Inbox::new(stream, account.charge(), count);
        let replies = Replies::new(outlet, share.clone());
        let upload = Upload { inbox, share, limits: RequestLimits::default(), is_gzip, json: None };
        Ok((Self { head: Box::new(head), upload, replies }, receive))
    }

    /// The call's URI, whose path names the method.
    pub fn uri(&self) -> &Uri {
        &self.head.uri
    }

    /// The call's HTTP method.
    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// The call's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// The host and the port at which the client says that it has reached the server.
    pub fn authority(&self) -> Option<&str> {
        let host = || self.head.headers.get(HOST)?.to_str().ok();
        let named = self.head.uri.authority().map(|it| it.as_str()).or_else(host);
        named.filter(|it| !it.bytes().all(|byte| byte == NO_AUTHORITY))
    }

    /// Whether the call is gRPC. Any other must be [translated](Self::translate), or answered with a
    /// [page](Self::send_page) or an error.
    pub fn is_grpc(&self) -> bool {
        is_grpc(&self.head)
    }

    /// From now on, takes requests and sends replies as JSON.
    pub fn translate(&mut self, json: Json) {
        self.upload.json = Some(json);
        self.replies.translate(json);
    }

    /// Answers a call that is not gRPC.
    ///
    /// # Errors
    ///
    /// Fails as [`Replies::send`] does.
    pub async fn send_page(mut self, mut page: Response<String>) -> Result<()> {
        if self.head.method == Method::HEAD {
            page.body_mut().clear();
        }
        self.share().reserve_reply(page.body().len())?;
        self.replies.send_page(page).await
    }

    /// Whether the call has this header with this value.
    pub fn has_header(&self, name: &str, value: &str) -> bool {
        self.head.headers.get(name).is_some_and(|found| found == value)
    }

    /// The memory that is charged for the call.
    pub fn share(&self) -> &Arc<Share> {
        &self.upload.share
    }

    /// The sender of the call's replies.
    pub fn replies(&mut self) -> &mut Replies {
        &mut self.replies
    }

    /// The limits on the call's requests, which may be changed before the first is read.
    pub fn limits(&mut self) -> &mut RequestLimits {
        &mut self.upload.limits
    }

    /// Serves a method that has one request and one reply.
    ///
    /// # Errors
    ///
    /// Returns the handler's error. Otherwise it fails as [`only_request`](Self::only_request) and
    /// [`Replies::send`] do.
    pub async fn unary<T: Message + Default, R: Message, F: Future<Output = Result<R>>>(
        self,
        handler: impl FnOnce(T) -> F,
    ) -> Result<()> {
        let share = self.share().clone();
        let (request, mut replies) = self.only_request().await?;
        let reply = handler(request).await?;
        share.hold_request(0)?;
        replies.send(reply).await
    }

    /// Reads the request of a method that answers one request with a stream. The request stays
    /// charged until the call ends.
    ///
    /// # Errors
    ///
    /// Fails as [`Requests::next`] does, and with the reason `InvalidInput` if the client sends no
    /// message or more than one.
    pub async fn only_request<T: Message + Default>(self) -> Result<(T, Replies)> {
        Ok((decode(self.upload.only().await?)?, self.replies))
    }

    /// Sends the headers, and returns both streams of a method that has a stream each way.
    ///
    /// # Errors
    ///
    /// Returns `CANCELLED` if the client has left.
    pub fn streams<T: Message + Default + 'static>(mut self) -> Result<(Requests<T>, Replies)> {
        self.replies.begin()?;
        Ok((Requests::new(self.upload), self.replies))
    }
}

/// A call that names no type is gRPC if its path begins with a service's full name.
fn is_grpc(head: &Parts) -> bool {
    let names_service = || head.uri.path().split('/').nth(1).is_some_and(|it| it.contains('.'));
    match head.headers.get(CONTENT_TYPE) {
        Some(named) => named.as_bytes().starts_with(b"application/grpc"),
        None => head.method == Method::POST && names_service(),
    }
}

fn size_of_head(head: &Parts) -> usize {
    let uri = head.uri.path_and_query().map_or(0, |path| path.as_str().len())
        + head.uri.authority().map_or(0, |authority| authority.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    uri + headers.sum::<usize>() + HEADER_COST * head.headers.len()
}
