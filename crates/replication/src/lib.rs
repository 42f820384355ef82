//! Replication that survives wiped, rolled-back, cloned and edited disks.
//!
//! Consensus is the `raft` crate's. This crate adds what Raft lacks on hosts that are not trusted:
//! replicas that never restart under their id, swaps that heal a member, and the owner's recovery
//! of a group that has lost its majority. `docs/replication.md` describes the protocol.
//!
//! It has no clock, thread or socket. A member has three objects for each group, and a driver that
//! passes work between them:
//!
//! | Object | Blocks | Job |
//! |---|---|---|
//! | [`Group`] | Never | Takes ticks, messages and requests, and gives out [`Output`]s |
//! | [`LogFiles`] | On the disk | Writes, syncs and reads the Raft logs |
//! | [`Store`] | On the disk | Applies entries, and gives and takes snapshots |
//!
//! This driver runs a cluster of one on a single thread:
//!
//! ```
//! use std::sync::Arc;
//!
//! use machine::command::{Action, Command};
//! use machine::Principal;
//! use replication::{Group, LogFiles, Output, Settings, Store};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let key = lsm::RootKey::generate()?;
//! let storage = Arc::new(lsm::storage::LocalStorage::new(&dir)?);
//! let settings = Settings::new(256 << 20);
//! let mut log = LogFiles::new(storage.clone(), &key, settings.clone());
//! let mut store = Store::new(storage, &key, lsm::Options::default(), &settings);
//! let mut group = Group::new(0, settings)?;
//!
//! let mut run = |group: &mut Group| loop {
//!     let outputs = group.poll();
//!     if outputs.is_empty() {
//!         return Ok::<_, replication::Error>(());
//!     }
//!     for output in outputs {
//!         match output {
//!             Output::Log(job) => group.finish_log(log.run(job)),
//!             Output::Store(job) => group.finish_store(store.run(job)),
//!             Output::Answer(_, answer) => drop(answer?),
//!             Output::Send(_) | Output::Lock(_) => unreachable!("no peers, and no writes to lock"),
//!         }
//!     }
//! };
//! run(&mut group)?;
//! group.found("127.0.0.1:7800", usize::MAX);
//! run(&mut group)?;
//! group.propose(&Command::new(Principal::Owner, Action::CreateKeyspace("orders".into())));
//! run(&mut group)?;
//!
//! let view = store.machine().ok_or("no store")?.view(Principal::Owner)?;
//! assert_eq!(view.keyspaces()?, ["default", "orders"]);
//! # Ok(())
//! # }
//! ```

mod answer;
mod context;
mod disk;
mod group;
mod groups;
mod heartbeat;
mod keys;
mod log;
mod message;
mod recovery;
mod replica;
mod rules;
mod settings;
mod state;
mod storage;
mod store;
mod ticket;

pub use self::answer::{Answer, Error, Refusal, RequestId};
pub use self::context::Output;
pub use self::disk::{Finding, Holding};
pub use self::group::{Group, ReplicaStatus, Splitting, Status};
pub use self::groups::Groups;
pub use self::heartbeat::{Points, groups_in, is_cluster_heartbeat};
pub use self::keys::{KeyStep, Keys};
pub use self::log::{LogDone, LogFiles, LogJob, has_logs, verify_logs};
pub use self::message::{Envelope, VERSION};
pub use self::recovery::Recovery;
pub use self::replica::MAX_COMMAND_BYTES;
#[doc(hidden)]
pub use self::rules::{Rule, Rules};
pub use self::settings::Settings;
pub use self::state::{
    FIRST_GROUP, Generation, GroupId, MAX_SLOTS, Membership, Mismatch, Point, ReplicaId, Slot,
};
pub use self::storage::{is_split, shard_of_file, shards_in, storage_of};
pub use self::store::{Fate, Outcome, Prefix, Store, StoreDone, StoreJob};
pub use self::ticket::{Guard, Locked, Tenure, Ticket};
