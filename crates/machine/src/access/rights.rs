//! One client's rights.

use sealstone_proto::v1::{Grant, Reason, Right};
use tonic::Status;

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

    pub(super) fn everything() -> Self {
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
        let applies = |grant: &Grant| grant.keyspace.as_ref().is_none_or(|it| it == name);
        self.including(right).any(|grant| applies(grant) && covers(&grant.prefix))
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
