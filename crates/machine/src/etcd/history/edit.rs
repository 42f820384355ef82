//! Changing the history. One edit makes at most one revision.
//!
//! An edit of any size takes bounded memory, as a large one is committed in pieces. No reader sees
//! those, because a snapshot is published only between edits. If the edit then fails, or the
//! process dies, they are [undone](super::undo()). So the size of the pieces, which follows the
//! memory budget, changes nothing about the result.
//!
//! To the engine even a delete is a put, of a change and of the state. So an edit that adds no key
//! or lease asks for the reserve, and goes through on a full disk. Deletes free nothing until the
//! history is cleaned, so they must leave room for that.

use lsm::{Batch, Committer, Db, Keyspace, Transaction};
use prost::Message;
use tonic::Status;

use super::keyspaces::{CONFIG, Keyspaces};
use super::read::{Reader, Source};
use super::records::{Change, Lease, MAX_KEY_LEN, Place, State, UNREADABLE, Version};
use super::records::{lease_key, past_key};
use crate::access::ETCD_KEYSPACE;
use crate::audit::Draft;
use crate::error::Result;
use crate::etcd::{config::Config, errors, span::Span};
use crate::keys::Keys;

/// This many keys to delete are listed at a time, or fewer if they are long.
const LISTED_KEYS: usize = 4096;
const LISTED_BYTES: usize = 1 << 20;
/// An edit whose keys take more memory than this does not remember them.
const REMEMBERED_BYTES: usize = 256 << 10;

/// A change to the set of leases.
#[derive(Clone, Copy, PartialEq)]
pub enum LeaseEvent {
    /// The lease with this id was created.
    Granted(i64, Lease),
    /// The lease with this id was deleted.
    Revoked(i64),
}

/// The keys that one command has put or deleted.
#[derive(Default, PartialEq)]
pub struct ChangedKeys {
    count: u32,
    keys: Vec<Vec<u8>>,
    bytes: usize,
}

impl ChangedKeys {
    fn add(&mut self, key: Vec<u8>) -> Result<()> {
        self.count = self.count.checked_add(1).ok_or_else(errors::too_large)?;
        self.bytes += size_of_val(&key) + key.len();
        if self.bytes <= REMEMBERED_BYTES {
            self.keys.push(key);
        }
        Ok(())
    }

    /// The keys, unless they were too many to remember.
    pub fn into_keys(self) -> Option<Vec<Vec<u8>>> {
        (self.bytes <= REMEMBERED_BYTES).then_some(self.keys)
    }
}

/// What a committed edit has done.
pub(crate) struct Effects {
    pub state: State,
    pub changed_keys: ChangedKeys,
    pub lease_event: Option<LeaseEvent>,
    pub cleaned_bytes: usize,
    pub config: Option<Config>,
}

pub(crate) struct Edit<'a> {
    pub db: &'a Db,
    /// The state as it was before the edit.
    pub before: State,
    pub state: State,
    /// It is told of each key that the edit puts or deletes.
    pub draft: Option<&'a Draft<'a>>,
    pub(super) keyspaces: &'a Keyspaces,
    pub(super) cleaned_bytes: usize,
    committer: &'a Committer<'a>,
    /// It lets the edit read its own changes. Edits run one at a time, so it never conflicts.
    tx: Transaction,
    has_pieces: bool,
    pub(super) adds_data: bool,
    changes: ChangedKeys,
    lease_event: Option<LeaseEvent>,
    config: Option<Config>,
}

impl<'a> Edit<'a> {
    pub fn begin(
        db: &'a Db,
        committer: &'a Committer<'a>,
        keyspaces: &'a Keyspaces,
        state: State,
    ) -> Result<Self> {
        Ok(Self {
            db,
            before: state,
            state,
            draft: None,
            keyspaces,
            cleaned_bytes: 0,
            committer,
            tx: committer.begin()?,
            has_pieces: false,
            adds_data: false,
            changes: ChangedKeys::default(),
            lease_event: None,
            config: None,
        })
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self.keyspaces, Source::Edit(&self.tx), self.state)
    }

    /// The position of the command that makes this edit, or 0 if it is in no log.
    pub fn position(&self) -> u64 {
        self.committer.log_position().unwrap_or(0)
    }

    /// Whether a piece may have been committed.
    pub fn has_pieces(&self) -> bool {
        self.has_pieces
    }

    /// Commits the last piece together with the new state, which makes the whole edit count.
    pub fn commit(self) -> Result<Effects> {
        if self.state != self.before {
            self.set(&self.keyspaces.state, &[], Some(&self.state))?;
        }
        self.ask_for_room()?;
        // Nothing is published before a sync, so a group of edits can share one write.
        self.tx.defer();
        self.committer.commit(Batch::new(), None, Some(self.tx))?;
        let Self { state, changes, lease_event, cleaned_bytes, config, .. } = self;
        Ok(Effects { state, changed_keys: changes, lease_event, cleaned_bytes, config })
    }

    /// Whether what is not committed yet is enough for a piece.
    pub(super) fn is_full(&self) -> bool {
        self.tx.memory() >= self.keyspaces.piece_bytes
    }

    /// Lets an edit that adds no data use the reserve, if that leaves room for a merge.
    fn ask_for_room(&self) -> Result<()> {
        if self.adds_data {
            return Ok(());
        }
        if self.changes.count > 0 {
            self.db.check_headroom(self.tx.memory())?;
        }
        self.tx.use_reserve();
        Ok(())
    }

    fn commit_piece(&mut self) -> Result<()> {
        self.ask_for_room()?;
        self.has_pieces = true;
        self.set(&self.keyspaces.state, &[], Some(&State { is_unfinished: true, ..self.before }))?;
        // The next transaction must begin after this commit, to see it.
        let piece = std::mem::replace(&mut self.tx, self.committer.begin()?);
        piece.commit()?;
        self.tx = self.committer.begin()?;
        Ok(())
    }

    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>, lease: i64) -> Result<()> {
        if key.len() > MAX_KEY_LEN {
            return Err(errors::too_large().into());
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
        self.record(&change)?;
        if let Some(draft) = self.draft {
            draft.write(change.version.is_live(), ETCD_KEYSPACE, Keys::One(&change.key));
        }
        self.state.revision = change.version.place.revision;
        self.changes.add(change.key)
    }

    /// Writes a change to the log, and to the indexes.
    pub(super) fn record(&self, change: &Change) -> Result<()> {
        let Keyspaces { keys, log, past, .. } = self.keyspaces;
        let Change { key, version, previous, .. } = change;
        self.set(log, &version.place.key(), Some(change))?;
        self.set(keys, key, Some(version))?;
        if let Some(previous) = previous {
            self.set(past, &past_key(key, version.place), Some(previous))?;
        }
        self.move_to_lease(key, previous.map_or(0, |previous| previous.lease), version.lease)
    }

    /// Moves `key` from one lease's list to another's. The id 0 stands for no lease.
    pub(super) fn move_to_lease(&self, key: &[u8], from: i64, to: i64) -> Result<()> {
        for (lease, record) in [(from, None), (to, Some(&()))] {
            if lease != 0 && from != to {
                self.set(&self.keyspaces.leases, &lease_key(lease, key), record)?;
            }
        }
        Ok(())
    }

    pub fn grant(&mut self, id: i64, lease: Lease) -> Result<()> {
        if self.reader().lease(id)?.is_some() {
            return Err(errors::lease_exists().into());
        }
        self.adds_data = true;
        self.lease_event = Some(LeaseEvent::Granted(id, lease));
        self.set(&self.keyspaces.leases, &lease_key(id, &[]), Some(&lease))
    }

    /// Deletes a lease and all its keys.
    pub fn revoke(&mut self, id: i64) -> Result<()> {
        let mut last = Vec::new();
        while let Some(key) = self.delete_keys_of_lease(id, &last)? {
            last = key;
        }
        self.delete_lease(id)
    }

    /// Deletes some keys of a lease that has run out, and the lease too if that leaves it none.
    pub fn expire(&mut self, id: i64) -> Result<()> {
        let last = self.delete_keys_of_lease(id, &[])?.unwrap_or_default();
        let is_empty = self.reader().keys_of_lease(id, &last).next().transpose()?.is_none();
        if is_empty { self.delete_lease(id) } else { Ok(()) }
    }

    /// Deletes the first few of a lease's keys that come `after` a key, and returns the last of those.
    fn delete_keys_of_lease(&mut self, id: i64, after: &[u8]) -> Result<Option<Vec<u8>>> {
        let keys = first_keys(self.reader().keys_of_lease(id, after), Vec::len)?;
        let last = keys.last().cloned();
        for key in keys {
            let previous = self.reader().newest(&key)?.ok_or(UNREADABLE)?;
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
            return Err(errors::compacted().into());
        }
        if revision > self.state.revision {
            return Err(errors::future_revision().into());
        }
        self.state.compacted = revision;
        Ok(())
    }

    pub fn configure(&mut self, config: Config) -> Result<()> {
        // The settings are not counted, so that a server can always store its own.
        let counted = config.encoded_len() - config.settings.encoded_len();
        if counted > Config::MAX_BYTES {
            let message = "etcdserver: users, roles and alarms may take 4 MiB together";
            return Err(Status::resource_exhausted(message).into());
        }
        self.set(&self.keyspaces.state, CONFIG, Some(&config))?;
        self.config = Some(config);
        Ok(())
    }

    /// Puts `record` under `key`, or with no record deletes the key.
    pub(super) fn set<T: Message>(
        &self,
        keyspace: &Keyspace,
        key: &[u8],
        record: Option<&T>,
    ) -> Result<()> {
        let view = self.tx.keyspace(keyspace);
        match record {
            Some(record) => Ok(view.put(key, record.encode_to_vec())?),
            None => Ok(view.delete(key)?),
        }
    }
}

impl Reader<'_> {
    /// The first keys that are in `span` now, as many as are deleted at a time.
    pub(crate) fn first_live_keys(self, span: &Span) -> Result<Vec<(Vec<u8>, Version)>> {
        first_keys(self.versions(span, self.state.revision), |(key, _)| key.len())
    }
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
