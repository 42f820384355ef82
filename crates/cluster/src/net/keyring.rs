//! The keys under which a member makes and takes connections: one, or two during a rotation.

use std::io;
use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use lsm::KeyFile;
use replication::Keys;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::connection::Connection;
use super::tls::PeerKey;

/// The connections under a key that is given up have this long to finish their calls.
const GRACE: Duration = Duration::from_secs(3);

/// All clones have the same keys.
#[derive(Clone)]
pub(crate) struct Keyring(watch::Sender<Ring>);

#[derive(Default)]
pub(super) struct Ring {
    /// The current key is the first.
    keys: Vec<Arc<Held>>,
    /// How often the keys have been set.
    version: u64,
}

struct Held {
    key: PeerKey,
    /// Each connection under the key has a receiver of this.
    is_cut: watch::Sender<bool>,
}

impl Keyring {
    pub fn new(keys: &Keys) -> Result<Self, rustls::Error> {
        let keyring = Self(watch::Sender::default());
        keyring.replace(keys).map(|_| keyring)
    }

    /// Makes all further connections under `keys`, and ends those under any other.
    pub async fn set(&self, keys: &Keys) -> Result<(), rustls::Error> {
        for dropped in self.replace(keys)? {
            let _ = timeout(GRACE, dropped.is_cut.closed()).await;
            dropped.is_cut.send_replace(true);
        }
        Ok(())
    }

    /// A connection that was begun at an earlier version should give way to a new one.
    pub fn version(&self) -> u64 {
        self.0.borrow().version
    }

    /// Tells when the version changes.
    pub(super) fn changes(&self) -> watch::Receiver<Ring> {
        self.0.subscribe()
    }

    /// Connects to the peer at `address`, under the first key that it has too, to speak `protocol`.
    pub(super) async fn connect(&self, address: &str, protocol: &[u8]) -> io::Result<Connection> {
        let mut refusal = io::Error::from(io::ErrorKind::NotConnected);
        for held in self.held() {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let connector = held.key.connector.with_alpn(vec![protocol.into()]);
            match connector.connect(held.key.name.clone(), socket).await {
                Ok(stream) => return Ok(Connection::new(stream.into(), held.is_cut.subscribe())),
                Err(cause) => refusal = cause,
            }
        }
        Err(refusal)
    }

    /// Has the caller on `socket` show the key that it names, or else the current one.
    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<Connection> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let keys = self.held();
        let is_named =
            |it: &&Arc<Held>| start.client_hello().server_name() == Some(&it.key.name.to_str());
        let held =
            keys.iter().find(is_named).or(keys.first()).ok_or(io::ErrorKind::NotConnected)?;
        let stream = start.into_stream(held.key.acceptor.config().clone()).await?;
        Ok(Connection::new(stream.into(), held.is_cut.subscribe()))
    }

    fn held(&self) -> Vec<Arc<Held>> {
        self.0.borrow().keys.clone()
    }

    /// Returns the keys that are not among the new ones.
    fn replace(&self, keys: &Keys) -> Result<Vec<Arc<Held>>, rustls::Error> {
        let mut old = self.held();
        let hold = |file: &KeyFile| {
            let key = PeerKey::derive(file.root())?;
            let kept = old.extract_if(.., |held| held.key.name == key.name).next();
            Ok(kept.unwrap_or_else(|| Arc::new(Held { key, is_cut: watch::Sender::default() })))
        };
        let keys = once(keys.current()).chain(keys.other()).map(hold);
        let keys = keys.collect::<Result<_, rustls::Error>>()?;
        self.0.send_modify(|ring| *ring = Ring { keys, version: ring.version + 1 });
        Ok(old)
    }
}
