//! One call, from its headers to its status.

mod forward;
mod inbox;
mod outlet;
mod replies;
mod requests;
mod share;
mod upload;

use std::sync::Arc;

use h2::RecvStream;
use http::{Request, Uri, request::Parts};
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;

use self::inbox::Inbox;
pub(crate) use self::outlet::Outlet;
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
        request: Request<RecvStream>,
        outlet: Arc<Mutex<Outlet>>,
        account: &Account,
        count: C,
    ) -> Result<(Self, impl Future<Output = ()> + use<C>)> {
        let (head, stream) = request.into_parts();
        let is_gzip = match head.headers.get(ENCODING).map(|value| value.as_bytes()) {
            None | Some(b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => return Err(Status::unimplemented("only gzip compression is supported")),
        };
        let share = Arc::new(Share::new(account, size_of_head(&head))?);
        let (inbox, receive) = Inbox::new(stream, account.charge(), count);
        let replies = Replies::new(outlet, share.clone());
        let upload = Upload { inbox, share, limits: RequestLimits::default(), is_gzip };
        Ok((Self { head: Box::new(head), upload, replies }, receive))
    }

    /// The call's URI, whose path names the method.
    pub fn uri(&self) -> &Uri {
        &self.head.uri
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

fn size_of_head(head: &Parts) -> usize {
    let uri = head.uri.path_and_query().map_or(0, |path| path.as_str().len())
        + head.uri.authority().map_or(0, |authority| authority.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    uri + headers.sum::<usize>() + HEADER_COST * head.headers.len()
}
