//! Reading the history, from a snapshot or within an edit.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use lsm::{Keyspace, Snapshot, Transaction};
use prost::Message;

use super::{Change, Keyspaces, MAX_KEY_LEN, Place, State, Version, lease_key};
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
}

impl<'a> Reader<'a> {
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
        let at_revision = move |(key, mut version): (Vec<u8>, Version)| {
            while version.place.revision > revision {
                let Some(previous) = self.change(version.place)?.previous else { return Ok(None) };
                version = previous;
            }
            Ok(version.is_live().then_some((key, version)))
        };
        let newest: Entries<'a, _> = if span.is_key() {
            let key = span.start.clone();
            Box::new(self.newest(&key).transpose().map(|version| Ok((key, version?))).into_iter())
        } else {
            let decode = |(key, value): (_, Vec<u8>)| {
                Ok((key, Version::decode(&*value).map_err(unreadable)?))
            };
            Box::new(
                self.scan(&self.keyspaces.keys, span.bounds())
                    .map(move |entry| entry.and_then(decode)),
            )
        };
        Box::new(newest.filter_map(move |entry| entry.and_then(at_revision).transpose()))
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

    pub fn keys_of_lease(self, id: i64) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        let (own, next) =
            (lease_key(id, &[]), id.cast_unsigned().checked_add(1).map(u64::to_be_bytes));
        let end = next.as_ref().map_or(Unbounded, |next| Excluded(&next[..]));
        self.scan(&self.keyspaces.leases, (Excluded(&own), end))
            .map(|entry| Ok(entry?.0.split_off(size_of::<i64>())))
    }

    fn message<T: Message + Default>(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<T>> {
        let bytes = match self.source {
            Source::Snapshot(snapshot) => snapshot.keyspace(keyspace).and_then(|it| it.get(key)),
            Source::Edit(tx) => tx.keyspace(keyspace).get(key),
        };
        bytes.map_err(from_store)?.map(|bytes| T::decode(&*bytes).map_err(unreadable)).transpose()
    }

    fn scan(self, keyspace: &Keyspace, bounds: Bounds<'_>) -> Entries<'a, (Vec<u8>, Vec<u8>)> {
        let convert = |entry: lsm::Result<_>| entry.map_err(from_store);
        match self.source {
            Source::Snapshot(snapshot) => match snapshot.keyspace(keyspace) {
                Ok(snapshot) => Box::new(snapshot.range(bounds).map(convert)),
                Err(error) => Box::new([Err(from_store(error))].into_iter()),
            },
            Source::Edit(tx) => Box::new(tx.keyspace(keyspace).range(bounds).map(convert)),
        }
    }
}
