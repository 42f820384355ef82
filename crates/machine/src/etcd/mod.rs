//! What the requests of etcd's API mean.
//!
//! `history` keeps keys, revisions and leases in keyspaces of the store. `kv` carries ranges, puts,
//! deletes and transactions out on that, and `apply` does so for a [`Command`].

mod apply;
mod command;
pub mod errors;
mod history;
pub mod kv;
mod rights;
mod span;

pub(crate) use self::apply::EtcdMachine;
pub use self::apply::Outcome;
pub use self::command::{Action, Command, ExpireLease, GrantLease};
pub use self::history::{
    Change, ChangedKeys, History, Lease, LeaseEvent, Place, Reader, State, Version, piece_size,
};
pub use self::rights::require;
pub use self::span::Span;
