//! Sending a call's replies. Each stays charged until its last byte has left.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use prost::Message;
use sealstone_proto::v1::Reason;
use tokio::{sync::oneshot, time::sleep};
use tonic::{Code, Status};

use super::outlet::with_guard;
use super::{Outlet, PREFIX_LEN, Share};
use crate::{Charge, Result};

/// What the HTTP/2 library keeps for a frame that waits for the socket.
const FRAME_COST: usize = 256;
/// A call waits for the socket each time it has sent this much.
const SEND_BUFFER: usize = 64 << 10;
/// Giving up a smaller reply would free nothing to speak of.
const WORTH_GIVING_UP: usize = 16 << 10;
/// A call that stalls in a reply of up to this size ends behind that reply. A larger one is cut
/// short, which most gRPC libraries report in place of the call's status.
const WORTH_FINISHING: usize = 512 << 10;

/// A reply of which only the front has been sent. It holds no memory.
#[must_use = "nothing else may be sent before this is resumed"]
pub struct Paused {
    sent: usize,
    hash: u64,
}

/// Where a call's replies go.
pub struct Replies {
    outlet: Arc<Mutex<Outlet>>,
    share: Arc<Share>,
    stalled: fn(&str) -> Status,
    /// What has been sent since the call last waited for the socket.
    buffered: usize,
}

impl Replies {
    pub(super) fn new(outlet: Arc<Mutex<Outlet>>, share: Arc<Share>) -> Self {
        Self { outlet, share, stalled: |why| Reason::OutcomeUnknown.status(why), buffered: 0 }
    }

    /// Has `observe` told the status with which the reply begins.
    pub fn observe(&mut self, observe: impl FnOnce(Code) + Send + 'static) {
        self.outlet.lock().observer = Some(Box::new(observe));
    }

    /// Sets the status of a call whose client stops reading. By default it says that the outcome
    /// is unknown, as the call may have written.
    pub fn when_stalled(&mut self, status: fn(&str) -> Status) {
        self.stalled = status;
    }

    /// Sends the headers now, for which some clients wait before they send their first request.
    pub fn begin(&mut self) -> Result<()> {
        self.outlet.lock().begin().map(drop)
    }

    /// Returns once the client has room for all of `reply`. It never fails for lack of memory, so
    /// a write that has been applied gets its answer. If this is dropped midway, the call must end.
    pub async fn send(&mut self, reply: impl Message) -> Result<()> {
        self.send_all([reply]).await
    }

    /// Like [`send`](Self::send), for several replies that go out together.
    pub async fn send_all<T: Message>(
        &mut self,
        replies: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        self.write(encode(replies)).await
    }

    /// Like [`send`](Self::send), for a reply that the caller can make again. If the client stops
    /// reading, the reply is forgotten and the call goes on. After [`reader_is_back`], the same
    /// reply must be sent with the pause as `resuming`.
    ///
    /// [`reader_is_back`]: Self::reader_is_back
    pub async fn send_or_pause(
        &mut self,
        reply: impl Message,
        resuming: Option<Paused>,
    ) -> Result<Option<Paused>> {
        let frames = encode([reply]);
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
        let run_out = || async move {
            match len {
                ..WORTH_GIVING_UP => sleep(account.patience.reading).await,
                _ => account.run_out(account.patience.reading).await,
            }
        };
        let Some((frames, sent)) = self.write_until(frames, 0, run_out).await? else {
            return Ok(());
        };
        if len <= WORTH_FINISHING {
            self.outlet.lock().queue(frames.slice(sent..));
        }
        Err(self.stalled())
    }

    /// Sends `frames` but for their first `sent` bytes. If the client takes nothing until a
    /// `deadline`, returns them and how much of them it has got.
    async fn write_until<F: Future<Output = ()>>(
        &mut self,
        frames: Vec<u8>,
        sent: usize,
        deadline: impl Fn() -> F,
    ) -> Result<Option<(Bytes, usize)>> {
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
                () = async { deadline().await } => {
                    let sent = frames.len() - unsent.len();
                    return Ok(Some((frames, sent)));
                }
            }
        }
        drop((frames, unsent));
        if let Some(has_left) = has_left {
            // Only the socket is waited for here, and a peer that blocks it fails its ping.
            let _ = has_left.await;
            self.buffered = 0;
        }
        Ok(None)
    }
}

fn encode<T: Message>(replies: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut frames = Vec::new();
    for reply in replies {
        let len = reply.encoded_len();
        frames.reserve(PREFIX_LEN + len);
        frames.extend_from_slice(&prefix(len));
        reply.encode_raw(&mut frames);
    }
    frames
}

/// It notices a reply that has come out otherwise, which happens only by accident.
fn hash(frames: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(frames);
    hasher.finish()
}

/// No reply is compressed, and none comes near 4 GiB.
pub(super) fn prefix(len: usize) -> [u8; PREFIX_LEN] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}
