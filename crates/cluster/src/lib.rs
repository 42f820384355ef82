//! Runs [`replication`] and [`shards`] on a real clock, real threads and real sockets.
//!
//! A [`Member`] has one task that drives all its groups, a few threads for their logs and for their
//! stores, and connections to its peers. Other tasks reach it through its [`Shards`](shards::Shards).

mod driver;
mod host;
mod member;
mod net;
mod rotation;
mod workers;

pub use self::driver::LOCK_WAITERS;
pub use self::host::time_micros;
pub use self::member::{Config, Error, Member, TICK, hand_over};
pub use self::net::{Tunnel, Tunnels};
pub use self::rotation::Rotation;
pub use self::workers::{Observer, Stopwatch, Work};
