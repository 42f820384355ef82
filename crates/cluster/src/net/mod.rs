//! The peer transport: gRPC under mutual TLS.
//!
//! A member opens one connection to each address that it sends to, and makes one call there, which
//! streams [`Envelope`](replication::Envelope)s for all its groups. Replies come on the peer's own
//! connection. Nothing is ever sent twice: what a broken connection has lost stays lost.

mod incoming;
mod outgoing;
mod tls;
mod wire;

pub(crate) use self::incoming::accept;
pub(crate) use self::outgoing::Links;
pub(crate) use self::tls::PeerKey;
