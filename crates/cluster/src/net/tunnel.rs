//! Connections between peers that carry no messages of a group. What they do carry is up to the
//! server. The handshake tells the two kinds apart, by the name of their protocol.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::Connection;
use super::keyring::Keyring;
use super::wire::{HANDSHAKE_TIMEOUT, TUNNEL_PROTOCOL};

/// How many tunnels to one peer may be at their handshake. After a change of leader all relays move
/// at once, and together they must not push out the connections that carry its log.
const HANDSHAKES: usize = 8;

/// A stream of bytes, whose other end has shown that it has the cluster's key. It fails once a
/// rotation has given that key up.
pub type Tunnel = Connection;

/// Opens tunnels to a member's peers.
#[derive(Clone)]
pub struct Tunnels {
    keys: Keyring,
    turns: Arc<Mutex<HashMap<String, Weak<Semaphore>>>>,
}

impl Tunnels {
    pub(crate) fn new(keys: Keyring) -> Self {
        Self { keys, turns: Arc::default() }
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
        let turns = self.turns_at(address);
        let connect = async {
            let _turn = turns.acquire().await;
            self.keys.connect(address, TUNNEL_PROTOCOL).await
        };
        timeout(HANDSHAKE_TIMEOUT, connect).await?
    }

    fn turns_at(&self, address: &str) -> Arc<Semaphore> {
        let mut by_address = self.turns.lock();
        by_address.retain(|_, turns| turns.strong_count() > 0);
        let turns = by_address.get(address).and_then(Weak::upgrade);
        let turns = turns.unwrap_or_else(|| Arc::new(Semaphore::new(HANDSHAKES)));
        by_address.insert(address.into(), Arc::downgrade(&turns));
        turns
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lsm::RootKey;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_so_many_tunnels_to_one_peer_are_at_their_handshake() {
        let tunnels = Tunnels::new(Keyring::new(&(&RootKey::from_bytes([7; 32])).into()).unwrap());
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for _ in 0..=HANDSHAKES {
            let (tunnels, address) = (tunnels.clone(), silent.local_addr().unwrap().to_string());
            tokio::spawn(async move { tunnels.open(&address).await.is_ok() });
        }
        let mut begun = Vec::new();
        while begun.len() < HANDSHAKES {
            begun.push(silent.accept().await.unwrap());
        }
        assert!(timeout(Duration::from_millis(200), silent.accept()).await.is_err());
        begun.pop();
        timeout(HANDSHAKE_TIMEOUT, silent.accept()).await.unwrap().unwrap();
    }
}
