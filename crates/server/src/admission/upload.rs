//! Reading requests, within the budget and before any of them is decoded.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use sealstone_proto::{check_request_size, v1::Reason};
use tokio::time::timeout;
use tonic::{Status, body::Body};

use super::Share;

/// A request exists twice at its peak: encoded and decoded, then decoded and as a batch.
const COPIES: usize = 2;
/// Two bytes on the wire can decode to a structure this large, so fields are counted too.
const FIELD_COST: usize = 128;
const MAX_FIELDS: usize = 1 << 20;
/// An upload that pauses for longer gives its share of the budget back.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);
/// gRPC puts a flag and a big-endian length before a message.
const PREFIX_LEN: usize = 5;

/// The messages of one call.
pub(super) struct Upload {
    body: Incoming,
    unread: Bytes,
    share: Arc<Share>,
    /// The one kind of request with repeated fields below its top level.
    is_etcd_txn: bool,
}

impl Upload {
    pub fn new(body: Incoming, share: Arc<Share>, is_etcd_txn: bool) -> Self {
        Self { body, unread: Bytes::new(), share, is_etcd_txn }
    }

    pub async fn into_message(mut self) -> Result<Body, Status> {
        let message = self.message().await?;
        if self.patiently().await? { Err(malformed()) } else { Ok(Body::new(Full::new(message))) }
    }

    /// A message is read only once the one before it has been dealt with.
    pub fn into_stream(self) -> Body {
        Body::new(StreamBody::new(try_unfold(self, |mut upload| async move {
            if !upload.has_more().await? {
                return Ok::<_, Status>(None);
            }
            Ok(Some((Frame::data(upload.message().await?), upload)))
        })))
    }

    async fn message(&mut self) -> Result<Bytes, Status> {
        let mut received = Vec::new();
        self.read(&mut received, PREFIX_LEN).await?;
        let size = received.last_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
        check_request_size(size)?;
        self.share.reserve_request(COPIES * size)?;
        self.read(&mut received, PREFIX_LEN + size).await?;
        let message = received.get(PREFIX_LEN..).unwrap_or_default();
        let fields =
            if self.is_etcd_txn { etcd::count_operations(message) } else { count_fields(message)? };
        self.share.reserve_request(COPIES * size + FIELD_COST * fields)?;
        Ok(received.into())
    }

    async fn read(&mut self, received: &mut Vec<u8>, len: usize) -> Result<(), Status> {
        received.reserve_exact(len - received.len());
        while received.len() < len {
            if !self.patiently().await? {
                return Err(malformed());
            }
            let count = self.unread.len().min(len - received.len());
            received.extend_from_slice(self.unread.split_at(count).0);
            self.unread.advance(count);
        }
        Ok(())
    }

    async fn patiently(&mut self) -> Result<bool, Status> {
        timeout(UPLOAD_PATIENCE, self.has_more()).await.map_err(|_| incomplete())?
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            self.unread = frame.map_err(|_| incomplete())?.into_data().unwrap_or_default();
        }
        Ok(true)
    }
}

/// Bad encoding is the decoder's to report.
fn count_fields(mut message: &[u8]) -> Result<usize, Status> {
    let mut fields = 0;
    while !message.is_empty()
        && let Ok((tag, wire_type)) = decode_key(&mut message)
        && skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_ok()
    {
        fields += 1;
        if fields > MAX_FIELDS {
            let message = "the request has over a million operations or keys; split it";
            return Err(Reason::LimitExceeded.status(message));
        }
    }
    Ok(fields)
}

fn incomplete() -> Status {
    Status::cancelled("the request did not arrive in full")
}

fn malformed() -> Status {
    Reason::InvalidInput.status("the request is not exactly one gRPC message")
}
