//! The peer transport: gRPC under mutual TLS.
//!
//! A member opens two connections to each address that it sends to: one for data, and one for the
//! votes and heartbeats that must not wait behind it. On each it makes one call, which streams
//! [`Message`](shards::Message)s for all its groups. Replies come on the peer's own
//! connections. Nothing is ever sent twice: what a broken connection has lost stays lost.
//!
//! A [`Tunnel`] is a further connection to the same port, for whatever the server has to ask a peer.

mod connection;
mod incoming;
mod keyring;
mod outgoing;
mod tls;
mod tunnel;
mod wire;

pub(crate) use self::incoming::accept;
pub(crate) use self::keyring::Keyring;
pub(crate) use self::outgoing::Links;
pub use self::tunnel::{Tunnel, Tunnels};
