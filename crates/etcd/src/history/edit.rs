//! Changing the history. One edit makes at most one revision.
//!
//! An edit of any size takes bounded memory, as a large one is committed in pieces. No reader sees
//! those, because a snapshot is published only between edits. If the edit then fails, or the
//! process dies, they are [undone](super::undo).
//!
//! To the engine even a delete is a put, of a change and of the state. So an edit that adds no key
//! or lease asks for the reserve, and goes through on a full disk. Deletes free nothing until the
//! history is cleaned, so they must leave room for that.

use lsm::{Db, Keyspace, Transaction, TransactionOptions};
use prost::Message;
use rpc::Charge;

use super::{Change, Keyspaces, MAX_KEY_LEN, Place, Reader, Source, State, Version};
use super::{lease_key, past_key};
use crate::Span;
use crate::error::{self, Result, from_store};

/// Keys to delete are listed so many at a time, or fewer if they are long.
const LISTED_KEYS: usize = 4096;
const LISTED_BYTES: usize = 1 << 20;
/// An edit whose keys take more does not remember them.
const REMEMBERED_BYTES: usize = 256 << 10;

pub(crate) enum LeaseEvent {
    Granted { id: i64, ttl: i64, slot: Charge },
    Revoked(i64),
}

/// The changes that an edit has made.
#[derive(Default)]
pub(crate) struct Changes {
    count: u32,
    keys: Vec<Vec<u8>>,
    bytes: usize,
}

impl Changes {
    fn add(&mut self, key: Vec<u8>) -> Result<()> {
        self.count = self.count.checked_add(1).ok_or_else(error::too_large)?;
        self.bytes += size_of_val(&key) + key.len();
        if self.bytes <= REMEMBERED_BYTES {
            self.keys.push(key);
        }
        Ok(())
    }

    /// Their keys, unless those were too many to remember.
    pub fn into_keys(self) -> Option<Vec<Vec<u8>>> {
        (self.bytes <= REMEMBERED_BYTES).then_some(self.keys)
    }
}

pub(crate) struct Edit<'a> {
    pub db: &'a Db,
    pub(super) keyspaces: &'a Keyspaces,
    pub(super) tx: Transaction,
    /// As it was before the edit.
    pub before: State,
    pub state: State,
    /// Whether a piece may have been committed.
    pub has_pieces: bool,
    adds_data: bool,
    changes: Changes,
    lease_event: Option<LeaseEvent>,
}

impl<'a> Edit<'a> {
    pub fn begin(db: &'a Db, keyspaces: &'a Keyspaces, state: State) -> Result<Self> {
        Ok(Self {
            db,
            keyspaces,
            tx: transaction(db)?,
            before: state,
            state,
            has_pieces: false,
            adds_data: false,
            changes: Changes::default(),
            lease_event: None,
        })
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self.keyspaces, Source::Edit(&self.tx), self.state)
    }

    /// The commit is buffered. No client may learn of it before it is durable.
    pub fn commit(self) -> Result<(State, Changes, Option<LeaseEvent>)> {
        if self.state != self.before {
            self.set(&self.keyspaces.state, &[], Some(&self.state))?;
        }
        self.ask_for_room()?;
        self.tx.commit().map_err(from_store)?;
        Ok((self.state, self.changes, self.lease_event))
    }

    /// Whether what is not committed yet is enough for a piece.
    pub(super) fn is_full(&self) -> bool {
        self.tx.memory() >= self.keyspaces.piece_bytes
    }

    fn ask_for_room(&self) -> Result<()> {
        if self.adds_data {
            return Ok(());
        }
        if self.changes.count > 0 {
            self.db.check_headroom(self.tx.memory()).map_err(from_store)?;
        }
        self.tx.use_reserve();
        Ok(())
    }

    fn commit_piece(&mut self) -> Result<()> {
        self.ask_for_room()?;
        self.has_pieces = true;
        self.set(&self.keyspaces.state, &[], Some(&State { is_unfinished: true, ..self.before }))?;
        // The next transaction must begin after this commit, to see it.
        let piece = std::mem::replace(&mut self.tx, transaction(self.db)?);
        piece.commit().map_err(from_store)?;
        self.tx = transaction(self.db)?;
        Ok(())
    }

    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>, lease: i64) -> Result<()> {
        if key.len() > MAX_KEY_LEN {
            return Err(error::too_large());
        }
        self.adds_data = true;
        let place = self.next_place();
        let previous = self.reader().newest(&key)?;
        let (created, count) = previous
            .filter(Version::is_live)
            .map_or((place.revision, 0), |it| (it.created, it.count));
        self.append(Change {
            key,
            version: Version { place, created, count: count + 1, lease },
            previous,
            value,
        })
    }

    /// Deletes a key whose newest version is the live `previous`.
    pub fn delete(&mut self, key: Vec<u8>, previous: Version) -> Result<()> {
        let version = Version { place: self.next_place(), ..Version::default() };
        self.append(Change { key, version, previous: Some(previous), value: Vec::new() })
    }

    fn next_place(&self) -> Place {
        Place { revision: self.before.revision + 1, number: self.changes.count }
    }

    fn append(&mut self, change: Change) -> Result<()> {
        if self.changes.count > 0 && self.is_full() {
            self.commit_piece()?;
        }
        let Keyspaces { keys, log, past, .. } = self.keyspaces;
        let Change { key, version, previous, .. } = &change;
        self.set(log, &version.place.key(), Some(&change))?;
        self.set(keys, key, Some(version))?;
        if let Some(previous) = previous {
            self.set(past, &past_key(key, version.place), Some(previous))?;
        }
        self.move_to_lease(key, previous.map_or(0, |previous| previous.lease), version.lease)?;
        self.state.revision = version.place.revision;
        self.changes.add(change.key)
    }

    /// 0 stands for no lease.
    pub(super) fn move_to_lease(&self, key: &[u8], from: i64, to: i64) -> Result<()> {
        for (lease, record) in [(from, None), (to, Some(&()))] {
            if lease != 0 && from != to {
                self.set(&self.keyspaces.leases, &lease_key(lease, key), record)?;
            }
        }
        Ok(())
    }

    pub fn grant(&mut self, id: i64, ttl: i64, slot: Charge) -> Result<()> {
        if self.reader().lease(id)?.is_some() {
            return Err(error::lease_exists());
        }
        self.adds_data = true;
        self.lease_event = Some(LeaseEvent::Granted { id, ttl, slot });
        self.set(&self.keyspaces.leases, &lease_key(id, &[]), Some(&ttl))
    }

    /// Deletes the lease and all its keys, unless `check` refuses one.
    pub fn revoke(&mut self, id: i64, check: impl Fn(&[u8]) -> Result<()>) -> Result<()> {
        self.reader().lease(id)?.ok_or_else(error::lease_not_found)?;
        // All are checked first, so that a client without the right causes no writes.
        self.reader().keys_of_lease(id, &[]).try_for_each(|key| check(&key?))?;
        let mut last = Vec::new();
        while let Some(key) = self.delete_keys_of_lease(id, &last)? {
            last = key;
        }
        self.delete_lease(id)
    }

    /// Deletes some keys of a lease that has run out, and the lease if that leaves none. Says
    /// whether it has.
    pub fn expire(&mut self, id: i64) -> Result<bool> {
        let last = self.delete_keys_of_lease(id, &[])?.unwrap_or_default();
        let is_empty = self.reader().keys_of_lease(id, &last).next().transpose()?.is_none();
        if is_empty {
            self.delete_lease(id)?;
        }
        Ok(is_empty)
    }

    /// Deletes the first of those that come `after` a key, and returns the last that it deleted.
    fn delete_keys_of_lease(&mut self, id: i64, after: &[u8]) -> Result<Option<Vec<u8>>> {
        let keys = first_keys(self.reader().keys_of_lease(id, after), Vec::len)?;
        let last = keys.last().cloned();
        for key in keys {
            let previous = self.reader().newest(&key)?.ok_or_else(|| error::unreadable(()))?;
            self.delete(key, previous)?;
        }
        Ok(last)
    }

    fn delete_lease(&mut self, id: i64) -> Result<()> {
        self.lease_event = Some(LeaseEvent::Revoked(id));
        self.set::<()>(&self.keyspaces.leases, &lease_key(id, &[]), None)
    }

    pub fn compact(&mut self, revision: i64) -> Result<()> {
        if revision <= self.state.compacted {
            return Err(error::compacted());
        }
        if revision > self.state.revision {
            return Err(error::future_revision());
        }
        self.state.compacted = revision;
        Ok(())
    }

    pub(super) fn set<T: Message>(
        &self,
        keyspace: &Keyspace,
        key: &[u8],
        record: Option<&T>,
    ) -> Result<()> {
        let view = self.tx.keyspace(keyspace);
        record
            .map_or_else(|| view.delete(key), |record| view.put(key, record.encode_to_vec()))
            .map_err(from_store)
    }
}

impl Reader<'_> {
    /// The first keys that are in `span` now: as many as are deleted at a time.
    pub fn piece_of(self, span: &Span) -> Result<Vec<(Vec<u8>, Version)>> {
        first_keys(self.versions(span, self.state.revision), |(key, _)| key.len())
    }
}

/// There is one writer, so the transaction never conflicts; it lets an edit read its own changes.
/// It takes nothing from the memory that clients can fill.
fn transaction(db: &Db) -> Result<Transaction> {
    db.begin(TransactionOptions::default().outside_budget()).map_err(from_store)
}

fn first_keys<T>(
    mut entries: impl Iterator<Item = Result<T>>,
    len: impl Fn(&T) -> usize,
) -> Result<Vec<T>> {
    let mut first = Vec::new();
    let mut bytes = 0;
    while first.len() < LISTED_KEYS
        && bytes < LISTED_BYTES
        && let Some(entry) = entries.next().transpose()?
    {
        bytes += len(&entry);
        first.push(entry);
    }
    Ok(first)
}
