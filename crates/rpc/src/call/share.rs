//! The memory of one call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use sealstone_proto::v1::Reason;
use tokio::time::{sleep, timeout};

use crate::{Charge, Party, Pool, Quota, Result};

/// The memory charged for every call. It covers the task, the stream, and the first
/// [`PREPAID_BYTES`] of the headers and of each request.
const CALL_COST: usize = 12 << 10;
pub(super) const PREPAID_BYTES: usize = 2 << 10;
/// A growing reply is charged in steps of this size.
const REPLY_STEP: usize = 1 << 10;

/// How long a client may leave a message half sent or half read.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// How long the client may pause in the middle of a request.
    pub sending: Duration,
    /// How long the client may leave a reply unread. A stream also waits this long for the memory
    /// for a reply.
    pub reading: Duration,
    /// The shorter limit that replaces both when memory is short and the client holds at least the
    /// average. A reply that can be made again is always dropped after this time.
    pub crowded: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            sending: Duration::from_secs(60),
            reading: Duration::from_secs(300),
            crowded: Duration::from_secs(5),
        }
    }
}

/// The party that the calls of a connection are charged to, and the pools that they draw on.
#[derive(Clone)]
pub struct Account {
    /// The pool of memory, in bytes.
    pub(crate) memory: Pool,
    /// A pool of one slot, which is held for each step of a decompression. Those run on the threads
    /// that serve connections, so only one may run at a time.
    pub(crate) inflating: Pool,
    /// Whose connection it is.
    pub(crate) party: Party,
    /// The timeouts after which stalled calls end.
    pub(crate) patience: Patience,
    pub(super) traffic: Arc<Traffic>,
}

/// The bytes of all parties' messages.
#[derive(Default)]
pub(super) struct Traffic {
    pub received: AtomicU64,
    pub sent: AtomicU64,
}

impl Account {
    /// The server's own account with a pool of `memory`.
    pub fn new(memory: Pool, patience: Patience) -> Self {
        let inflating = Pool::new(Quota::new("decompressions", 1, 0));
        Self { memory, inflating, party: Party::Server, patience, traffic: Arc::default() }
    }

    /// Another party's account with the same pool.
    #[must_use]
    pub fn of(&self, party: Party) -> Self {
        Self { party, ..self.clone() }
    }

    /// The bytes of the messages that all parties have sent to the server, and of its replies.
    pub fn traffic(&self) -> (u64, u64) {
        (self.traffic.received.load(Relaxed), self.traffic.sent.load(Relaxed))
    }

    pub(crate) fn charge(&self) -> Charge {
        self.memory.charge(self.party)
    }

    /// Completes when a transfer that makes no progress from now on must end. That is after
    /// `patience`, or sooner if memory is short and this party holds at least the average.
    pub(crate) async fn stall_timeout(&self, patience: Duration) {
        let refusals = self.memory.refusals();
        let crowded = async {
            loop {
                sleep(self.patience.crowded).await;
                if self.memory.is_crowded_by(self.party, refusals) {
                    return;
                }
            }
        };
        // Few calls get as far as waiting, so the timers take no room in the futures of the others.
        let _ = Box::pin(timeout(patience, crowded)).await;
    }
}

/// The memory that one call holds. Work that goes on after its client has left keeps this alive,
/// and so stays charged.
pub struct Share {
    account: Account,
    _call: Charge,
    request: Mutex<Charge>,
    reply: Mutex<Charge>,
    /// How many times its size a reply takes while it is encoded.
    reply_copies: usize,
}

impl Share {
    /// Charges for a new call whose headers take `head` bytes.
    pub(crate) fn new(account: &Account, head: usize, is_grpc: bool) -> Result<Self> {
        Ok(Self {
            _call: account
                .memory
                .take(account.party, CALL_COST + head.saturating_sub(PREPAID_BYTES))?,
            request: Mutex::new(account.charge()),
            reply: Mutex::new(account.charge()),
            reply_copies: if is_grpc { 2 } else { 4 },
            account: account.clone(),
        })
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    /// Whose call it is.
    pub fn party(&self) -> Party {
        self.account.party
    }

    /// A new, empty charge, for what the call keeps between its messages.
    pub fn charge(&self) -> Charge {
        self.account.charge()
    }

    /// Sets the charge for the request that is being handled to `bytes`.
    pub(super) fn hold_request(&self, bytes: usize) -> Result<()> {
        self.request.lock().resize_in_transit(bytes.saturating_sub(PREPAID_BYTES))
    }

    /// Charges for a reply that has grown to `bytes`. The charge is twice that, as the reply exists
    /// twice while it is encoded, and for JSON twice again. It passes to the next reply that is sent.
    ///
    /// # Errors
    ///
    /// Returns a status with the reason `LimitExceeded` if no client may ever have so large a
    /// reply, and `Busy` if the client's share of memory is taken.
    pub fn reserve_reply(&self, bytes: usize) -> Result<()> {
        let room = self.room_for(bytes)?;
        let mut reply = self.reply.lock();
        if room > reply.amount() { reply.resize_in_transit(room) } else { Ok(()) }
    }

    /// Like [`reserve_reply`](Self::reserve_reply), but waits for its turn if memory is short. It
    /// first releases what it had reserved, so that waiting calls cannot block each other.
    ///
    /// # Errors
    ///
    /// Returns a status with the reason `LimitExceeded` if no client may ever have so large a
    /// reply, and `Busy` if no memory comes within [`Patience::reading`].
    pub async fn wait_for_reply(&self, bytes: usize) -> Result<()> {
        let room = self.room_for(bytes)?;
        drop(self.take_reply());
        let Account { memory, party, patience, .. } = &self.account;
        let waited = timeout(patience.reading, memory.wait(*party, room, room)).await;
        *self.reply.lock() = waited.map_err(|_| {
            let time = patience.reading;
            Reason::Busy.status(format!("the server had no memory for the reply within {time:?}"))
        })?;
        Ok(())
    }

    /// Takes the charge that was reserved for a reply, so that the caller can keep it for longer or
    /// release it.
    pub fn take_reply(&self) -> Charge {
        self.reply.lock().split_off()
    }

    fn room_for(&self, reply: usize) -> Result<usize> {
        // The limit is a little under a client's share, as the call itself needs room too.
        let limit = self.account.memory.quota().each / 25 * 24 / self.reply_copies;
        if reply > limit {
            let message = format!("a reply may take {limit} bytes of memory; ask for less at once");
            return Err(Reason::LimitExceeded.status(message));
        }
        Ok((self.reply_copies * reply).next_multiple_of(REPLY_STEP))
    }
}
