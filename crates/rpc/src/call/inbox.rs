//! The bytes that have arrived for a call and that it has not read yet.
//!
//! The bytes are taken from the HTTP/2 library as soon as they arrive, because the library keeps a
//! few hundred bytes for each frame, however small, and no client is charged for those. The
//! stream's flow-control window opens only as the call reads.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_util::future::{AbortHandle, FutureExt, abortable};
use h2::{FlowControl, RecvStream};
use parking_lot::Mutex;
use tonic::Status;

use super::share::PREPAID_BYTES;
use crate::{Charge, Result};

pub(super) struct Inbox {
    state: Arc<Mutex<State>>,
    window: FlowControl,
    filling: AbortHandle,
}

struct State {
    bytes: VecDeque<u8>,
    charge: Charge,
    /// How many bytes are still to be read of the current message. The call has been charged for
    /// that message as a whole, so these are not charged again.
    already_charged: usize,
    /// How the client's side has ended, if it has.
    end: Option<Result<()>>,
    reader: Option<Waker>,
}

impl Inbox {
    /// Returns the inbox and a future that fills it. The future calls `count` with the size of each
    /// data frame.
    pub fn new(
        mut stream: RecvStream,
        charge: Charge,
        count: impl Fn(usize),
    ) -> (Self, impl Future<Output = ()>) {
        let state =
            State { bytes: VecDeque::new(), charge, already_charged: 0, end: None, reader: None };
        let state = Arc::new(Mutex::new(state));
        let window = stream.flow_control().clone();
        let shared = EndOnDrop(state.clone());
        let (fill, filling) = abortable(async move {
            let shared = shared;
            loop {
                let frame = stream.data().await;
                let mut state = shared.0.lock();
                state.end = match frame {
                    Some(Ok(data)) => {
                        count(data.len());
                        state.append(&data).err().map(Err)
                    }
                    Some(Err(_)) => return,
                    None => Some(Ok(())),
                };
                state.reader.take().into_iter().for_each(Waker::wake);
                if state.end.is_some() {
                    return;
                }
            }
        });
        (Self { state, window, filling }, fill.map(drop))
    }

    /// Waits for bytes, and says whether there are any before the end.
    pub async fn has_more(&self) -> Result<bool> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            match &state.end {
                _ if !state.bytes.is_empty() => Poll::Ready(Ok(true)),
                Some(end) => Poll::Ready(end.clone().map(|()| false)),
                None => {
                    state.reader = Some(context.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Counts the bytes that have arrived, up to and including the first that `is_last`.
    pub fn count_through(&self, mut is_last: impl FnMut(u8) -> bool) -> usize {
        let state = self.state.lock();
        state.bytes.iter().position(|&byte| is_last(byte)).map_or(state.bytes.len(), |at| at + 1)
    }

    /// Drops the white space that has arrived, and says whether anything has behind it.
    pub fn skip_white_space(&mut self) -> bool {
        let state = self.state.lock();
        let blank = state.bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        let has_more = state.bytes.len() > blank;
        drop(state);
        self.read(&mut Vec::new(), blank);
        has_more
    }

    /// Moves what has arrived into `out`, until that has `len` bytes. The caller has already
    /// charged for all of them.
    pub fn read(&mut self, out: &mut Vec<u8>, len: usize) {
        let mut state = self.state.lock();
        let count = state.bytes.len().min(len - out.len());
        let (front, back) = state.bytes.as_slices();
        let front = front.get(..count).unwrap_or(front);
        out.extend_from_slice(front);
        out.extend_from_slice(back.get(..count - front.len()).unwrap_or(back));
        state.bytes.drain(..count);
        state.already_charged = len - out.len();
        if state.bytes.is_empty() {
            state.bytes = VecDeque::new();
            state.charge.set(0);
        }
        drop(state);
        // This fails only if the stream has ended, and then the window no longer matters.
        let _ = self.window.release_capacity(count);
    }
}

impl State {
    fn append(&mut self, data: &[u8]) -> Result<()> {
        self.bytes.extend(data);
        let unpaid = self.bytes.capacity().saturating_sub(PREPAID_BYTES + self.already_charged);
        self.charge.resize(unpaid).inspect_err(|_| self.bytes = VecDeque::new())
    }
}

/// Wakes the reader when the future that fills the inbox is dropped. If the stream had not ended by
/// then, as when the connection fails, the reader gets an error.
struct EndOnDrop(Arc<Mutex<State>>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.end.get_or_insert_with(|| Err(Status::cancelled("the client has left")));
        state.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.filling.abort();
    }
}
