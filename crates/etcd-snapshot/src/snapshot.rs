//! What etcd keeps in its buckets.

use std::fs::File;

use machine::etcd::{Auth, Place, ROOT, Role, User};
use prost::Message;
use sealstone_proto::etcd::{KeyValue, Permission, UserAddOptions};

use crate::bolt::{Bolt, Entries};
use crate::checksum::check_sum;
use crate::error::{Error, Result};

/// No store gets this far, and later revisions must not overflow.
const MAX_REVISION: i64 = 1 << 60;

/// A snapshot whose hash has been checked.
pub struct Snapshot(Bolt);

#[derive(Message)]
struct StoredLease {
    #[prost(int64, tag = 1)]
    id: i64,
    #[prost(int64, tag = 2)]
    ttl: i64,
}

#[derive(Message)]
#[prost(skip_debug)]
struct StoredUser {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes, tag = 2)]
    password: Vec<u8>,
    #[prost(string, repeated, tag = 3)]
    roles: Vec<String>,
    #[prost(message, required, tag = 4)]
    options: UserAddOptions,
}

#[derive(Message)]
#[prost(skip_debug)]
struct StoredRole {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 2)]
    permissions: Vec<Permission>,
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails if the file is malformed or cannot be read"
)]
impl Snapshot {
    /// Reads all of `file` once, to check its hash.
    pub fn open(file: File) -> Result<Self> {
        let snapshot = Self(Bolt::open(file)?);
        check_sum(snapshot.0.file())?;
        snapshot.0.bucket("key")?.ok_or(Error::Foreign)?;
        // etcd has stored its version since 3.6.
        match snapshot.get("meta", "storageVersion")?.as_deref() {
            None | Some([b'3', b'.', b'4'..=b'7', b'.', ..]) => Ok(snapshot),
            Some(version) => {
                Err(Error::Newer(version.escape_ascii().take(20).map(char::from).collect()))
            }
        }
    }

    /// The compacted revision, or -1. A compaction that was under way counts, as etcd would finish it.
    pub fn compacted(&self) -> Result<i64> {
        let mut compacted = -1;
        for name in ["scheduledCompactRev", "finishedCompactRev"] {
            if let Some(key) = self.get("meta", name)? {
                compacted = compacted.max(place_of(&key)?.0.revision);
            }
        }
        Ok(compacted)
    }

    /// The puts and deletes, in order. A delete has the version 0, and one without a key changes nothing.
    pub fn changes(&self) -> Result<impl Iterator<Item = Result<(Place, KeyValue)>>> {
        let mut last = Place::start_of(0);
        Ok(self.entries("key")?.map(move |entry| {
            let (key, value) = entry?;
            let (place, is_delete) = place_of(&key)?;
            let record: KeyValue = decode(&value, "a key's record")?;
            let is_put = record.mod_revision == place.revision
                && (1..=MAX_REVISION).contains(&record.version)
                && (1..=place.revision).contains(&record.create_revision);
            match is_delete {
                _ if std::mem::replace(&mut last, place) >= place => {
                    Err(Error::Malformed("a revision"))
                }
                true => Ok((place, KeyValue { key: record.key, ..KeyValue::default() })),
                // This is how `etcdutl snapshot restore --bump-revision` marks its revision.
                false if value.is_empty() => Ok((place, record)),
                false if is_put => Ok((place, record)),
                false => Err(Error::Malformed("a key's record")),
            }
        }))
    }

    /// The id of each lease, and its time to live.
    pub fn leases(&self) -> Result<impl Iterator<Item = Result<(i64, i64)>>> {
        Ok(self.entries("lease")?.map(|entry| match decode(&entry?.1, "a lease")? {
            StoredLease { id, ttl: ttl @ 1.. } if id != 0 => Ok((id, ttl)),
            _ => Err(Error::Malformed("a lease")),
        }))
    }

    /// The users and the roles. If authentication was on, its tokens are from now on signed with
    /// `token_secret`.
    pub fn auth(&self, token_secret: Vec<u8>) -> Result<Auth> {
        let revision = self.get("auth", "authRevision")?.and_then(|it| it.try_into().ok());
        let changes = revision.map_or(1, u64::from_be_bytes).saturating_sub(1);
        let mut auth = Auth { changes, ..Auth::default() };
        for entry in self.entries("authUsers")? {
            let StoredUser { name, password, mut roles, options } = decode(&entry?.1, "a user")?;
            roles.sort();
            let password_hash = (!options.no_password).then_some(password);
            auth.users.insert(name, User { password_hash, roles, password_set_at: 0 });
        }
        for entry in self.entries("authRoles")? {
            let StoredRole { name, permissions } = decode(&entry?.1, "a role")?;
            auth.roles.insert(name, Role { permissions });
        }
        if self.get("auth", "authEnabled")?.is_some_and(|flag| flag == [1]) {
            let root = auth.users.get(ROOT).filter(|user| user.has_role(ROOT));
            root.ok_or(Error::Malformed("the user root"))?;
            auth.token_secret = Some(token_secret);
        }
        Ok(auth)
    }

    fn entries(
        &self,
        bucket: &str,
    ) -> Result<std::iter::Flatten<std::option::IntoIter<Entries<'_>>>> {
        Ok(self.0.bucket(bucket)?.into_iter().flatten())
    }

    fn get(&self, bucket: &str, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.bucket(bucket)?.map_or(Ok(None), |entries| entries.get(key))
    }
}

fn decode<T: Message + Default>(bytes: &[u8], what: &'static str) -> Result<T> {
    T::decode(bytes).map_err(|_| Error::Malformed(what))
}

/// Reads a revision, `_` and a number within it. A `t` after those marks a delete.
fn place_of(key: &[u8]) -> Result<(Place, bool)> {
    let parse = || {
        let (revision, rest) = key.split_first_chunk()?;
        let (number, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
        let revision =
            Some(i64::from_be_bytes(*revision)).filter(|it| (0..MAX_REVISION).contains(it))?;
        let number = u64::from_be_bytes(*number).try_into().ok()?;
        matches!(mark, [] | [b't']).then_some((Place { revision, number }, !mark.is_empty()))
    };
    parse().ok_or(Error::Malformed("a revision"))
}
