//! Adding, pruning, verifying and restoring backups, which users know as [`crate::backup`], and
//! importing a snapshot, which has the form of a backup.

mod add;
mod archive;
mod buffer;
mod catalog;
mod export;
mod import;
mod list;
mod outgoing;
mod place;
mod prune;
mod restore;
mod running;

pub use self::add::Added;
pub use self::archive::Archive;
pub use self::export::Export;
pub use self::import::Import;
pub use self::outgoing::Outgoing;
pub use self::place::{Backups, Checked, Newest, Part};
pub use self::prune::Pruned;
pub use self::restore::Restore;

/// Tables are copied in pieces of this size.
const CHUNK: u64 = 2 << 20;
