//! Reading the history, from a snapshot or within an edit.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use lsm::{Keyspace, Snapshot, Transaction};
use prost::Message;

use super::{Change, Keyspaces, MAX_KEY_LEN, Place, State, Version, lease_key, past_key};
use crate::Span;
use crate::error::{self, Result, from_store, unreadable};

type Entries<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;
type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Snapshot(&'a Snapshot),
    Edit(&'a Transaction),
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub keyspaces: &'a Keyspaces,
    pub source: Source<'a>,
    pub state: State,
    /// Is told the size of each record that is read, and ends work that is no longer wanted.
    pub proceed: &'a dyn Fn(usize) -> Result<()>,
}

impl<'a> Reader<'a> {
    pub fn new(keyspaces: &'a Keyspaces, source: Source<'a>, state: State) -> Self {
        Self { keyspaces, source, state, proceed: &|_| Ok(()) }
    }

    pub fn stored_state(self) -> Result<Option<State>> {
        self.message(&self.keyspaces.state, &[])
    }

    /// The revision that a request means.
    pub fn resolve(self, revision: i64) -> Result<i64> {
        match revision {
            ..=0 => Ok(self.state.revision),
            _ if revision > self.state.revision => Err(error::future_revision()),
            _ if revision < self.state.compacted => Err(error::compacted()),
            _ => Ok(revision),
        }
    }

    /// The keys in `span` that were there at `revision`, in order.
    pub fn versions(self, span: &Span, revision: i64) -> Entries<'a, (Vec<u8>, Version)> {
        let at_revision = move |(key, newest): (Vec<u8>, Version)| {
            Ok(self.version_at(&key, newest, revision)?.map(|version| (key, version)))
        };
        let newest = self.newest_versions(span);
        Box::new(newest.filter_map(move |entry| entry.and_then(at_revision).transpose()))
    }

    /// The keys in `span` that are there or were, in order.
    pub fn newest_versions(self, span: &Span) -> Entries<'a, (Vec<u8>, Version)> {
        if span.is_key() {
            let key = span.start.clone();
            let newest = self.newest(&key).transpose();
            return Box::new(newest.map(|version| Ok((key, version?))).into_iter());
        }
        let decode =
            |(key, value): (_, Vec<u8>)| Ok((key, Version::decode(&*value).map_err(unreadable)?));
        let entries = self.scan(&self.keyspaces.keys, span.bounds());
        Box::new(entries.map(move |entry| entry.and_then(decode)))
    }

    /// Like [`version_at`](Self::version_at), for a count. Most keys need no further read for it.
    pub fn was_there(self, key: &[u8], newest: Version, revision: i64) -> Result<bool> {
        let has_lived_since = newest.is_live() && newest.created <= revision;
        Ok(has_lived_since || self.version_at(key, newest, revision)?.is_some())
    }

    /// The version that `key` had at `revision`, if it was there.
    pub fn version_at(self, key: &[u8], newest: Version, revision: i64) -> Result<Option<Version>> {
        let mut version = newest;
        if version.place.revision > revision {
            let [from, to] =
                [Place::start_of(revision + 1), newest.place].map(|it| past_key(key, it));
            let next_change =
                self.scan(&self.keyspaces.past, (Included(&from), Included(&to))).next();
            if let Some((_, replaced)) = next_change.transpose()? {
                version = Version::decode(&*replaced).map_err(unreadable)?;
            }
        }
        while version.place.revision > revision {
            if version.count == 1 && version.place.revision >= self.state.indexed_from {
                return Ok(None);
            }
            // Changes that format 1 made are found only by walking back through the log.
            let Some(previous) = self.change(version.place)?.previous else { return Ok(None) };
            version = previous;
        }
        Ok(Some(version).filter(Version::is_live))
    }

    pub(super) fn newest(self, key: &[u8]) -> Result<Option<Version>> {
        if key.len() > MAX_KEY_LEN { Ok(None) } else { self.message(&self.keyspaces.keys, key) }
    }

    pub fn value(self, version: Version) -> Result<Vec<u8>> {
        Ok(self.change(version.place)?.value)
    }

    fn change(self, place: Place) -> Result<Change> {
        self.find_change(place)?.ok_or_else(|| unreadable(()))
    }

    /// `None` if compaction has removed it.
    pub fn find_change(self, place: Place) -> Result<Option<Change>> {
        self.message(&self.keyspaces.log, &place.key())
    }

    pub fn changes_from(self, place: Place) -> impl Iterator<Item = Result<Change>> + 'a {
        let entries = self.scan(&self.keyspaces.log, (Included(&place.key()), Unbounded));
        entries.map(|entry| Change::decode(&*entry?.1).map_err(unreadable))
    }

    /// The time to live with which a lease was granted.
    pub fn lease(self, id: i64) -> Result<Option<i64>> {
        self.message(&self.keyspaces.leases, &lease_key(id, &[]))
    }

    /// The first lease after the one with this id, in the order of the tree.
    pub fn lease_after(self, id: i64) -> Result<Option<(i64, i64)>> {
        let Some(next) = id.cast_unsigned().checked_add(1) else { return Ok(None) };
        let mut entries =
            self.scan(&self.keyspaces.leases, (Included(&next.to_be_bytes()), Unbounded));
        let decode = |(key, ttl): (Vec<u8>, Vec<u8>)| {
            Ok((
                i64::from_be_bytes(key.try_into().map_err(unreadable)?),
                i64::decode(&*ttl).map_err(unreadable)?,
            ))
        };
        entries.next().map(|entry| entry.and_then(decode)).transpose()
    }

    /// The keys of a lease that come after the key `after`, in order. No key is empty.
    pub fn keys_of_lease(self, id: i64, after: &[u8]) -> Entries<'a, Vec<u8>> {
        let start = lease_key(id, after);
        let next = id.cast_unsigned().checked_add(1).map(u64::to_be_bytes);
        let end = next.as_ref().map_or(Unbounded, |next| Excluded(&next[..]));
        let entries = self.scan(&self.keyspaces.leases, (Excluded(&start), end));
        Box::new(entries.map(|entry| Ok(entry?.0.split_off(size_of::<i64>()))))
    }

    fn message<T: Message + Default>(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<T>> {
        let bytes = match self.source {
            Source::Snapshot(snapshot) => snapshot.keyspace(keyspace).and_then(|it| it.get(key)),
            Source::Edit(tx) => tx.keyspace(keyspace).get(key),
        };
        let bytes = bytes.map_err(from_store)?;
        (self.proceed)(bytes.as_ref().map_or(0, Vec::len))?;
        bytes.map(|bytes| T::decode(&*bytes).map_err(unreadable)).transpose()
    }

    fn scan(self, keyspace: &Keyspace, bounds: Bounds<'_>) -> Entries<'a, (Vec<u8>, Vec<u8>)> {
        let convert = move |entry: lsm::Result<(Vec<u8>, Vec<u8>)>| {
            let (key, value) = entry.map_err(from_store)?;
            (self.proceed)(key.len() + value.len()).map(|()| (key, value))
        };
        match self.source {
            Source::Snapshot(snapshot) => match snapshot.keyspace(keyspace) {
                Ok(snapshot) => Box::new(snapshot.range(bounds).map(convert)),
                Err(error) => Box::new([Err(from_store(error))].into_iter()),
            },
            Source::Edit(tx) => Box::new(tx.keyspace(keyspace).range(bounds).map(convert)),
        }
    }
}
