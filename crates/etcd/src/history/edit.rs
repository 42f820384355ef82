//! Changing the history. All of one edit is one commit, and at most one revision.

use lsm::{Db, Keyspace, Transaction, TransactionOptions};
use prost::Message;

use super::{Change, Keyspaces, MAX_KEY_LEN, Place, Reader, Source, State, Version, lease_key};
use crate::error::{self, Result, from_store};

/// Cleaning takes turns with clients' writes.
const CLEANED_AT_ONCE: usize = 500;

pub(crate) enum LeaseEvent {
    Granted { id: i64, ttl: i64 },
    Revoked(i64),
}

pub(crate) struct Edit<'a> {
    keyspaces: &'a Keyspaces,
    tx: Transaction,
    /// As it was before the edit.
    pub before: State,
    pub state: State,
    /// In the order of their changes.
    pub changed_keys: Vec<Vec<u8>>,
    pub lease_event: Option<LeaseEvent>,
}

impl<'a> Edit<'a> {
    /// There is one writer, so the transaction never conflicts. It lets the edit read its own changes.
    pub fn begin(db: &Db, keyspaces: &'a Keyspaces, state: State) -> Result<Self> {
        let tx = db.begin(TransactionOptions::default()).map_err(from_store)?;
        Ok(Self {
            keyspaces,
            tx,
            before: state,
            state,
            changed_keys: Vec::new(),
            lease_event: None,
        })
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { keyspaces: self.keyspaces, source: Source::Edit(&self.tx), state: self.state }
    }

    /// The commit is buffered. No client may learn of it before it is durable.
    pub fn commit(self) -> Result<(State, Vec<Vec<u8>>, Option<LeaseEvent>)> {
        if self.state != self.before {
            self.set(&self.keyspaces.state, &[], Some(&self.state))?;
        }
        self.tx.commit().map_err(from_store)?;
        Ok((self.state, self.changed_keys, self.lease_event))
    }

    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>, lease: i64) -> Result<()> {
        if key.len() > MAX_KEY_LEN {
            return Err(error::too_large());
        }
        let (place, previous) = (self.next_place(), self.reader().newest(&key)?);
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
        Place { revision: self.before.revision + 1, number: self.changed_keys.len() as u32 }
    }

    fn append(&mut self, change: Change) -> Result<()> {
        let Keyspaces { keys, log, leases, .. } = self.keyspaces;
        let Change { key, version, previous, .. } = &change;
        self.set(log, &version.place.key(), Some(&change))?;
        self.set(keys, key, Some(version))?;
        let old_lease = previous.map_or(0, |previous| previous.lease);
        for (lease, record) in [(old_lease, None), (version.lease, Some(&()))] {
            if lease != 0 && old_lease != version.lease {
                self.set(leases, &lease_key(lease, key), record)?;
            }
        }
        self.state.revision = version.place.revision;
        self.changed_keys.push(change.key);
        Ok(())
    }

    pub fn grant(&mut self, id: i64, ttl: i64) -> Result<()> {
        if self.reader().lease(id)?.is_some() {
            return Err(error::lease_exists());
        }
        self.lease_event = Some(LeaseEvent::Granted { id, ttl });
        self.set(&self.keyspaces.leases, &lease_key(id, &[]), Some(&ttl))
    }

    /// Deletes the lease, and up to `most` of its keys, each of which `check` may refuse. If there
    /// are more, the lease stays.
    pub fn revoke(
        &mut self,
        id: i64,
        most: usize,
        check: impl Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.reader().lease(id)?.ok_or_else(error::lease_not_found)?;
        let keys = self.reader().keys_of_lease(id).take(most).collect::<Result<Vec<_>>>()?;
        let is_last = keys.len() < most;
        for key in keys {
            check(&key)?;
            let previous = self.reader().newest(&key)?.ok_or_else(|| error::unreadable(()))?;
            self.delete(key, previous)?;
        }
        if is_last {
            self.lease_event = Some(LeaseEvent::Revoked(id));
            self.set::<()>(&self.keyspaces.leases, &lease_key(id, &[]), None)?;
        }
        Ok(())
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

    /// Removes some of what no revision from `state.discarded` on needs, and returns its size.
    pub fn clean(&mut self) -> Result<usize> {
        let (Keyspaces { keys, log, .. }, horizon) = (self.keyspaces, self.state.discarded);
        let (mut next, mut size) = (None, 0);
        for (count, change) in self.reader().changes_from(self.state.uncleaned).enumerate() {
            let Change { key, version, previous, .. } = change?;
            if version.place.revision > horizon {
                break;
            }
            if count == CLEANED_AT_ONCE {
                next = Some(version.place);
                break;
            }
            // A watch may still start at the horizon, so its own changes stay until the next one.
            let deletion = Some(version).filter(|version| !version.is_live());
            for dead in
                previous.into_iter().chain(deletion).filter(|dead| dead.place.revision < horizon)
            {
                size +=
                    self.reader().find_change(dead.place)?.map_or(0, |change| change.encoded_len());
                self.set::<()>(log, &dead.place.key(), None)?;
                if !dead.is_live() && self.reader().newest(&key)? == Some(dead) {
                    self.set::<()>(keys, &key, None)?;
                }
            }
        }
        (self.state.uncleaned, self.state.is_clean) =
            (next.unwrap_or(Place::start_of(horizon)), next.is_none());
        Ok(size)
    }

    fn set<T: Message>(&self, keyspace: &Keyspace, key: &[u8], record: Option<&T>) -> Result<()> {
        let view = self.tx.keyspace(keyspace);
        record
            .map_or_else(|| view.delete(key), |record| view.put(key, record.encode_to_vec()))
            .map_err(from_store)
    }
}
