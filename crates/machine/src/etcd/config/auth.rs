//! etcd's users and roles.

use std::collections::BTreeMap;

use prost::Message;
use sealstone_proto::etcd::Permission;

/// The name of the user who must exist while authentication is on, and of the role that allows all.
pub const ROOT: &str = "root";

/// The users and the roles, and whether they count.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Auth {
    /// How often a user or a role has changed, or authentication has been turned off.
    #[prost(uint64, tag = 1)]
    pub changes: u64,
    /// The secret that signs tokens. It is present while authentication is on.
    #[prost(bytes, optional, tag = 2)]
    pub token_secret: Option<Vec<u8>>,
    /// The users, by name.
    #[prost(btree_map = "string, message", tag = 3)]
    pub users: BTreeMap<String, User>,
    /// The roles, by name.
    #[prost(btree_map = "string, message", tag = 4)]
    pub roles: BTreeMap<String, Role>,
}

/// One user.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct User {
    /// The password's bcrypt hash. A user without one is known only by a certificate.
    #[prost(bytes, optional, tag = 1)]
    pub password_hash: Option<Vec<u8>>,
    /// The names of the user's roles, in order.
    #[prost(string, repeated, tag = 2)]
    pub roles: Vec<String>,
    /// The [revision](Auth::revision) at which the password was set.
    #[prost(uint64, tag = 3)]
    pub password_set_at: u64,
}

/// One role.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Role {
    /// Its permissions, in the order of their first keys.
    #[prost(message, repeated, tag = 1)]
    pub permissions: Vec<Permission>,
}

/// Which user a client has shown itself to be. The default is a client that has shown nothing.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Login {
    /// The name in its token, or else the common name of its certificate.
    #[prost(string, tag = 1)]
    pub name: String,
    /// If it has shown a token, the user's [stamp](Auth::stamp) when that was issued.
    #[prost(bytes, optional, tag = 2)]
    pub stamp: Option<Vec<u8>>,
}

impl Login {
    /// A client whose token is forged or has expired.
    pub const INVALID: Self = Self { name: String::new(), stamp: Some(Vec::new()) };
}

impl Auth {
    /// Whether authentication is on.
    pub fn is_enabled(&self) -> bool {
        self.token_secret.is_some()
    }

    /// etcd's revision of the users and roles, which starts at 1.
    pub fn revision(&self) -> u64 {
        self.changes.saturating_add(1)
    }

    /// A digest of the secret, of the salted password of the user `name`, and of when that was set. It
    /// changes with every new password and whenever authentication is turned on, which ends the tokens
    /// that have the old one. The revision alone would not do, as a restore takes that back.
    pub fn stamp(&self, name: &str) -> Option<Vec<u8>> {
        let (secret, user) = (self.token_secret.as_deref()?, self.users.get(name)?);
        let parts = [secret, &user.password_set_at.to_be_bytes(), user.password_hash.as_deref()?];
        let digest = authcrypto::fingerprint(&parts.concat());
        digest.first_chunk::<16>().map(Vec::from)
    }
}

impl User {
    /// Whether the user has the role of this name.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|it| it == role)
    }
}
