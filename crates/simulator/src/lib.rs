//! A faulty disk, a hostile host, and a model of what a store may answer in spite of them.
//!
//! Every choice comes from a seed. The scenarios are in `tests/simulation`.
#![allow(clippy::indexing_slicing, reason = "a mistake in test machinery should fail the test")]

mod answers;
mod disk;
mod host;
mod model;
mod process;
mod scheduler;
mod serializability;
mod witness;

pub use answers::Answers;
pub use disk::{Disk, Fault, Files, Lie, Platform};
pub use host::{Host, records};
pub use model::{Contents, Entries, History, KEYS, KEYSPACES, MARKER, has_marker};
pub use process::Process;
pub use scheduler::Scheduler;
pub use serializability::{Anomaly, Lists, Observed, check_history, check_strict_history};
pub use witness::Network;
