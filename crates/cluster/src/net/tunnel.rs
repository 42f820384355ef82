//! Connections between peers that carry no messages of a group. What they do carry is up to the
//! server. The handshake tells the two kinds apart, by the name of their protocol.

use std::io;

use tokio::time::timeout;

use super::connection::Connection;
use super::keyring::Keyring;
use super::wire::{HANDSHAKE_TIMEOUT, TUNNEL_PROTOCOL};

/// A stream of bytes, whose other end has shown that it has the cluster's key. It fails once a
/// rotation has given that key up.
pub type Tunnel = Connection;

/// Opens tunnels to a member's peers.
#[derive(Clone)]
pub struct Tunnels {
    keys: Keyring,
}

impl Tunnels {
    pub(crate) fn new(keys: Keyring) -> Self {
        Self { keys }
    }

    /// This changes with each step of a key rotation. A tunnel from before that should take no
    /// further calls, as it may soon be cut.
    pub fn version(&self) -> u64 {
        self.keys.version()
    }

    /// Connects to the member at the peer address `address`.
    ///
    /// # Errors
    ///
    /// Fails if no holder of the key answers there within five seconds.
    pub async fn open(&self, address: &str) -> io::Result<Tunnel> {
        timeout(HANDSHAKE_TIMEOUT, self.keys.connect(address, TUNNEL_PROTOCOL)).await?
    }
}
