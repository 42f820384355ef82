//! One client's rights.

use sealstone_proto::v1::{Grant, Reason, Right};
use tonic::Status;

use crate::shard::Place;

const DEFAULT_KEYSPACE: &str = "default";
/// In a grant, this name stands for the keys of etcd's API.
pub const ETCD_KEYSPACE: &str = ".etcd";

/// The grants of one client. The default has none.
#[derive(Default)]
pub struct Rights {
    grants: Vec<Grant>,
}

impl Rights {
    pub(super) fn new(grants: Vec<Grant>) -> Self {
        Self { grants }
    }

    /// The owner's rights.
    pub fn everything() -> Self {
        Self::new(vec![Grant { right: Right::Admin.into(), keyspace: None, prefix: Vec::new() }])
    }

    /// Demands `right` in the keyspace `name`, under a prefix that `covers` what the call touches.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`, or that of [`check_name`].
    pub fn require(
        &self,
        name: &str,
        right: Right,
        covers: impl Fn(&[u8]) -> bool,
    ) -> Result<(), Status> {
        check_name(name)?;
        let name = if name.is_empty() { DEFAULT_KEYSPACE } else { name };
        self.has(name, right, covers)
            .then_some(())
            .ok_or_else(|| denied(right, "all that the call touches"))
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

    /// Demands the admin right on every keyspace.
    ///
    /// # Errors
    ///
    /// `PermissionDenied`.
    pub fn require_store_admin(&self) -> Result<(), Status> {
        let is_admin = self.including(Right::Admin).any(|grant| grant.keyspace.is_none());
        is_admin.then_some(()).ok_or_else(|| denied(Right::Admin, "the store"))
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

    /// The grants of `right` or of a higher one. A right from a later release counts as none.
    fn including(&self, right: Right) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.right() >= right)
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

fn denied(right: Right, on: &str) -> Status {
    let right = format!("{right:?}").to_lowercase();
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
