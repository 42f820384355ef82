//! The memory for requests and replies.
//!
//! Nothing waits for room, as a waiting call would block others on its connection. Each connection
//! has room of its own for a few small calls, so those get through whatever other clients hold.

use std::sync::Arc;

use parking_lot::Mutex;
use sealstone_proto::v1::Reason;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// Shared by all connections. The largest allowed request fits.
const SHARED: usize = 384 << 20;
/// What any call takes. It covers a small request and a small reply, so that a write that has been
/// applied is never left without room for its answer.
const CALL: usize = 12 << 10;
const SMALL: usize = 4 << 10;
const OWN_CALLS: usize = 12;

#[derive(Clone)]
pub(crate) struct Budget {
    room: Arc<Semaphore>,
    size: usize,
}

impl Budget {
    pub fn shared() -> Self {
        Self { room: Arc::new(Semaphore::new(SHARED)), size: SHARED }
    }

    pub(super) fn of_a_connection() -> Self {
        Self { room: Arc::new(Semaphore::new(OWN_CALLS * CALL)), size: OWN_CALLS * CALL }
    }

    pub fn used(&self) -> usize {
        self.size - self.room.available_permits()
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let taken = self.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        taken.map_err(|_| {
            Reason::Busy.status("too many requests and unread replies at once; try again later")
        })
    }
}

/// What one call holds, until its last byte is sent. A stream keeps the room of its largest
/// message, as the codec keeps its buffer.
pub(crate) struct Share {
    shared: Budget,
    _call: OwnedSemaphorePermit,
    request: Mutex<Option<OwnedSemaphorePermit>>,
    reply: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Share {
    pub fn new(own: &Budget, shared: &Budget) -> Result<Self, Status> {
        let _call = own.take(CALL).or_else(|_| shared.take(CALL))?;
        Ok(Self {
            shared: shared.clone(),
            _call,
            request: Mutex::default(),
            reply: Mutex::default(),
        })
    }

    pub(super) fn reserve_request(&self, bytes: usize) -> Result<(), Status> {
        self.grow(&mut self.request.lock(), bytes)
    }

    /// For a reply of `bytes`, which exists twice while it is encoded.
    pub fn reserve_reply(&self, bytes: usize) -> Result<(), Status> {
        self.grow(&mut self.reply.lock(), 2 * bytes)
    }

    fn grow(&self, held: &mut Option<OwnedSemaphorePermit>, total: usize) -> Result<(), Status> {
        let more = total
            .saturating_sub(SMALL + held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        if more > 0 {
            let mut room = self.shared.take(more)?;
            held.take().into_iter().for_each(|held| room.merge(held));
            *held = Some(room);
        }
        Ok(())
    }
}
