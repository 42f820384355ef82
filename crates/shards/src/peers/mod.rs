//! What members know of each other, and their calls to each other.
//!
//! Each member sends the others a *notice* every few ticks, and whenever one of its groups changes.
//! Notices say who leads which keys, and which processes and transactions are still there. All of
//! that is only a hint: each shard checks for itself what a call takes it to be.

mod calls;
mod directory;
mod message;
mod neighbours;

pub(crate) use self::calls::Calls;
pub use self::directory::Overview;
pub(crate) use self::directory::{Directory, Route, check_length};
pub use self::message::Message;
pub(crate) use self::message::{Body, Content, Hint, Notice, Packet};
pub(crate) use self::neighbours::{Identity, Neighbours};
