//! Group commit. One writer at a time is the leader, and commits for all who are waiting.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};

use parking_lot::Mutex;

use super::{Batch, Durability, Position};
use crate::transaction::Reads;
use crate::{Error, Result};

/// A leader takes on others' batches up to this size.
const MAX_GROUP_BYTES: usize = 1 << 20;

pub(super) struct Request {
    pub(super) batch: Batch,
    pub(super) durability: Durability,
    /// Of an optimistic transaction, which commits only if they still hold.
    pub(super) reads: Option<Box<Reads>>,
    /// Set by the leader. A request that is an error when the log is written is left out.
    pub(super) outcome: Result<Position>,
}

enum Turn {
    Lead(Request),
    Done(Result<Position>),
}

#[derive(Default)]
pub(crate) struct Queue(Mutex<Line>);

#[derive(Default)]
struct Line {
    has_leader: bool,
    waiting: VecDeque<(Request, SyncSender<Turn>)>,
}

impl Queue {
    /// Returns once `commit` has run on a group that holds the request, on this thread or another.
    pub(super) fn submit(
        &self,
        mut request: Request,
        commit: impl FnOnce(&mut [Request]),
    ) -> Result<Position> {
        let mut line = self.0.lock();
        if std::mem::replace(&mut line.has_leader, true) {
            let (sender, receiver) = sync_channel(1);
            line.waiting.push_back((request, sender));
            drop(line);
            request = match receiver.recv().map_err(|_| Error::closed())? {
                Turn::Lead(request) => request,
                Turn::Done(outcome) => return outcome,
            };
            line = self.0.lock();
        }

        let mut bytes = request.batch.encoded().len();
        let fits = |(waiting, _): &&(Request, _)| {
            bytes += waiting.batch.encoded().len();
            bytes <= MAX_GROUP_BYTES
        };
        let count = line.waiting.iter().take_while(fits).count();
        let (mut group, followers): (Vec<_>, Vec<_>) = line.waiting.drain(..count).unzip();
        drop(line);
        group.insert(0, request);

        let leadership = Leadership(self);
        commit(&mut group);
        drop(leadership);
        let mut outcomes = group.into_iter().map(|request| request.outcome);
        let own = outcomes.next();
        for (follower, outcome) in followers.into_iter().zip(outcomes) {
            let _ = follower.send(Turn::Done(outcome));
        }
        own.unwrap_or_else(|| Err(Error::closed()))
    }
}

/// Passes the lead on when dropped, so that not even a panic leaves writers waiting for ever.
struct Leadership<'a>(&'a Queue);

impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        let mut line = self.0.0.lock();
        let next = line.waiting.pop_front();
        line.has_leader = next.is_some();
        drop(line);
        if let Some((request, waiter)) = next {
            let _ = waiter.send(Turn::Lead(request));
        }
    }
}
