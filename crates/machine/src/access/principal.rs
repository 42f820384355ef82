//! Whose rights a call or a command has.

use std::fmt;

use hex::FromHex;

/// The first bytes of the fingerprint of a client's public key.
///
/// A client is known by its key and not by a name. A name could be given to a second certificate,
/// and the rights granted to that would bring the first back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub [u8; 16]);

impl ClientId {
    /// Reads the 32 hexadecimal digits with which an id is displayed.
    pub fn from_hex(text: &str) -> Option<Self> {
        FromHex::from_hex(text).ok().map(Self)
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Whose rights a call or a command has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Principal {
    /// The owner has every right. So has the server itself, and everyone where clients have no
    /// certificates.
    Owner,
    /// A client has the rights that are stored for it.
    Client(ClientId),
}

impl Principal {
    /// The client's id, unless this is the owner.
    pub fn client(self) -> Option<ClientId> {
        match self {
            Self::Owner => None,
            Self::Client(client) => Some(client),
        }
    }
}
