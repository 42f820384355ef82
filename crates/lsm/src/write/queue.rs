//! Group commit. One writer at a time is the leader, and commits for all who are waiting.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};

use parking_lot::Mutex;

use crate::batch::WriteBatch;
use crate::read::ReadSet;
use crate::{Durability, Error, ErrorKind, Position, Result};

/// A leader takes on others' batches up to this size.
const MAX_GROUP_BYTES: usize = 1 << 20;

pub(super) struct Request {
    pub(super) batch: WriteBatch,
    pub(super) durability: Durability,
    /// The reads of an optimistic transaction, which commits only if they still hold.
    pub(super) reads: Option<Box<ReadSet>>,
    /// The leader sets this. A request that is an error when the log is written is left out.
    pub(super) outcome: Result<Position>,
}

enum Turn {
    Lead(Request),
    Done(Result<Position>),
}

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    has_leader: bool,
    waiting: VecDeque<(Request, SyncSender<Turn>)>,
}

impl Queue {
    /// Returns once `commit` has run on a group that holds the request, on this thread or another.
    /// The next group begins as soon as `commit` drops the leadership.
    pub(super) fn submit(
        &self,
        mut request: Request,
        commit: impl FnOnce(&mut [Request], Leadership<'_>),
    ) -> Result<Position> {
        let mut state = self.0.lock();
        if std::mem::replace(&mut state.has_leader, true) {
            let (sender, receiver) = sync_channel(1);
            state.waiting.push_back((request, sender));
            drop(state);
            request = match receiver.recv().map_err(|_| leader_panicked())? {
                Turn::Lead(request) => request,
                Turn::Done(outcome) => return outcome,
            };
            state = self.0.lock();
        }

        let mut bytes = request.batch.encoded().len();
        let fits = |(waiting, _): &&(Request, _)| {
            bytes += waiting.batch.encoded().len();
            bytes <= MAX_GROUP_BYTES
        };
        let count = state.waiting.iter().take_while(fits).count();
        let (mut group, followers): (Vec<_>, Vec<_>) = state.waiting.drain(..count).unzip();
        drop(state);
        group.insert(0, request);

        commit(&mut group, Leadership(self));
        let mut outcomes = group.into_iter().map(|request| request.outcome);
        let own = outcomes.next();
        for (follower, outcome) in followers.into_iter().zip(outcomes) {
            let _ = follower.send(Turn::Done(outcome));
        }
        own.unwrap_or_else(|| Err(Error::closed()))
    }
}

fn leader_panicked() -> Error {
    let message = "the thread that was committing this write has panicked, so the write may or \
                   may not survive a reopen";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// Passes the lead on when dropped, so that not even a panic leaves writers waiting for ever.
pub(super) struct Leadership<'a>(&'a Queue);

impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        let next = state.waiting.pop_front();
        state.has_leader = next.is_some();
        drop(state);
        if let Some((request, waiter)) = next {
            let _ = waiter.send(Turn::Lead(request));
        }
    }
}
