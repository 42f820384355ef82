//! Sending a call's replies. Each stays charged until its last byte has left.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sealstone_proto::v1::Reason;
use tokio::{sync::oneshot, time::sleep};
use tonic::{Code, Status};

use super::{Outlet, PREFIX_LEN, Share};
use crate::{Charge, Result};

/// What the HTTP/2 library keeps for a frame that waits for the socket.
const FRAME_COST: usize = 256;
/// Giving up a smaller reply would free nothing to speak of.
const WORTH_CUTTING: usize = 16 << 10;

/// Where a call's replies go.
pub struct Replies {
    outlet: Arc<Mutex<Outlet>>,
    share: Arc<Share>,
    stalled: fn(&str) -> Status,
}

impl Replies {
    pub(super) fn new(outlet: Arc<Mutex<Outlet>>, share: Arc<Share>) -> Self {
        Self { outlet, share, stalled: |why| Reason::OutcomeUnknown.status(why) }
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
        let mut frames = Vec::new();
        for reply in replies {
            let len = reply.encoded_len();
            frames.reserve(PREFIX_LEN + len);
            frames.extend_from_slice(&prefix(len));
            reply.encode_raw(&mut frames);
        }
        let charge = self.share.take_reply();
        self.write(frames, charge).await
    }

    pub(super) async fn write(&mut self, frames: Vec<u8>, mut charge: Charge) -> Result<()> {
        let cost = frames.capacity() + FRAME_COST;
        // A client that is over its share gets one reply at a time, so it cannot pile them up.
        let (sender, has_left) = match charge.resize_in_transit(cost) {
            Ok(()) => None,
            Err(_) => Some(oneshot::channel::<()>()),
        }
        .unzip();
        charge.set(cost);
        let len = frames.len();
        let mut unsent = Bytes::from_owner(Unsent { frames, _charge: charge, _sender: sender });
        while !unsent.is_empty() {
            let send = poll_fn(|context| self.outlet.lock().poll_send(context, &mut unsent));
            self.unless_stalled(len, send).await??;
        }
        drop(unsent);
        if let Some(has_left) = has_left {
            drop(self.unless_stalled(len, has_left).await?);
        }
        Ok(())
    }

    /// Waits for the client to take a part of a reply of `len` bytes.
    async fn unless_stalled<T>(&self, len: usize, progress: impl Future<Output = T>) -> Result<T> {
        let account = self.share.account();
        let stalled = async {
            match len {
                ..WORTH_CUTTING => sleep(account.patience.reading).await,
                _ => account.run_out(account.patience.reading).await,
            }
        };
        tokio::select! {
            biased;
            output = progress => Ok(output),
            () = stalled => Err((self.stalled)("the client left a reply unread for too long")),
        }
    }
}

/// No reply is compressed, and none comes near 4 GiB.
pub(super) fn prefix(len: usize) -> [u8; PREFIX_LEN] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}

struct Unsent {
    frames: Vec<u8>,
    _charge: Charge,
    /// Dropping it says that the last byte has left.
    _sender: Option<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.frames
    }
}
