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

/// gRPC puts a flag and a big-endian length before a message.
const PREFIX_LEN: usize = 5;
const ENCODING: &str = "grpc-encoding";
/// What a header takes beside its name and value.
const HEADER_COST: usize = 96;

/// A call of which only the headers have been read.
pub struct Exchange {
    head: Parts,
    upload: Upload,
    replies: Replies,
}

impl Exchange {
    /// Also returns the work that receives its data, which tells `count` of each frame's size.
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
        Ok((Self { head, upload, replies }, receive))
    }

    /// Its path names the method.
    pub fn uri(&self) -> &Uri {
        &self.head.uri
    }

    /// Whether the call has this header with this value.
    pub fn has_header(&self, name: &str, value: &str) -> bool {
        self.head.headers.get(name).is_some_and(|found| found == value)
    }

    /// The call's memory.
    pub fn share(&self) -> &Arc<Share> {
        &self.upload.share
    }

    /// Where its replies go.
    pub fn replies(&mut self) -> &mut Replies {
        &mut self.replies
    }

    /// The limits on its requests.
    pub fn limits(&mut self) -> &mut RequestLimits {
        &mut self.upload.limits
    }

    /// Serves a method that has one request and one reply.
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

    /// For a method that answers one request with a stream. The request stays charged to the end.
    pub async fn only_request<T: Message + Default>(self) -> Result<(T, Replies)> {
        Ok((decode(self.upload.only().await?)?, self.replies))
    }

    /// For a method that has a stream each way.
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
