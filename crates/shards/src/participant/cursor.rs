//! A scan, read a page at a time. Between pages it holds nothing of the engine's budget.

use machine::Keys;
use machine::View;
use sealstone_proto::v1::{Entry, Right};

use crate::request::{Page, Query};

/// A page ends with the entry that takes it past this size.
pub const PAGE_SIZE: usize = 64 << 10;
/// A value that is not sent still takes time to read, so it counts with this part of its size.
const DROPPED_VALUE_SHARE: usize = 64;
/// A cursor keeps this many copies of its bounds and its last key, and a little beside them.
const KEY_COPIES: usize = 4;
const CURSOR_SIZE: usize = 8 << 10;

/// What a scan reads.
pub enum Entries {
    /// The entries of a snapshot.
    Snapshot(lsm::Iter),
    /// The entries of a transaction, with its own writes.
    Transaction(lsm::TransactionIter),
}

/// A scan of one store, which may be a shard's or a single server's.
pub struct Cursor {
    query: Query,
    entries: Entries,
    last_key_len: usize,
}

impl Cursor {
    /// The `entries` are those in the range of `query`.
    pub fn new(query: Query, entries: Entries) -> Self {
        Self { query, entries, last_key_len: 0 }
    }

    /// What it takes between two pages.
    pub fn memory(&self) -> usize {
        let range = &self.query.range;
        let keys = range.start.len() + range.end.as_ref().map_or(0, Vec::len) + self.last_key_len;
        CURSOR_SIZE + KEY_COPIES * keys
    }

    /// The right is checked anew for each page.
    ///
    /// # Errors
    ///
    /// Fails if the client may no longer read the range, or if the store cannot be read.
    pub fn read_page(&mut self, view: &View) -> machine::Result<Page> {
        let Query { keyspace, range, .. } = &self.query;
        view.rights().require(keyspace, Right::Read, Keys::Range(range))?;
        let mut entries = Vec::new();
        let mut size = 0;
        while size < PAGE_SIZE
            && let Some((key, mut value)) = self.next()?
        {
            if self.query.keys_only {
                size += std::mem::take(&mut value).len() / DROPPED_VALUE_SHARE;
            }
            size += size_of::<Entry>() + key.len() + value.len();
            self.last_key_len = key.len();
            entries.push(Entry { key, value });
        }
        match &mut self.entries {
            Entries::Snapshot(entries) => entries.park(),
            Entries::Transaction(entries) => entries.park(),
        }
        Ok(Page { entries, is_last: size < PAGE_SIZE })
    }

    fn next(&mut self) -> lsm::Result<Option<(Vec<u8>, Vec<u8>)>> {
        if let Some(left) = &mut self.query.limit {
            let Some(fewer) = left.checked_sub(1) else { return Ok(None) };
            *left = fewer;
        }
        let entries: &mut dyn DoubleEndedIterator<Item = _> = match &mut self.entries {
            Entries::Snapshot(entries) => entries,
            Entries::Transaction(entries) => entries,
        };
        if self.query.reverse { entries.next_back() } else { entries.next() }.transpose()
    }
}
