//! What stands between a server's services and its state machine.
//!
//! A service changes the store only by proposing a command to a [`Backend`], and reads it through
//! a view. The backend puts the commands in order, has [`machine::Machine`] apply them, and answers
//! once they are durable. [`Local`] does that for a single server.

mod chores;
mod error;
mod feed;
mod interface;
mod local;

pub use self::error::{Error, Result};
pub use self::feed::{Feed, Leases, Recent};
pub use self::interface::{Backend, Proposal};
pub use self::local::{EtcdOptions, Local};
