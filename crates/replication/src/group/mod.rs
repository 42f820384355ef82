//! One member's part in one group.
//!
//! A process starts with no replica. It gets one by `founding`, by `joining`, at a shard's `birth`, or
//! as a `participant` in a recovery. When a replica stops, the process goes back to waiting, with a
//! fresh id.

mod birth;
mod departure;
mod founding;
mod inputs;
mod joining;
mod life;
mod participant;
mod rekeying;
mod requests;
mod status;
mod waiting;

pub use self::birth::Splitting;
pub use self::life::Group;
pub use self::status::{ReplicaStatus, Status};
pub(crate) use self::waiting::Word;
