//! The memory of one call.

use std::time::Duration;

use parking_lot::Mutex;
use sealstone_proto::v1::Reason;
use tokio::time::{sleep, timeout};

use crate::{Charge, Party, Pool, Quota, Result};

/// What any call takes: its task, its stream and its first [`SMALL`] bytes each way.
const CALL: usize = 12 << 10;
pub(super) const SMALL: usize = 2 << 10;
/// A growing reply is charged in steps of this size.
const STEP: usize = 1 << 10;

/// How long a client may leave a message half sent or half read.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// For a request.
    pub sending: Duration,
    /// For a reply. A stream also waits this long for memory.
    pub reading: Duration,
    /// For either, if memory is short and the client holds more than the average. A reply that
    /// can be made again is kept this long.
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

/// Whom the calls of a connection are charged to.
#[derive(Clone)]
pub struct Account {
    /// Counts bytes.
    pub(crate) memory: Pool,
    /// Its one turn is for a step of decompression, which runs where the connections do.
    pub(crate) inflating: Pool,
    /// Whose connection it is.
    pub(crate) party: Party,
    /// When stalled calls end.
    pub(crate) patience: Patience,
}

impl Account {
    /// The server's own account with a pool of `memory`.
    pub fn new(memory: Pool, patience: Patience) -> Self {
        let inflating = Pool::new(Quota::new("decompressions", 1, 0));
        Self { memory, inflating, party: Party::Server, patience }
    }

    /// Another party's account with the same pool.
    #[must_use]
    pub fn of(&self, party: Party) -> Self {
        Self { party, ..self.clone() }
    }

    pub(crate) fn charge(&self) -> Charge {
        self.memory.charge(self.party)
    }

    /// Completes once a transfer that is stuck from now on must end, after `patience` at the latest.
    pub(crate) async fn run_out(&self, patience: Duration) {
        let refusals = self.memory.refusals();
        let crowded = async {
            loop {
                sleep(self.patience.crowded).await;
                if self.memory.is_crowded_by(self.party, refusals) {
                    return;
                }
            }
        };
        let _ = timeout(patience, crowded).await;
    }
}

/// What one call holds. Work that goes on after its caller has left keeps this, and so stays charged.
pub struct Share {
    account: Account,
    _call: Charge,
    request: Mutex<Charge>,
    reply: Mutex<Charge>,
}

impl Share {
    /// For a call whose headers take `head` bytes.
    pub(crate) fn new(account: &Account, head: usize) -> Result<Self> {
        Ok(Self {
            _call: account.memory.take(account.party, CALL + head.saturating_sub(SMALL))?,
            request: Mutex::new(account.charge()),
            reply: Mutex::new(account.charge()),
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

    /// A charge of nothing yet, for what the call keeps between its messages.
    pub fn charge(&self) -> Charge {
        self.account.charge()
    }

    /// Makes the request that is being dealt with count `bytes`.
    pub(super) fn hold_request(&self, bytes: usize) -> Result<()> {
        self.request.lock().resize_in_transit(bytes.saturating_sub(SMALL))
    }

    /// Makes room for a reply that has grown to `bytes`, which exists twice while it is encoded.
    /// The room goes with the next reply that is sent.
    pub fn reserve_reply(&self, bytes: usize) -> Result<()> {
        let room = self.room_for(bytes)?;
        let mut reply = self.reply.lock();
        if room > reply.amount() { reply.resize_in_transit(room) } else { Ok(()) }
    }

    /// Like [`reserve_reply`](Self::reserve_reply), and waits for its turn if memory is short.
    /// It holds no room meanwhile, so that those who wait cannot block each other.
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

    /// Takes the room that was made for a reply, to keep it for longer or to give it back.
    pub fn take_reply(&self) -> Charge {
        self.reply.lock().split_off()
    }

    fn room_for(&self, reply: usize) -> Result<usize> {
        // A little under half, as the call itself needs room too.
        let limit = self.account.memory.quota().each / 25 * 12;
        if reply > limit {
            let message = format!("a reply may take {limit} bytes of memory; ask for less at once");
            return Err(Reason::LimitExceeded.status(message));
        }
        Ok((2 * reply).next_multiple_of(STEP))
    }
}
