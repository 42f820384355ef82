//! The bytes that have arrived for a call and that it has not read yet.
//!
//! They are taken from the HTTP/2 library as they arrive, because it keeps a few hundred bytes for
//! each frame, however small, and charges no one. The stream's window opens only as they are read.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_util::future::{AbortHandle, FutureExt, abortable};
use h2::{FlowControl, RecvStream};
use parking_lot::Mutex;
use tonic::Status;

use super::share::SMALL;
use crate::{Charge, Result};

pub(super) struct Inbox {
    state: Arc<Mutex<State>>,
    window: FlowControl,
    filling: AbortHandle,
}

struct State {
    bytes: VecDeque<u8>,
    charge: Charge,
    /// So many bytes belong to a message for which there is room already.
    paid_for: usize,
    /// How the client's side has ended, if it has.
    end: Option<Result<()>>,
    reader: Option<Waker>,
}

impl Inbox {
    /// Also returns the work that fills it, which tells `count` of each frame's size.
    pub fn new(
        mut stream: RecvStream,
        charge: Charge,
        count: impl Fn(usize),
    ) -> (Self, impl Future<Output = ()>) {
        let state = State { bytes: VecDeque::new(), charge, paid_for: 0, end: None, reader: None };
        let state = Arc::new(Mutex::new(state));
        let window = stream.flow_control().clone();
        let shared = Filler(state.clone());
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

    /// Moves what has arrived into `out`, until that has `len` bytes. The caller has made room for
    /// all of them.
    pub fn read(&mut self, out: &mut Vec<u8>, len: usize) {
        let mut state = self.state.lock();
        let count = state.bytes.len().min(len - out.len());
        let (front, back) = state.bytes.as_slices();
        let front = front.get(..count).unwrap_or(front);
        out.extend_from_slice(front);
        out.extend_from_slice(back.get(..count - front.len()).unwrap_or(back));
        state.bytes.drain(..count);
        state.paid_for = len - out.len();
        if state.bytes.is_empty() {
            state.bytes = VecDeque::new();
            state.charge.set(0);
        }
        drop(state);
        // It fails only once the stream has ended.
        let _ = self.window.release_capacity(count);
    }
}

impl State {
    fn append(&mut self, data: &[u8]) -> Result<()> {
        self.bytes.extend(data);
        let unpaid = self.bytes.capacity().saturating_sub(SMALL + self.paid_for);
        self.charge.resize(unpaid).inspect_err(|_| self.bytes = VecDeque::new())
    }
}

/// However the filling ends, also with its connection, the reader is told.
struct Filler(Arc<Mutex<State>>);

impl Drop for Filler {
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
