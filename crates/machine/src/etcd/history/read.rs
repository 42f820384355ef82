//! Reading the history, from a snapshot or within an edit.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use lsm::{Keyspace, Snapshot, Transaction};
use prost::Message;

use super::keyspaces::Keyspaces;
use super::records::{Change, Lease, MAX_KEY_LEN, Place, State, UNREADABLE, Version};
use super::records::{lease_key, past_key};
use crate::error::Result;
use crate::etcd::{errors, span::Span};

type Entries<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;
type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Snapshot(&'a Snapshot),
    Edit(&'a Transaction),
}

/// Looks keys, changes and leases up in the history. Its calls may block.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    keyspaces: &'a Keyspaces,
    source: Source<'a>,
    /// The state of the history that it reads.
    pub state: State,
    on_record: &'a dyn Fn(usize) -> Result<()>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(keyspaces: &'a Keyspaces, source: Source<'a>, state: State) -> Self {
        Self { keyspaces, source, state, on_record: &|_| Ok(()) }
    }

    /// Has `on_record` told the size of each record that is read. Its error stops the read.
    #[must_use]
    pub fn metered(self, on_record: &'a dyn Fn(usize) -> Result<()>) -> Self {
        Self { on_record, ..self }
    }

    /// Reads `snapshot`, in place of what this reader has read so far.
    pub(crate) fn in_snapshot(self, snapshot: &'a Snapshot) -> Self {
        Self { source: Source::Snapshot(snapshot), ..self }
    }

    /// The revision that a request means.
    pub(crate) fn resolve(self, revision: i64) -> Result<i64> {
        match revision {
            ..=0 => Ok(self.state.revision),
            _ if revision > self.state.revision => Err(errors::future_revision().into()),
            _ if revision < self.state.compacted => Err(errors::compacted().into()),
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

    /// The newest version of each key in `span`, deleted ones too, in order.
    pub(crate) fn newest_versions(self, span: &Span) -> Entries<'a, (Vec<u8>, Version)> {
        if span.is_key() {
            let key = span.start.clone();
            let newest = self.newest(&key).transpose();
            return Box::new(newest.map(|version| Ok((key, version?))).into_iter());
        }
        let decode = |(key, value): (_, Vec<u8>)| {
            Ok((key, Version::decode(&*value).map_err(|_| UNREADABLE)?))
        };
        let entries = self.scan(&self.keyspaces.keys, span.bounds());
        Box::new(entries.map(move |entry| entry.and_then(decode)))
    }

    /// Whether `key` existed at `revision`. For most keys its `newest` version is enough to tell.
    pub(crate) fn was_there(self, key: &[u8], newest: Version, revision: i64) -> Result<bool> {
        let has_lived_since = newest.is_live() && newest.created <= revision;
        Ok(has_lived_since || self.version_at(key, newest, revision)?.is_some())
    }

    /// The version that `key` had at `revision`, if it was there.
    pub(crate) fn version_at(
        self,
        key: &[u8],
        newest: Version,
        revision: i64,
    ) -> Result<Option<Version>> {
        let mut version = newest;
        if version.place.revision > revision {
            let [from, to] =
                [Place::start_of(revision + 1), newest.place].map(|it| past_key(key, it));
            let next_change =
                self.scan(&self.keyspaces.past, (Included(&from), Included(&to))).next();
            if let Some((_, replaced)) = next_change.transpose()? {
                version = Version::decode(&*replaced).map_err(|_| UNREADABLE)?;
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

    pub(crate) fn value(self, version: Version) -> Result<Vec<u8>> {
        Ok(self.change(version.place)?.value)
    }

    fn change(self, place: Place) -> Result<Change> {
        self.find_change(place)?.ok_or(UNREADABLE)
    }

    /// The change at `place`, unless cleaning has removed it.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be read, or if the reader is told to stop.
    pub fn find_change(self, place: Place) -> Result<Option<Change>> {
        self.message(&self.keyspaces.log, &place.key())
    }

    /// The changes at `place` and after it, in order.
    pub fn changes_from(self, place: Place) -> impl Iterator<Item = Result<Change>> + 'a {
        let entries = self.scan(&self.keyspaces.log, (Included(&place.key()), Unbounded));
        entries.map(|entry| Change::decode(&*entry?.1).map_err(|_| UNREADABLE))
    }

    pub(crate) fn lease(self, id: i64) -> Result<Option<Lease>> {
        self.message(&self.keyspaces.leases, &lease_key(id, &[]))
    }

    /// The first lease after the one with this id, in the order of the tree.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be read, or if the reader is told to stop.
    pub fn lease_after(self, id: i64) -> Result<Option<(i64, Lease)>> {
        let mut last = id;
        while let Some(next) = last.cast_unsigned().checked_add(1) {
            let mut entries =
                self.scan(&self.keyspaces.leases, (Included(&next.to_be_bytes()), Unbounded));
            let Some((key, lease)) = entries.next().transpose()? else { break };
            let (id, attached) = key.split_first_chunk().ok_or(UNREADABLE)?;
            last = i64::from_be_bytes(*id);
            // A snapshot of etcd can bring keys whose lease is gone.
            if attached.is_empty() {
                return Ok(Some((last, Lease::decode(&*lease).map_err(|_| UNREADABLE)?)));
            }
        }
        Ok(None)
    }

    /// The keys of a lease that come after the key `after`, in order. No key is empty.
    pub fn keys_of_lease(self, id: i64, after: &[u8]) -> Entries<'a, Vec<u8>> {
        self.attached_keys(id, Excluded(&lease_key(id, after)))
    }

    /// The first key of a lease from `start` on, which is not empty.
    pub(crate) fn first_key_of_lease(self, id: i64, start: &[u8]) -> Result<Option<Vec<u8>>> {
        match start.split_at_checked(MAX_KEY_LEN) {
            Some((longest, [_, ..])) => self.keys_of_lease(id, longest).next().transpose(),
            _ => self.attached_keys(id, Included(&lease_key(id, start))).next().transpose(),
        }
    }

    fn attached_keys(self, id: i64, start: Bound<&[u8]>) -> Entries<'a, Vec<u8>> {
        let next = id.cast_unsigned().checked_add(1).map(u64::to_be_bytes);
        let end = next.as_ref().map_or(Unbounded, |next| Excluded(&next[..]));
        let entries = self.scan(&self.keyspaces.leases, (start, end));
        Box::new(entries.map(|entry| Ok(entry?.0.split_off(size_of::<i64>()))))
    }

    fn message<T: Message + Default>(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<T>> {
        let bytes = match self.source {
            Source::Snapshot(snapshot) => snapshot.keyspace(keyspace).and_then(|it| it.get(key)),
            Source::Edit(tx) => tx.keyspace(keyspace).get(key),
        };
        let bytes = bytes?;
        (self.on_record)(bytes.as_ref().map_or(0, Vec::len))?;
        bytes.map(|bytes| T::decode(&*bytes).map_err(|_| UNREADABLE)).transpose()
    }

    fn scan(self, keyspace: &Keyspace, bounds: Bounds<'_>) -> Entries<'a, (Vec<u8>, Vec<u8>)> {
        let convert = move |entry: lsm::Result<(Vec<u8>, Vec<u8>)>| -> Result<_> {
            let (key, value) = entry?;
            (self.on_record)(key.len() + value.len()).map(|()| (key, value))
        };
        match self.source {
            Source::Snapshot(snapshot) => match snapshot.keyspace(keyspace) {
                Ok(snapshot) => Box::new(snapshot.range(bounds).map(convert)),
                Err(error) => Box::new([Err(error.into())].into_iter()),
            },
            Source::Edit(tx) => Box::new(tx.keyspace(keyspace).range(bounds).map(convert)),
        }
    }
}
