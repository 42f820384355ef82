//! One client's rights.

use sealstone_proto::v1::{Grant, Reason, Right};
use tonic::Status;

use crate::audit::Denial;
use crate::keys::Keys;
use crate::shard::{Place, canonical};

const MAX_PREFIX_LEN: usize = 1024;
const MAX_NAME_LEN: usize = 255;
/// In a grant, this name stands for the keys of etcd's API.
pub const ETCD_KEYSPACE: &str = ".etcd";

/// The grants of one client. The default has none.
#[derive(Default)]
pub struct Rights {
    grants: Vec<Grant>,
    is_owners: bool,
}

impl Rights {
    pub(super) fn new(grants: Vec<Grant>) -> Self {
        Self { grants, is_owners: false }
    }

    /// The owner's rights.
    pub fn everything() -> Self {
        let admin = Grant { right: Right::Admin.into(), keyspace: None, prefix: Vec::new() };
        Self { grants: vec![admin], is_owners: true }
    }

    /// Whether they are the owner's, who may do some things that no grant allows.
    pub fn is_owners(&self) -> bool {
        self.is_owners
    }

    /// Demands that the caller is the owner, who alone may do `what`.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_owner(&self, what: &str) -> Result<(), Status> {
        let denied = || Reason::PermissionDenied.status(format!("only the owner may {what}"));
        self.is_owners.then_some(()).ok_or_else(denied)
    }

    /// Demands `right` on `keys` of the keyspace `name`, by one grant. An empty name means the default.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`, or that of [`check_name`].
    pub fn require(&self, name: &str, right: Right, keys: Keys<'_>) -> Result<(), Status> {
        check_name(name)?;
        if self.allow(name, right, keys) {
            return Ok(());
        }
        Err(Denial::on(name, keys).attach_to(denied(right, "all that the call touches")))
    }

    /// Whether [`require`](Self::require) passes.
    pub fn allow(&self, name: &str, right: Right, keys: Keys<'_>) -> bool {
        check_name(name).is_ok() && self.has(canonical(name), right, |it| keys.are_within(it))
    }

    pub(crate) fn has(&self, name: &str, right: Right, covers: impl Fn(&[u8]) -> bool) -> bool {
        self.prefixes(name, right).any(covers)
    }

    /// The prefixes under which the client has `right` in the keyspace `name`.
    pub(crate) fn prefixes(&self, name: &str, right: Right) -> impl Iterator<Item = &[u8]> {
        let applies = move |grant: &&Grant| grant.keyspace.as_ref().is_none_or(|it| it == name);
        self.including(right).filter(applies).map(|grant| &*grant.prefix)
    }

    /// Demands `right` on at least some keys of some keyspace.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_anywhere(&self, right: Right) -> Result<(), Status> {
        self.including(right).next().map(drop).ok_or_else(|| denied(right, "any key"))
    }

    /// Demands some right, whichever it is.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_any(&self) -> Result<(), Status> {
        let has_one = self.grants.iter().any(|grant| grant.right() != Right::Unspecified);
        has_one.then_some(()).ok_or_else(|| denied(Right::Read, "any key"))
    }

    /// Demands the admin right on every keyspace.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_store_admin(&self) -> Result<(), Status> {
        self.require_on_store(Right::Admin)
    }

    /// Demands `right` on every keyspace.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_on_store(&self, right: Right) -> Result<(), Status> {
        let has_it = self.including(right).any(|it| it.keyspace.is_none() && it.prefix.is_empty());
        has_it.then_some(()).ok_or_else(|| denied(right, "the store"))
    }

    /// The first place at or after `place` that the client may read. So it shows the client no key of
    /// another's.
    pub fn first_readable_from(&self, place: &Place) -> Option<Place> {
        let first_under = |grant: &Grant| {
            let keyspace = grant.keyspace.as_ref().unwrap_or(&place.keyspace);
            let start = Place { keyspace: keyspace.clone(), key: grant.prefix.clone() };
            if *place <= start {
                Some(start)
            } else if *keyspace == place.keyspace && place.key.starts_with(&grant.prefix) {
                Some(place.clone())
            } else {
                // A grant on all keyspaces goes on under the next name.
                grant
                    .keyspace
                    .is_none()
                    .then(|| Place { keyspace: format!("{keyspace}\0"), ..start })
            }
        };
        self.including(Right::Read).filter_map(first_under).min()
    }

    /// The grants that include `right`. A right from a later release counts as none.
    fn including(&self, right: Right) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.right().includes(right))
    }
}

/// Checks that a client may name this keyspace.
///
/// # Errors
///
/// `InvalidInput` if the name starts with a dot, as those keyspaces are the server's own.
pub fn check_name(name: &str) -> Result<(), Status> {
    if name.starts_with('.') {
        let message = "a server keeps keyspaces that start with a dot to itself";
        return Err(Reason::InvalidInput.status(message));
    }
    Ok(())
}

/// Checks the keys that a grant or a rule of the audit trail names.
///
/// # Errors
///
/// `InvalidInput`, which says what is wrong.
pub fn check_scope(keyspace: Option<&str>, prefix: &[u8]) -> Result<(), Status> {
    keyspace.filter(|&name| name != ETCD_KEYSPACE).map_or(Ok(()), check_name)?;
    let fault = match keyspace {
        Some("") => "name the keyspace, or leave it out for all",
        Some(name) if name.len() > MAX_NAME_LEN => "a name has up to 255 bytes",
        _ if prefix.len() > MAX_PREFIX_LEN => "a prefix has up to 1,024 bytes",
        _ => return Ok(()),
    };
    Err(Reason::InvalidInput.status(fault))
}

fn denied(right: Right, on: &str) -> Status {
    // Whoever may not even append is told of the right that most clients want.
    let right = if right == Right::Append { Right::Write } else { right }.name();
    Reason::PermissionDenied
        .status(format!("this client's certificate has no {right} right on {on}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_moves_up_to_the_next_that_may_be_read() {
        let grant = |keyspace: Option<&str>, prefix: &str| Grant {
            right: Right::Read.into(),
            keyspace: keyspace.map(String::from),
            prefix: prefix.into(),
        };
        let place = |(keyspace, key): (&str, &str)| Place::new(keyspace, key.as_bytes());
        let named = Rights::new(vec![grant(Some("b"), "m/"), grant(Some("d"), "")]);
        let everywhere = Rights::new(vec![grant(None, "m/")]);
        for (rights, from, first) in [
            (&named, ("a", "z"), Some(("b", "m/"))),
            (&named, ("b", "m/own"), Some(("b", "m/own"))),
            (&named, ("b", "secret"), Some(("d", ""))),
            (&named, ("e", ""), None),
            (&everywhere, ("a", "hidden"), Some(("a", "m/"))),
            (&everywhere, ("a", "secret"), Some(("a\0", "m/"))),
        ] {
            assert!(rights.first_readable_from(&place(from)) == first.map(place), "{from:?}");
        }
    }
}
