//! Sending a call's replies. Each stays charged until its last byte has left.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use prost::Message;
use sealstone_proto::v1::Reason;
use tokio::{sync::oneshot, time::sleep};
use tonic::{Code, Status};

use super::outlet::{Plain, with_guard};
use super::{Json, Outlet, PREFIX_LEN, Share};
use crate::Result;

/// The memory that the HTTP/2 library keeps for a frame that waits for the socket.
const FRAME_COST: usize = 256;
/// A call waits for the socket each time it has sent this much.
const SEND_BUFFER: usize = 64 << 10;
/// An unread reply of at least this size is dropped early when memory is short. Dropping a smaller
/// one would free too little.
const MIN_EVICTED_REPLY: usize = 16 << 10;
/// If a call stalls in a reply of up to this size, the rest of the reply is queued and the status
/// follows it. A larger reply is cut short, and most gRPC libraries then report that in place of
/// the status.
const MAX_QUEUED_REPLY: usize = 512 << 10;

/// A reply of which only the front has been sent. It holds no memory.
#[must_use = "nothing else may be sent before this is resumed"]
pub struct Paused {
    sent: usize,
    hash: u64,
}

/// Sends a call's replies.
pub struct Replies {
    outlet: Arc<Mutex<Outlet>>,
    share: Arc<Share>,
    stalled: fn(&str) -> Status,
    /// The bytes handed to the HTTP/2 library since the call last waited for the socket.
    buffered: usize,
    json: Option<Json>,
}

impl Replies {
    pub(super) fn new(outlet: Arc<Mutex<Outlet>>, share: Arc<Share>) -> Self {
        Self {
            outlet,
            share,
            stalled: |why| Reason::OutcomeUnknown.status(why),
            buffered: 0,
            json: None,
        }
    }

    pub(super) fn translate(&mut self, json: Json) {
        self.json = Some(json);
        self.outlet.lock().plain =
            Some(Plain { is_stream: json.streams_replies, ..Plain::default() });
    }

    pub(super) async fn send_page(&mut self, page: http::Response<String>) -> Result<()> {
        let (head, body) = page.into_parts();
        let head = http::Response::from_parts(head, ());
        self.outlet.lock().plain = Some(Plain { head, is_stream: false });
        self.write(body.into()).await
    }

    /// Sets a callback that gets the status code with which the response begins.
    pub fn observe(&mut self, observe: impl FnOnce(Code) + Send + 'static) {
        self.outlet.lock().observer = Some(Box::new(observe));
    }

    /// Sets the status of a call whose client stops reading. By default it says that the outcome
    /// is unknown, as the call may have written.
    pub fn when_stalled(&mut self, status: fn(&str) -> Status) {
        self.stalled = status;
    }

    /// Sends the headers now. Some clients wait for them before they send their first request. In
    /// JSON the headers wait for the first reply, as they tell whether the call has failed.
    ///
    /// # Errors
    ///
    /// Returns `CANCELLED` if the client has left.
    pub fn begin(&mut self) -> Result<()> {
        if self.json.is_some() { Ok(()) } else { self.outlet.lock().begin().map(drop) }
    }

    /// Sends `reply`, and returns once the client has room for all of it. It never fails for lack
    /// of memory, so a write that has been applied gets its answer. If the future is dropped
    /// midway, the call must end.
    ///
    /// # Errors
    ///
    /// Returns `CANCELLED` if the client has left, and the [`stalled`](Self::stalled) status if it
    /// stops reading for longer than the [`Patience`](crate::Patience) allows.
    pub async fn send(&mut self, reply: impl Message) -> Result<()> {
        self.send_all([reply]).await
    }

    /// Like [`send`](Self::send), for several replies that go out together.
    ///
    /// # Errors
    ///
    /// Fails as [`send`](Self::send) does.
    pub async fn send_all<T: Message>(
        &mut self,
        replies: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        self.write(encode(replies, self.json)?).await
    }

    /// Like [`send`](Self::send), for a reply that the caller can make again. If the client stops
    /// reading, the reply is dropped and a [`Paused`] is returned. The caller must then wait for
    /// [`reader_is_back`](Self::reader_is_back), and send the same reply with that value as
    /// `resuming`.
    ///
    /// # Errors
    ///
    /// Returns `CANCELLED` if the client has left, and the [`stalled`](Self::stalled) status if a
    /// resumed reply differs from the one that was paused.
    pub async fn send_or_pause(
        &mut self,
        reply: impl Message,
        resuming: Option<Paused>,
    ) -> Result<Option<Paused>> {
        let frames = encode([reply], self.json)?;
        let sent = match resuming {
            Some(paused) if paused.hash != hash(&frames) => return Err(self.stalled()),
            Some(paused) => paused.sent,
            None => 0,
        };
        let patience = self.share.account().patience.crowded;
        let stalled = self.write_until(frames, sent, || sleep(patience)).await?;
        Ok(stalled.map(|(frames, sent)| Paused { sent, hash: hash(&frames) }))
    }

    /// Waits until the client has room for more.
    ///
    /// # Errors
    ///
    /// Returns `CANCELLED` if the client has left.
    pub async fn reader_is_back(&mut self) -> Result<()> {
        poll_fn(|context| self.outlet.lock().poll_room(context)).await
    }

    /// The status of a call whose client has left a reply unread.
    pub fn stalled(&self) -> Status {
        (self.stalled)("the client left a reply unread for too long")
    }

    pub(super) async fn write(&mut self, frames: Vec<u8>) -> Result<()> {
        let share = self.share.clone();
        let account = share.account();
        let len = frames.len();
        let stall_timeout = || async move {
            match len {
                ..MIN_EVICTED_REPLY => sleep(account.patience.reading).await,
                _ => account.stall_timeout(account.patience.reading).await,
            }
        };
        let Some((frames, sent)) = self.write_until(frames, 0, stall_timeout).await? else {
            return Ok(());
        };
        if len <= MAX_QUEUED_REPLY {
            self.outlet.lock().queue(frames.slice(sent..));
        }
        Err(self.stalled())
    }

    /// Sends `frames`, skipping their first `sent` bytes. If the client takes nothing before a
    /// `deadline` completes, it returns the frames and how many of their bytes have been sent.
    async fn write_until<F: Future<Output = ()>>(
        &mut self,
        frames: Vec<u8>,
        sent: usize,
        deadline: impl Fn() -> F,
    ) -> Result<Option<(Bytes, usize)>> {
        self.outlet.lock().announce(frames.len());
        let traffic = &self.share.account().traffic;
        traffic.sent.fetch_add(if sent == 0 { frames.len() as u64 } else { 0 }, Relaxed);
        let mut charge = self.share.take_reply();
        let cost = frames.capacity() + FRAME_COST;
        // A client that is over its share gets one reply at a time, so it cannot pile them up.
        let is_over = charge.resize_in_transit(cost).is_err();
        self.buffered += cost;
        let must_wait = is_over || self.buffered >= SEND_BUFFER;
        let (sender, has_left) = must_wait.then(oneshot::channel::<()>).unzip();
        charge.set(cost);
        // Once the last byte has left, the charge is released and then `has_left` completes.
        let frames = with_guard(frames, (charge, sender));
        let mut unsent = frames.clone();
        unsent.advance(sent.min(frames.len()));
        while !unsent.is_empty() {
            tokio::select! {
                biased;
                sent = poll_fn(|context| self.outlet.lock().poll_send(context, &mut unsent)) => sent?,
                () = async { Box::pin(deadline()).await } => {
                    let sent = frames.len() - unsent.len();
                    return Ok(Some((frames, sent)));
                }
            }
        }
        drop((frames, unsent));
        if let Some(has_left) = has_left {
            // This needs no timeout. It waits only for the socket, and a peer that blocks the
            // socket loses its connection at the next ping.
            let _ = has_left.await;
            self.buffered = 0;
        }
        Ok(None)
    }
}

fn encode<T: Message>(replies: impl IntoIterator<Item = T>, json: Option<Json>) -> Result<Vec<u8>> {
    let mut frames = Vec::new();
    for reply in replies {
        if let Some(json) = json {
            let encoded = reply.encode_to_vec();
            drop(reply);
            json.reply(encoded, &mut frames)?;
            continue;
        }
        let len = reply.encoded_len();
        frames.reserve(PREFIX_LEN + len);
        frames.extend_from_slice(&prefix(len));
        reply.encode_raw(&mut frames);
    }
    Ok(frames)
}

/// A hash that shows whether a resumed reply differs from the paused one. That happens only by
/// accident, so the hash need not be cryptographic.
fn hash(frames: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(frames);
    hasher.finish()
}

/// The gRPC prefix of a message of `len` bytes. No reply is compressed, and none comes near the 4
/// GiB that the length can hold.
pub(super) fn prefix(len: usize) -> [u8; PREFIX_LEN] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}
