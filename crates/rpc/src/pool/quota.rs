//! The one rule by which everything is shared.

use sealstone_proto::v1::Reason;
use tonic::Status;

/// A party must leave this many times as much free as it keeps, up to the headroom.
const RESTRAINT: usize = 8;

/// Who holds something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// The server itself, or clients that cannot be told apart.
    Server,
    /// The store's owner.
    Owner,
    /// A client, by its certificate. Where clients have none, a connection.
    Client(u128),
}

/// How much there is of something, and who may have it.
///
/// The more a party holds, the more it must leave free. One that is alone gets `each`. Those that
/// come later get a ninth of what is left, so that a few greedy ones never leave nothing. This is
/// the dynamic threshold by which switches share their buffers.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    /// What is counted, in the plural, as a refusal names it.
    pub what: &'static str,
    /// The most that one party can hold.
    pub each: usize,
    /// How much more there is, for parties that hold little.
    pub headroom: usize,
    /// A client can hold this much even when all is taken.
    pub floor: usize,
    /// The owner can hold this much even when all is taken.
    pub owner: usize,
}

/// What a party would hold if it got what it asks for.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub party: Party,
    pub holding: usize,
    /// The part of that which is one message on its way. It counts only once against what must be
    /// left, so that a modest client can move a large value.
    pub in_transit: usize,
}

impl Quota {
    /// A quota without floors.
    pub const fn new(what: &'static str, each: usize, headroom: usize) -> Self {
        Self { what, each, headroom, floor: 0, owner: 0 }
    }

    /// The same, with this much set aside for the owner.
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

    /// Whether `ask` is granted, which would make all parties together hold `used`.
    pub(super) fn grants(&self, ask: Ask, used: usize) -> bool {
        let floor = if ask.party == Party::Owner { self.owner } else { self.floor };
        // The first one is to be had for as long as any is free.
        let kept = ask.holding.saturating_sub(ask.in_transit + 1);
        let must_leave = self.headroom.min(RESTRAINT.saturating_mul(kept) + ask.in_transit);
        ask.holding <= floor || used.saturating_add(must_leave) <= self.total()
    }

    pub(super) fn refusal(&self) -> Status {
        let Self { what, each, .. } = self;
        Reason::Busy.status(format!(
            "too many {what}: a client may have up to {each}, and less while others hold many; \
             try again later"
        ))
    }
}
