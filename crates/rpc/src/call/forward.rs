//! Handing a call to a service that `tonic` has generated. Such a service keeps its buffers until
//! the call ends, so this is only for methods whose messages are small.

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::{Code, Status, body::Body};

use super::replies::prefix;
use super::requests::messages;
use super::{ENCODING, Exchange};
use crate::Result;

impl Exchange {
    /// Has `service` answer the call.
    ///
    /// # Errors
    ///
    /// Returns the status with which the service fails. Otherwise it fails as
    /// [`Share::reserve_reply`](crate::Share::reserve_reply) and
    /// [`Replies::send`](crate::Replies::send) do.
    pub async fn forward<F: Future<Output = Response<Body>>>(
        self,
        service: impl FnOnce(Request<Body>) -> F,
    ) -> Result<()> {
        let Self { mut head, upload, mut replies } = self;
        let share = upload.share.clone();
        // The service gets messages that are already decompressed.
        head.headers.remove(ENCODING);
        let frame = |message: Vec<u8>| {
            Frame::data(Bytes::from([&prefix(message.len())[..], &message].concat()))
        };
        let body = Body::new(StreamBody::new(messages(upload).map(move |it| it.map(frame))));
        let (head, mut body) = service(Request::from_parts(*head, body)).await.into_parts();
        check(&head.headers)?;
        replies.begin()?;
        while let Some(frame) = body.frame().await {
            match frame?.into_data() {
                Ok(data) => {
                    share.reserve_reply(data.len())?;
                    replies.write(data.to_vec()).await?;
                }
                Err(frame) => frame.trailers_ref().map_or(Ok(()), check)?,
            }
        }
        Ok(())
    }
}

fn check(headers: &HeaderMap) -> Result<()> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok).map_or(Ok(()), Err)
}
