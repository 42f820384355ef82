//! Sockets, TLS, and who is at the other end.

mod address;
pub(crate) mod identity;
pub(crate) mod listener;
mod transport;

pub use self::address::check_peer_address;
pub use self::transport::Transport;
pub(crate) use self::transport::provider;
