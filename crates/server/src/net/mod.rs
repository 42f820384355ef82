//! Sockets, TLS, and who is at the other end.

pub(crate) mod identity;
pub(crate) mod listener;
mod transport;

pub use self::transport::Transport;
