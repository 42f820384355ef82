//! What stands between a server's services and its state machine.
//!
//! A service changes the store only by proposing a command to a [`Backend`], and reads it through
//! a view. The backend puts the commands in order, has [`machine::Machine`] apply them, and answers
//! once they are durable. [`Local`] does that for a single server, and a [`Member`] has a backend that
//! does it for a cluster.

pub mod audit;
mod chores;
mod error;
mod feed;
mod group;
mod interface;
mod local;
mod meters;
mod relay;
mod replicated;

pub use self::error::{Error, Result};
pub use self::feed::{Feed, Fired, Inbox, Intervals, Leases, Recent, Subscription};
pub use self::group::{Group, Led, Place};
pub use self::interface::{Backend, EtcdOptions, Proposal};
pub use self::local::Local;
pub use self::meters::{Counted, Meters};
pub use self::relay::{Arrival, Relay, read_preamble};
pub use self::replicated::{Addresses, MEMBER_THREADS, Member, MemberStore, Roster, Shares};
