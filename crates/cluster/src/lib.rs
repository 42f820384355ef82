//! Runs [`replication`] on a real clock, real threads and real sockets.
//!
//! A [`Member`] has one task that drives all its groups, a thread for their logs, a thread for
//! their stores, and connections to its peers. Other tasks reach a group through its [`Handle`].

mod driver;
mod event;
mod handle;
mod member;
mod net;
mod rotation;
mod state;
mod workers;

pub use self::driver::LOCK_WAITERS;
pub use self::handle::Handle;
pub use self::member::{Config, Error, Member, TICK};
pub use self::net::{Tunnel, Tunnels};
pub use self::rotation::Rotation;
pub use self::state::{Readable, Replica, State};
pub use self::workers::Observer;
