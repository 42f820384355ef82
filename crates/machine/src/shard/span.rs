//! Keys of one keyspace, as a lock or a read names them.

use lsm::{Claim, MAX_KEY_LEN};
use prost::Message;
use sealstone_proto::v1::{KeyRange, Operation, operation::Change};

use crate::keys::{Keys, canonical};

/// The keyspace of a shard's own records.
pub const KEYSPACE: &str = ".shard";

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
#[prost(skip_debug)]
pub struct Span {
    /// The keyspace's [canonical] name.
    #[prost(string, tag = 1)]
    pub keyspace: String,
    /// The first key.
    #[prost(bytes, tag = 2)]
    pub start: Vec<u8>,
    /// Without this, the span reaches to the end of the keyspace.
    #[prost(bytes, optional, tag = 3)]
    pub end: Option<Vec<u8>>,
    /// Whether the keys are written, or locked as if they were.
    #[prost(bool, tag = 4)]
    pub is_exclusive: bool,
}

impl Span {
    /// One key.
    pub fn key(keyspace: &str, key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: Some(successor(key)), ..Self::all(keyspace) }
    }

    /// The lock that orders all steps of the prepared transaction `name`.
    pub fn of_prepared(name: &str) -> Self {
        Self::key(KEYSPACE, format!("name/{name}").as_bytes()).exclusive(true)
    }

    /// The keys of `range`.
    pub fn range(keyspace: &str, range: &KeyRange) -> Self {
        let bound = |key: &[u8], is_past| if is_past { successor(key) } else { key.to_vec() };
        let end = range.end.as_deref().map(|end| bound(end, range.include_end));
        Self { start: bound(&range.start, range.exclude_start), end, ..Self::all(keyspace) }
    }

    /// All keys of a keyspace.
    pub fn all(keyspace: &str) -> Self {
        Self { keyspace: canonical(keyspace).into(), ..Self::default() }
    }

    /// The keys that `operation` writes. If it names no keyspace, they are in `default`.
    pub fn written_by(operation: &Operation, default: &str) -> Self {
        let keyspace = if operation.keyspace.is_empty() { default } else { &operation.keyspace };
        let span = match &operation.change {
            Some(Change::Put(entry)) => Self::key(keyspace, &entry.key),
            Some(Change::Delete(key)) => Self::key(keyspace, key),
            Some(Change::DeleteRange(range)) => Self::range(keyspace, range),
            None => Self::key(keyspace, &[]),
        };
        span.exclusive(true)
    }

    /// The same keys, in that mode.
    #[must_use]
    pub fn exclusive(self, is_exclusive: bool) -> Self {
        Self { is_exclusive, ..self }
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end <= self.start)
    }

    /// Whether some key is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_before = |a: &Self, b: &Self| a.end.as_ref().is_none_or(|end| b.start < *end);
        is_before(self, other) && is_before(other, self) && self.keyspace == other.keyspace
    }

    /// The same keys, with bounds that are no longer than a key may be.
    pub fn to_range(&self) -> KeyRange {
        let shorten = |bound: &[u8]| match bound.strip_suffix(&[0]) {
            Some(key) if key.len() == MAX_KEY_LEN => (key.to_vec(), true),
            _ => (bound.to_vec(), false),
        };
        let (start, exclude_start) = shorten(&self.start);
        let (end, include_end) = self.end.as_deref().map(shorten).unzip();
        KeyRange { start, end, exclude_start, include_end: include_end.unwrap_or(false) }
    }

    /// Calls `then` with the same keys, as rights and the audit trail name them.
    pub fn with_keys<T>(&self, then: impl FnOnce(Keys<'_>) -> T) -> T {
        match self.end.as_ref().and_then(|end| end.strip_suffix(&[0])) {
            Some(last) if last == self.start => then(Keys::One(last)),
            _ => then(Keys::Range(&self.to_range())),
        }
    }

    /// The engine's lock on these keys.
    pub fn claim(&self) -> Claim<'_> {
        let Self { keyspace, start, end, is_exclusive } = self;
        Claim { keyspace, start, end: end.as_deref(), is_exclusive: *is_exclusive }
    }
}

impl From<Claim<'_>> for Span {
    fn from(Claim { keyspace, start, end, is_exclusive }: Claim<'_>) -> Self {
        Self {
            keyspace: keyspace.into(),
            start: start.into(),
            end: end.map(Vec::from),
            is_exclusive,
        }
    }
}

fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
