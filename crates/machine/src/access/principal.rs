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
    /// The server itself has every right. So has everyone where clients have no certificates.
    Owner,
    /// The client that the server knows as the owner has them too, unless it has been replaced.
    CertifiedOwner(ClientId),
    /// A client has the rights that are stored for it.
    Client(ClientId),
}

impl Principal {
    /// Puts together what [`is_owner`](Self::is_owner) and [`client`](Self::client) give, where no
    /// client is no bytes. Returns `None` if that names no one.
    pub fn from_parts(is_owner: bool, client: &[u8]) -> Option<Self> {
        match (is_owner, client.try_into().map(ClientId)) {
            (true, Ok(client)) => Some(Self::CertifiedOwner(client)),
            (false, Ok(client)) => Some(Self::Client(client)),
            (_, Err(_)) => (is_owner && client.is_empty()).then_some(Self::Owner),
        }
    }

    /// Whether the server has taken the caller for the owner. Its [rights](super::Rights::is_owners)
    /// say whether it still is.
    pub fn is_owner(self) -> bool {
        !matches!(self, Self::Client(_))
    }

    /// The client's id, if it has shown a certificate.
    pub fn client(self) -> Option<ClientId> {
        match self {
            Self::Owner => None,
            Self::CertifiedOwner(client) | Self::Client(client) => Some(client),
        }
    }
}
