//! Listing and deciding the transactions that are prepared.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;

use super::Db;
use crate::batch::{Operation, WriteBatch};
use crate::key::KeyspaceId;
use crate::keyspace::no_such_keyspace;
use crate::transaction::{PREPARED_PREFIX, extent, unreadable};
use crate::{Durability, Error, Position, Result};

/// The keys of one write or lock of a prepared transaction. No part of the stable API.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    /// The keyspace's name.
    pub keyspace: &'a str,
    /// The first key.
    pub first: &'a [u8],
    /// Only a single key has an end that is included.
    pub end: Bound<&'a [u8]>,
    /// Whether the key gets a value.
    pub is_put: bool,
}

impl Db {
    /// The names of the transactions that are prepared and not yet decided, in order.
    ///
    /// # Errors
    ///
    /// One of the [read errors](crate#read-errors).
    pub fn prepared(&self) -> Result<Vec<String>> {
        self.catalog.names_after(PREPARED_PREFIX).collect()
    }

    /// Applies the writes of a prepared transaction, and releases its locks.
    ///
    /// # Errors
    ///
    /// `NotPrepared` if no transaction of this name is prepared, as after an earlier decision.
    /// `InvalidInput` or `LimitExceeded` if none could have this name, or one of the
    /// [write errors](crate#write-errors).
    pub fn commit_prepared(&self, name: &str, durability: Durability) -> Result<Position> {
        self.engine().transactions().decide(name, Some(&|_| Ok::<_, Error>(None)), durability, None)
    }

    /// Has `check` look at each of `writes`.
    pub(super) fn check_each_write<E: From<Error>>(
        &self,
        writes: &WriteBatch,
        check: impl Fn(Extent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut names = BTreeMap::new();
        writes.operations().try_for_each(|operation| {
            let (id, first, end) = extent(operation).ok_or_else(unreadable)?;
            let keyspace = match names.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(self.catalog.name_of(KeyspaceId(id))?.ok_or_else(no_such_keyspace)?)
                }
            };
            let is_put = matches!(operation, Operation::Put { .. });
            check(Extent { keyspace, first, end, is_put })
        })
    }

    /// The bytes that a prepared transaction holds, or 0 if there is none of this name. It is `None`
    /// while the transaction is being prepared or decided. For the server; no part of the stable API.
    #[doc(hidden)]
    pub fn prepared_memory(&self, name: &str) -> Result<Option<usize>> {
        self.engine().transactions().prepared_memory(name)
    }

    /// Discards a prepared transaction, and releases its locks.
    ///
    /// # Errors
    ///
    /// The errors of [`commit_prepared`](Self::commit_prepared).
    pub fn rollback_prepared(&self, name: &str, durability: Durability) -> Result<Position> {
        self.engine().transactions().decide(name, None, durability, None)
    }
}
