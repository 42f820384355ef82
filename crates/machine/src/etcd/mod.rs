//! What the requests of etcd's API mean.
//!
//! `history` keeps keys, revisions and leases in keyspaces of the store. `kv` carries ranges, puts,
//! deletes and transactions out on that, and `apply` does so for a [`Command`]. `config`
//! has the settings, alarms and users, and `permit` decides what a caller may do.

mod apply;
mod command;
mod config;
pub mod errors;
mod history;
pub mod kv;
mod permit;
mod span;

pub(crate) use self::apply::EtcdMachine;
pub use self::apply::Outcome;
pub use self::command::{Action, Command, ExpireLease, GrantLease, Reads};
pub use self::config::{
    Auth, AuthChange, AuthCommand, Config, Login, Password, ROOT, Role, Settings, User,
};
pub use self::history::{
    Change, ChangedKeys, History, Import, Lease, LeaseEvent, Place, Reader, State, Version,
    piece_size,
};
pub use self::permit::Permit;
pub use self::span::Span;
