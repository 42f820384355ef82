//! Keys and their revisions, in five keyspaces. Nothing about a key is kept in memory.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `.etcd.keys` | A key | The [`Version`] that is its newest, a deletion included |
//! | `.etcd.log` | A revision and a number within it | The [`Change`] made there, with the value |
//! | `.etcd.past` | A key's fingerprint, and the place of a change to it | The [`Version`] that this replaced |
//! | `.etcd.leases` | A lease's id; or that and a key | The [`Lease`]; or nothing |
//! | `.etcd.state` | Empty; or `config` | The [`State`]; or the [`Config`](super::Config) |
//!
//! A key's version at a past revision is the one that its next change replaced, which one seek finds.

mod clean;
mod edit;
mod hash;
mod import;
mod keyspaces;
mod read;
mod records;
mod snapshot;
#[cfg(test)]
mod tests;
mod undo;

pub(crate) use self::edit::Edit;
pub use self::edit::{ChangedKeys, LeaseEvent};
pub use self::import::Import;
pub(crate) use self::keyspaces::Keyspaces;
pub use self::keyspaces::piece_size;
pub use self::read::Reader;
pub use self::records::{Change, Lease, Place, State, Version};
pub use self::snapshot::History;
pub(crate) use self::undo::undo;
