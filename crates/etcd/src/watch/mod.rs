//! A stream of watches. Each watch is a place in the history's log, from which it reads no faster
//! than its client does. So a slow one costs no memory, and loses nothing unless compaction
//! overtakes it.

mod delivery;
mod events;
mod serve;
mod stream;

pub(crate) use self::serve::serve;
