//! The requests of a call that takes a stream.

use futures_util::stream::{BoxStream, StreamExt, try_unfold};
use prost::Message;
use sealstone_proto::v1::Reason;

use super::upload::Upload;
use crate::Result;

/// The stream of a call's requests. Each stays charged until the next is asked for.
pub struct Requests<T>(BoxStream<'static, Result<T>>);

impl<T: Message + Default + 'static> Requests<T> {
    pub(super) fn new(upload: Upload) -> Self {
        Self(messages(upload).map(|message| decode(message?)).boxed())
    }

    /// The next request, or `None` once the client has closed its side. Nothing is lost if this
    /// is dropped while it waits.
    ///
    /// # Errors
    ///
    /// Returns a status with the reason `InvalidInput` for a malformed message, `LimitExceeded` for
    /// one with too many fields, or `Busy` if the client's share of memory is taken. A message that
    /// is too large gets the error of
    /// [`RequestLimits::check_size`](crate::RequestLimits::check_size). Returns `CANCELLED` if the
    /// client has left, or has stalled in mid-message.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.0.next().await.transpose()
    }
}

pub(super) fn messages(upload: Upload) -> BoxStream<'static, Result<Vec<u8>>> {
    let next = |mut upload: Upload| async move { Ok(upload.next().await?.zip(Some(upload))) };
    try_unfold(upload, next).fuse().boxed()
}

pub(super) fn decode<T: Message + Default>(message: Vec<u8>) -> Result<T> {
    T::decode(&*message)
        .map_err(|cause| Reason::InvalidInput.status(format!("the request is malformed: {cause}")))
}
