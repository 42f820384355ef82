//! One client's rights. A handler gets a keyspace only from here, by naming what it will do there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lsm::{Db, Keyspace};
use sealstone_proto::v1::{Grant, KeyRange, Reason, Right};
use tonic::Status;

use crate::error::Failure;

const DEFAULT: &str = "default";
/// In a grant, this stands for the keys of etcd's API.
pub(crate) const ETCD_KEYSPACE: &str = ".etcd";

/// Twice as long as a write waits for a lock.
const LONGEST_WRITE: Duration = Duration::from_secs(10);
const WRITES_POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Rights {
    grants: Vec<Grant>,
    /// Each write that is under way with these rights has a clone.
    pub(super) writes: Arc<()>,
}

impl Rights {
    pub(super) fn new(grants: Vec<Grant>) -> Self {
        Self { grants, writes: Arc::default() }
    }

    pub(super) fn everything() -> Self {
        Self::new(vec![Grant { right: Right::Admin.into(), keyspace: None, prefix: Vec::new() }])
    }

    /// A write may wait for a lock after its rights were checked. Once they have been replaced,
    /// this lets it end.
    pub(super) fn wait_for_writes(&self) {
        let start = Instant::now();
        while Arc::strong_count(&self.writes) > 1 && start.elapsed() < LONGEST_WRITE {
            std::thread::sleep(WRITES_POLL);
        }
    }

    pub fn key(&self, db: &Db, name: &str, right: Right, key: &[u8]) -> Result<Keyspace, Failure> {
        self.require(name, right, |prefix| key.starts_with(prefix))?;
        open(db, name)
    }

    /// One grant must cover the whole range, so that no answer is cut short in silence.
    pub fn range(
        &self,
        db: &Db,
        name: &str,
        right: Right,
        range: &KeyRange,
    ) -> Result<Keyspace, Failure> {
        self.require(name, right, |prefix| range.is_within(prefix))?;
        open(db, name)
    }

    /// Needs `right` in the keyspace, under a prefix that `covers` what the call touches.
    pub fn require(
        &self,
        name: &str,
        right: Right,
        covers: impl Fn(&[u8]) -> bool,
    ) -> Result<(), Status> {
        check_name(name)?;
        let name = if name.is_empty() { DEFAULT } else { name };
        self.has(name, right, covers)
            .then_some(())
            .ok_or_else(|| denied(right, "all that the call touches"))
    }

    pub fn has(&self, name: &str, right: Right, covers: impl Fn(&[u8]) -> bool) -> bool {
        let applies = |grant: &Grant| grant.keyspace.as_ref().is_none_or(|it| it == name);
        self.with(right).any(|grant| applies(grant) && covers(&grant.prefix))
    }

    pub fn require_anywhere(&self, right: Right) -> Result<(), Status> {
        self.with(right).next().map(drop).ok_or_else(|| denied(right, "any key"))
    }

    pub fn require_store_admin(&self) -> Result<(), Status> {
        let is_admin = self.with(Right::Admin).any(|grant| grant.keyspace.is_none());
        is_admin.then_some(()).ok_or_else(|| denied(Right::Admin, "the store"))
    }

    /// A right from a later release counts as none.
    fn with(&self, right: Right) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.right() >= right)
    }
}

/// Keyspaces whose names start with a dot are the server's own.
pub(crate) fn check_name(name: &str) -> Result<(), Status> {
    if name.starts_with('.') {
        return Err(
            Reason::InvalidInput.status("a server keeps keyspaces that start with a dot to itself")
        );
    }
    Ok(())
}

fn open(db: &Db, name: &str) -> Result<Keyspace, Failure> {
    Ok(if name.is_empty() { Keyspace::clone(db) } else { db.keyspace(name)? })
}

fn denied(right: Right, on: &str) -> Status {
    let right = format!("{right:?}").to_lowercase();
    Reason::PermissionDenied
        .status(format!("this client's certificate has no {right} right on {on}"))
}
