//! The rule by which every pool is shared among parties.

use sealstone_proto::v1::Reason;
use tonic::Status;

/// A party must leave this many times as much free as it keeps, up to the headroom.
const FREE_PER_HELD: usize = 8;

/// Someone who can hold a part of a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// The server itself, or clients that cannot be told apart.
    Server,
    /// The store's owner.
    Owner,
    /// A client, identified by its certificate. Where clients have no certificates, each connection
    /// is a client.
    Client(u128),
}

/// The size of a pool, and how much of it each party may hold.
///
/// The more a party holds, the more it must leave free. One that is alone gets `each`. Those that
/// come later get a ninth of what is left, so that a few greedy ones never leave nothing. Network
/// switches share their buffers by the same rule, which is known as a dynamic threshold.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    /// What is counted, in the plural, as a refusal names it.
    pub what: &'static str,
    /// The most that one party can hold.
    pub each: usize,
    /// How much the pool has beyond `each`. It is kept for parties that hold little.
    pub headroom: usize,
    /// A client can hold this much even when all is taken.
    pub floor: usize,
    /// The owner can hold this much even when all is taken.
    pub owner: usize,
}

/// What a party would hold if it got what it asks for.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub party: Party,
    pub holding: usize,
    /// The part of `holding` that is one message in transit. The party must leave only as much free
    /// for it, and not eight times as much, so that a client that holds little can move a large
    /// value.
    pub in_transit: usize,
}

impl Quota {
    /// A quota without floors.
    pub const fn new(what: &'static str, each: usize, headroom: usize) -> Self {
        Self { what, each, headroom, floor: 0, owner: 0 }
    }

    /// This quota, with `owner` set aside for the owner.
    #[must_use]
    pub const fn with_owner(self, owner: usize) -> Self {
        Self { owner, ..self }
    }

    /// The most that is ever held, if clients have no floor.
    pub const fn most(&self) -> usize {
        self.total() + self.owner
    }

    pub(super) const fn total(&self) -> usize {
        self.each + self.headroom
    }

    /// Whether `demand` is granted. `used` is what all parties together would then hold.
    pub(super) fn grants(&self, demand: Demand, used: usize) -> bool {
        let floor = if demand.party == Party::Owner { self.owner } else { self.floor };
        // A party's first unit needs nothing left free, so it is granted for as long as any unit
        // is.
        let kept = demand.holding.saturating_sub(demand.in_transit + 1);
        let must_leave = self.headroom.min(FREE_PER_HELD.saturating_mul(kept) + demand.in_transit);
        demand.holding <= floor || used.saturating_add(must_leave) <= self.total()
    }

    pub(super) fn refusal(&self) -> Status {
        let Self { what, each, .. } = self;
        Reason::Busy.status(format!(
            "too many {what}: a client may have up to {each}, and less while others hold many; \
             try again later"
        ))
    }
}
