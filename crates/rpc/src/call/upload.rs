//! Reading a call's messages. Each is charged and checked against the limits before it is decoded.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flate2::write::MultiGzDecoder;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use sealstone_proto::{check_request_size, v1::Reason};
use tokio::task::{JoinSet, yield_now};
use tonic::Status;

use super::inbox::Inbox;
use super::json::{Json, Scanner};
use super::{Account, PREFIX_LEN, Share};
use crate::Result;

/// How many copies of a request exist at once: first the encoded and the decoded one, and then the
/// decoded one and the engine's batch.
const COPIES: usize = 2;
/// The memory charged for each field. Two bytes on the wire can decode to a structure this large.
const FIELD_COST: usize = 128;
const MAX_FIELDS: usize = 1 << 20;
/// The bytes of input that are decompressed in one turn. Even so few can take milliseconds, however
/// little comes out.
const INFLATE_STEP: usize = 512;
/// The memory of the decompressor's own state and buffers.
const INFLATER_SIZE: usize = 80 << 10;

/// How large the requests of a method may be.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    /// Checks the size of a message in bytes, and returns the refusal if it is too large.
    pub check_size: fn(usize) -> Result<()>,
    /// Counts the fields of an encoded message that each become a structure.
    pub count_fields: fn(&[u8]) -> usize,
}

impl Default for RequestLimits {
    /// The limits for messages that repeat fields only at their top level.
    fn default() -> Self {
        Self { check_size: check_request_size, count_fields }
    }
}

pub(super) struct Upload {
    pub inbox: Inbox,
    pub share: Arc<Share>,
    pub limits: RequestLimits,
    /// Whether the call has said that its compressed messages are gzip.
    pub is_gzip: bool,
    /// This is present if its messages are JSON.
    pub json: Option<Json>,
}

impl Upload {
    /// Reads the one message of a call that takes no stream.
    pub async fn only(mut self) -> Result<Vec<u8>> {
        if self.json.is_some() {
            self.wait_for_text().await?;
        }
        let message = self.message().await?;
        if self.json.is_some() && self.wait_for_text().await? {
            return Err(invalid("the body has more than one JSON object"));
        }
        if self.wait_for_more().await? { Err(malformed()) } else { Ok(message) }
    }

    /// Reads the next message of a stream, and releases the charge for the one before.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        self.share.hold_request(0)?;
        while self.inbox.has_more().await? {
            if self.json.is_none() || self.inbox.skip_white_space() {
                return self.message().await.map(Some);
            }
        }
        Ok(None)
    }

    async fn message(&mut self) -> Result<Vec<u8>> {
        let message = match self.json {
            // Only these calls pay for the room that this future takes.
            Some(json) => Box::pin(self.json_message(json)).await?,
            None => self.grpc_message().await?,
        };
        let fields = (self.limits.count_fields)(&message);
        if fields > MAX_FIELDS {
            let message = "the request has over a million operations or keys; split it";
            return Err(Reason::LimitExceeded.status(message));
        }
        self.share.hold_request(COPIES * message.len() + FIELD_COST * fields)?;
        self.share.account().traffic.received.fetch_add(message.len() as u64, Relaxed);
        Ok(message)
    }

    async fn json_message(&mut self, json: Json) -> Result<Vec<u8>> {
        let (mut text, mut scanner) = (Vec::new(), Scanner::default());
        while !scanner.has_ended && self.wait_for_more().await? {
            let len = text.len() + self.inbox.count_through(|byte| scanner.push(byte));
            // The text may be twice as long as the largest message, for its Base64 and its names.
            (self.limits.check_size)(len / 2)?;
            self.share.hold_request(scanner.cost)?;
            self.inbox.read(&mut text, len);
        }
        let message = json.request(&text)?;
        (self.limits.check_size)(message.len()).map(|()| message)
    }

    /// Waits for anything but white space, and says whether that comes before the end.
    async fn wait_for_text(&mut self) -> Result<bool> {
        while self.wait_for_more().await? {
            if self.inbox.skip_white_space() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn grpc_message(&mut self) -> Result<Vec<u8>> {
        let prefix = self.read(PREFIX_LEN).await?;
        let size = prefix.last_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
        (self.limits.check_size)(size)?;
        self.share.hold_request(COPIES * size)?;
        let message = self.read(size).await?;
        match prefix.first() {
            Some(0) => Ok(message),
            Some(1) if self.is_gzip => self.inflate(message).await,
            _ => Err(invalid("the request is compressed, and does not say how")),
        }
    }

    async fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        loop {
            self.inbox.read(&mut bytes, len);
            if bytes.len() == len {
                return Ok(bytes);
            }
            if !self.wait_for_more().await? {
                return Err(malformed());
            }
        }
    }

    async fn wait_for_more(&mut self) -> Result<bool> {
        let account = self.share.account();
        tokio::select! {
            biased;
            has_more = self.inbox.has_more() => has_more,
            () = account.stall_timeout(account.patience.sending) => {
                Err(Status::cancelled("the client stopped sending in the middle of a request"))
            }
        }
    }

    /// Decompresses a message, in a task of its own. A handler may stop polling this future for as
    /// long as its client takes to read a reply, and the slot that all decompressions share must
    /// not be held meanwhile.
    async fn inflate(&self, compressed: Vec<u8>) -> Result<Vec<u8>> {
        // Dropping the set ends the task.
        let mut task = JoinSet::new();
        task.spawn(inflate(compressed, self.share.clone(), self.limits));
        let inflated = task.join_next().await.and_then(Result::ok);
        inflated.ok_or_else(|| Status::cancelled("the decompression was interrupted"))?
    }
}

/// Decompresses a message a step at a time. The limits apply to the output, and are checked after
/// each step.
async fn inflate(compressed: Vec<u8>, share: Arc<Share>, limits: RequestLimits) -> Result<Vec<u8>> {
    let not_gzip = || invalid("the request is not valid gzip");
    let Account { inflating, party, .. } = share.account();
    let mut rest = &compressed[..];
    share.hold_request(compressed.len() + INFLATER_SIZE)?;
    let mut decoder = MultiGzDecoder::new(Vec::new());
    while !rest.is_empty() {
        let _turn = inflating.wait_for_one(*party).await;
        yield_now().await;
        let step = rest.get(..INFLATE_STEP).unwrap_or(rest);
        let Ok(taken @ 1..) = decoder.write(step) else { return Err(not_gzip()) };
        rest = rest.get(taken..).unwrap_or_default();
        let len = decoder.get_ref().len();
        (limits.check_size)(len)?;
        share.hold_request(compressed.len() + INFLATER_SIZE + COPIES * len)?;
    }
    let mut message = decoder.finish().map_err(|_| not_gzip())?;
    message.shrink_to_fit();
    (limits.check_size)(message.len()).map(|()| message)
}

/// Counts the top-level fields of a message. It stops at a malformed one, which the decoder will
/// report.
fn count_fields(mut message: &[u8]) -> usize {
    let mut fields = 0;
    while fields <= MAX_FIELDS
        && !message.is_empty()
        && let Ok((tag, wire_type)) = decode_key(&mut message)
        && skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_ok()
    {
        fields += 1;
    }
    fields
}

fn malformed() -> Status {
    invalid("the request is not exactly one gRPC message")
}

fn invalid(message: &str) -> Status {
    Reason::InvalidInput.status(message)
}
