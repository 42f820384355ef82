//! One Raft node of one group in one process.
//!
//! Raft assumes that a node remembers its vote and its log, which a hostile disk need not. So a
//! replica has a random id, and lives only as long as its memory does. To Raft, nodes never
//! restart: they stop for good, and others join.
//!
//! | Part | Job |
//! |---|---|
//! | `node`, `entries`, `configuration` | Raft itself, its log in memory, and its peers |
//! | `persister` | Writes the log, and acknowledges it |
//! | `applier` | Has committed entries applied, and old logs removed |
//! | `proposals`, `reads`, `asks` | Follow this member's own requests |
//! | `sequencer`, `steward`, `giving` | A leader's commands, members and snapshots |
//! | `taking` | A follower's snapshot |

mod applier;
mod asks;
mod configuration;
mod entries;
mod giving;
mod node;
mod persister;
mod proposals;
mod reads;
mod requests;
mod results;
mod sequencer;
mod steward;
mod taking;
mod wiring;

pub(crate) use self::node::Origin;
pub use self::requests::MAX_COMMAND_BYTES;
pub(crate) use self::wiring::Replica;
