//! Connections between peers that carry no messages of a group. What they do carry is up to the
//! server. The handshake tells the two kinds apart, by the name of their protocol.

use std::io;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::tls::PeerKey;
use super::wire::{HANDSHAKE_TIMEOUT, TUNNEL_PROTOCOL};

/// A stream of bytes, whose other end has shown that it has the cluster's key.
pub type Tunnel = tokio_rustls::TlsStream<TcpStream>;

/// Opens tunnels to a member's peers.
#[derive(Clone)]
pub struct Tunnels {
    key: PeerKey,
}

impl Tunnels {
    pub(crate) fn new(key: PeerKey) -> Self {
        Self { key }
    }

    /// Connects to the member at the peer address `address`.
    ///
    /// # Errors
    ///
    /// Fails if no holder of the key answers there within five seconds.
    pub async fn open(&self, address: &str) -> io::Result<Tunnel> {
        Ok(timeout(HANDSHAKE_TIMEOUT, self.key.connect(address, TUNNEL_PROTOCOL)).await??.into())
    }
}
