//! A cluster's shards: routing, two-phase commit, reads across shards, splits and moves.
//! `docs/shards.md` describes the protocols.
//!
//! It has no clock, thread or socket. A member has a [`Driver`] for its groups, and a [`Shards`]
//! whose tasks run on whatever [`Runtime`] it is given, so the simulator runs all of this from a
//! seed.
//!
//! | Folder | Job |
//! |---|---|
//! | `upkeep` | Finishes abandoned transactions, splits and moves shards, and recovers them |
//! | `router` | Serves a client's call, through the shards that it touches |
//! | `participant` | Serves a call to one of this member's replicas |
//! | `peers` | What members tell each other, and their calls to each other |
//! | `driver` | Passes work between this member's groups and everything else |

mod clock;
mod context;
mod driver;
mod error;
mod member;
mod participant;
mod peers;
mod request;
mod router;
mod upkeep;

pub use self::context::{MAX_SHARDS, MAX_SHARDS_PER_MEMBER, Runtime, Settings};
pub use self::driver::{Driver, Event, Handle, Handles, Readable, Replica, State, Work};
pub use self::error::{Error, status_of};
pub use self::member::Shards;
pub use self::participant::{Cursor, Entries, PAGE_SIZE};
pub use self::peers::{Message, Overview};
pub use self::request::{Page, Query};
pub use self::router::{
    Backup, Call, Ending, Room, Scan, Transaction, TransactionOptions, Written,
};
