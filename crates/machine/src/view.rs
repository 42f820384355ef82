//! The store as one caller may read it.

use std::sync::Arc;

use lsm::{Batch, Db, Keyspace, Transaction, TransactionOptions};
use sealstone_proto::v1::{ClientAccess, KeyRange, Operation, Reason, Right, operation::Change};

use crate::access::{Rights, stored_rights};
use crate::error::Result;

/// The newest state of the store, and a caller's rights as they were when the view was taken.
///
/// It hands a keyspace out only to those who name what they will do there. Its calls may block.
pub struct View {
    db: Arc<Db>,
    rights: Arc<Rights>,
}

impl View {
    pub(crate) fn new(db: Arc<Db>, rights: Arc<Rights>) -> Self {
        Self { db, rights }
    }

    /// The caller's rights. Two views share them until they change.
    pub fn rights(&self) -> &Arc<Rights> {
        &self.rights
    }

    /// The keyspace `name`, for a caller who has `right` on `key`. An empty name means the default.
    ///
    /// # Errors
    ///
    /// Those of [`Rights::require`], `NoSuchKeyspace`, or the engine's fault.
    pub fn keyspace_for_key(&self, name: &str, right: Right, key: &[u8]) -> Result<Keyspace> {
        self.rights.require(name, right, |prefix| key.starts_with(prefix))?;
        self.keyspace(name)
    }

    /// The same for a range. One grant must cover all of it, so that no answer is silently cut short.
    ///
    /// # Errors
    ///
    /// Those of [`Rights::require`], `NoSuchKeyspace`, or the engine's fault.
    pub fn keyspace_for_range(
        &self,
        name: &str,
        right: Right,
        range: &KeyRange,
    ) -> Result<Keyspace> {
        self.rights.require(name, right, |prefix| range.is_within(prefix))?;
        self.keyspace(name)
    }

    fn keyspace(&self, name: &str) -> Result<Keyspace> {
        Ok(if name.is_empty() { Keyspace::clone(&self.db) } else { self.db.keyspace(name)? })
    }

    /// Turns `operations` into the engine's batch. Those that name no keyspace go to `default`.
    ///
    /// # Errors
    ///
    /// Refuses the first operation that is empty, lacks its right, or names no existing keyspace.
    pub fn batch(&self, default: &str, operations: Vec<Operation>) -> Result<Batch> {
        let mut batch = Batch::new();
        for (index, Operation { keyspace, change }) in operations.into_iter().enumerate() {
            let name = if keyspace.is_empty() { default } else { &keyspace };
            match change {
                Some(Change::Put(entry)) => {
                    let keyspace = self.keyspace_for_key(name, Right::Write, &entry.key)?;
                    batch.put_in(&keyspace, entry.key, entry.value);
                }
                Some(Change::Delete(key)) => {
                    let keyspace = self.keyspace_for_key(name, Right::Write, &key)?;
                    batch.delete_in(&keyspace, key);
                }
                Some(Change::DeleteRange(range)) => {
                    let keyspace = self.keyspace_for_range(name, Right::Write, &range)?;
                    batch.delete_range_in(&keyspace, range.into_bounds());
                }
                None => {
                    let message = format!("operations[{index}] has no put, delete or delete_range");
                    return Err(Reason::InvalidInput.status(message).into());
                }
            }
        }
        Ok(batch)
    }

    /// Begins a transaction. Its writes take effect through a [`Write`](crate::command::Write) or
    /// a [`Prepare`](crate::command::Prepare).
    ///
    /// # Errors
    ///
    /// Those of [`Db::begin`].
    pub fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        Ok(self.db.begin(options)?)
    }

    /// The names of the keyspaces in which the caller has a right, in order.
    ///
    /// # Errors
    ///
    /// The engine's, if it cannot read.
    pub fn keyspaces(&self) -> Result<Vec<String>> {
        let mut names = self.db.keyspaces()?;
        names.retain(|name| self.rights.require(name, Right::Read, |_| true).is_ok());
        Ok(names)
    }

    /// The full names of all clients' prepared transactions, in order.
    ///
    /// # Errors
    ///
    /// The engine's, if it cannot read.
    pub fn prepared(&self) -> Result<Vec<String>> {
        Ok(self.db.prepared()?)
    }

    /// What each client has been granted, for an admin of the store.
    ///
    /// # Errors
    ///
    /// Refuses anyone else. Fails if the records cannot be read.
    pub fn granted(&self) -> Result<Vec<ClientAccess>> {
        self.rights.require_store_admin()?;
        stored_rights(&self.db)
    }
}
