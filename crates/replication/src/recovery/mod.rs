//! Beginning a new generation, after a majority of a group's processes are gone.
//!
//! 1. **Survey.** Every member reports what its disk holds. Nothing is changed, and the recovery
//!    refuses if a quorum is running, if too few disks have their voters' logs, or if the most
//!    complete history fails a heartbeat.
//! 2. **Fence.** Each member stops its replica, and syncs an empty log for a fresh id. That is its
//!    promise to follow no recovery with a lower or equal number. It then reports again.
//! 3. **Start.** The member with the chosen history copies its end into the new log, and adds the
//!    entry that begins the generation. The fresh ids then run Raft as usual, but only one that has
//!    that entry may campaign.
//!
//! Nothing is committed by decree, so a store never holds an entry that a later recovery could
//! leave out. Old logs stay until the store shows that the new generation has committed.

mod coordinator;
mod history;
mod plan;

pub(crate) use self::coordinator::Coordinator;
pub use self::coordinator::Recovery;
pub(crate) use self::history::{best_history, vouched_for};
