//! What a transaction has written, and not yet committed.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included};

use crate::batch::{Operation, WriteBatch};
use crate::key::{Direction, KeyRange};

/// A transaction's own writes. Each entry is newer than every deleted range that holds its key.
#[derive(Default)]
pub(super) struct WriteSet {
    pub(super) entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub(super) deleted: Vec<KeyRange>,
}

impl WriteSet {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.deleted.is_empty()
    }

    /// The value that the transaction has given `key`. It is `Some(None)` if it has deleted the
    /// key, and `None` if it has not written it.
    pub(super) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let entry = self.entries.get(key).map(Option::as_deref);
        entry.or_else(|| self.deleted.iter().any(|range| range.contains(key)).then_some(None))
    }

    /// The first key in `range` that was put or deleted on its own.
    pub(super) fn first(&self, range: &KeyRange, direction: Direction) -> Option<&[u8]> {
        let mut entries = self.entries.range::<[u8], _>(bounds(range)?);
        direction.next(&mut entries).map(|(key, _)| &**key)
    }

    /// The memory that an entry takes.
    pub(super) fn cost(key: &[u8], value: Option<&[u8]>) -> usize {
        128 + key.len() + value.map_or(0, <[u8]>::len)
    }

    /// Records a put or a delete, and returns the memory cost of the entry that it replaces.
    pub(super) fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> usize {
        let old = self.entries.insert(key.to_vec(), value.map(<[u8]>::to_vec));
        old.map_or(0, |old| Self::cost(key, old.as_deref()))
    }

    /// Records a range delete, and returns the memory cost of the entries that it replaces.
    pub(super) fn delete_range(&mut self, range: KeyRange) -> usize {
        let mut freed = 0;
        while let Some(key) = self.first(&range, Direction::Forward).map(<[u8]>::to_vec) {
            freed += Self::cost(&key, self.entries.remove(&key).flatten().as_deref());
        }
        self.deleted.push(range);
        freed
    }

    /// Moves the writes into `batch` one by one, so that they are never all in memory twice.
    pub(super) fn append_to(self, batch: &mut WriteBatch) {
        for KeyRange { start, end } in &self.deleted {
            batch.push(Operation::DeleteRange { start, end });
        }
        for (key, value) in self.entries {
            batch.push(Operation::set(&key, value.as_deref()));
        }
    }
}

type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

fn bounds(range: &KeyRange) -> Option<Bounds<'_>> {
    (!range.is_empty()).then_some((Included(&range.start), Excluded(&range.end)))
}
