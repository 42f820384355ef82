//! A member's store: opening it, applying entries to it, and giving and taking snapshots.

mod bequest;
mod job;
mod prefix;
mod replica_store;
mod worker;

pub(crate) use self::bequest::Bequest;
pub(crate) use self::job::{Contents, Done, Job, Place};
pub use self::job::{StoreDone, StoreJob};
pub use self::prefix::Prefix;
pub use self::replica_store::{Fate, Outcome};
pub use self::worker::Store;
