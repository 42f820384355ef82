//! A stream of watches. Each watch is a place in the history's log, from which it reads no faster
//! than its client does. So a slow one costs no memory, and loses nothing unless compaction
//! overtakes it.
//!
//! A watch that has had all its events only has a subscription. Its stream does nothing for it until
//! that fires.

mod catch_up;
mod delivery;
mod events;
mod follower;
mod serve;
mod stream;

pub(crate) use self::follower::Follower;
pub(crate) use self::serve::serve;
