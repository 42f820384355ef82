//! A transaction whose writes travel as a command, and come back to be committed.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::state::State;
use crate::batch::WriteBatch;
use crate::key::{KeyRange, KeyspaceId};
use crate::{Durability, Error, MAX_KEY_LEN, Result};

/// One write of a transaction, with its keys as a program gives them. No part of the stable API.
#[doc(hidden)]
pub enum Written {
    /// A key, and its new value.
    Put(Vec<u8>, Vec<u8>),
    /// A key that is deleted.
    Delete(Vec<u8>),
    /// The bounds of a range that is deleted.
    DeleteRange(Bound<Vec<u8>>, Bound<Vec<u8>>),
}

impl State {
    /// Moves the writes out one by one, in the order in which a commit would apply them.
    pub(crate) fn take_writes(&mut self, mut take: impl FnMut(&str, Written)) -> Result<()> {
        let writes = std::mem::take(&mut self.writes);
        for KeyRange { start, end } in writes.deleted {
            let is_bounded = start.first_chunk::<PREFIX_LEN>() == end.first_chunk();
            let (name, start) = self.split_key(start)?;
            let start = without_successor(start, Included, Excluded);
            let end = match is_bounded {
                true => without_successor(self.split_key(end)?.1, Excluded, Included),
                false => Unbounded,
            };
            take(name, Written::DeleteRange(start, end));
        }
        for (key, value) in writes.entries {
            let (name, key) = self.split_key(key)?;
            match value {
                Some(value) => take(name, Written::Put(key, value)),
                None => take(name, Written::Delete(key)),
            }
        }
        Ok(())
    }

    /// Splits a key of the tree into its keyspace's name and the user's key.
    fn split_key(&self, mut key: Vec<u8>) -> Result<(&str, Vec<u8>)> {
        let is_in = |id: KeyspaceId| key.starts_with(&id.prefix());
        let name = match self.keyspaces.iter().find(|keyspace| is_in(keyspace.id())) {
            _ if is_in(KeyspaceId::DEFAULT) => "",
            Some(keyspace) => keyspace.name(),
            None => return Err(Error::invalid("the transaction has written to no known keyspace")),
        };
        key.drain(..PREFIX_LEN);
        Ok((name, key))
    }

    /// Makes the commit that of a command, with its durability and its position.
    pub(crate) fn join_command(&mut self, durability: Durability, log_position: Option<u64>) {
        self.options = self.options.durability(durability).at_log_position(log_position);
    }

    /// Has the commit apply `batch`, whose writes were taken out of this transaction. It still has
    /// their locks, if it takes any.
    pub(crate) fn return_writes(&mut self, batch: WriteBatch) -> Result<()> {
        batch.check(self.manager.tree.instance())?;
        self.returned = batch;
        Ok(())
    }
}

/// The length of a keyspace's id at the start of a key.
const PREFIX_LEN: usize = size_of::<KeyspaceId>();

/// Turns the end of a half-open range into a bound that a program may give. A range that reaches just
/// past a key of the greatest length ends in that key and a zero byte, which is too long.
fn without_successor(
    mut key: Vec<u8>,
    as_it_is: fn(Vec<u8>) -> Bound<Vec<u8>>,
    shortened: fn(Vec<u8>) -> Bound<Vec<u8>>,
) -> Bound<Vec<u8>> {
    if key.len() <= MAX_KEY_LEN {
        return as_it_is(key);
    }
    key.truncate(MAX_KEY_LEN);
    shortened(key)
}
