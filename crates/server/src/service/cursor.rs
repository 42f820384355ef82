//! A scan, read a page at a time. Between pages it holds nothing of the engine's budget.

use machine::View;
use rpc::Charge;
use sealstone_proto::v1::{Entry, Right};
use shards::Query;

use crate::{call::Call, error::Failure};

/// A page ends with the entry that takes it past this size.
pub(super) const PAGE_SIZE: usize = 64 << 10;
/// A cursor keeps this many copies of its bounds and its last key, and a little beside them.
const KEY_COPIES: usize = 4;
const CURSOR_SIZE: usize = 8 << 10;

/// The memory of a page.
pub(super) fn size_of_page(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| size_of::<Entry>() + entry.key.len() + entry.value.len()).sum()
}

/// The entries of a snapshot or of a transaction.
pub(super) trait Entries:
    DoubleEndedIterator<Item = lsm::Result<(Vec<u8>, Vec<u8>)>> + Send
{
    /// Gives the engine its memory back until the next entry is read.
    fn park(&mut self);
}

impl Entries for lsm::Iter {
    fn park(&mut self) {
        Self::park(self);
    }
}

impl Entries for lsm::TransactionIter {
    fn park(&mut self) {
        Self::park(self);
    }
}

pub(super) struct Cursor {
    query: Query,
    entries: Box<dyn Entries>,
    memory: Charge,
}

impl Cursor {
    pub fn new(call: &Call, query: Query, entries: impl Entries + 'static) -> Self {
        Self { query, entries: Box::new(entries), memory: call.share.charge() }
    }

    /// Returns a page, and the cursor again unless the scan is complete. The right is checked anew.
    pub fn read_page(
        mut self,
        view: &View,
        call: &Call,
    ) -> Result<(Vec<Entry>, Option<Self>), Failure> {
        let Query { keyspace, range, .. } = &self.query;
        view.rights().require(keyspace, Right::Read, |prefix| range.is_within(prefix))?;
        let bounds = range.start.len() + range.end.as_ref().map_or(0, Vec::len);
        let mut page = Vec::new();
        let mut size = 0;
        while size < PAGE_SIZE
            && let Some((key, value)) = self.next()?
        {
            size += size_of::<Entry>() + key.len() + value.len();
            page.push(Entry { key, value });
        }
        call.share.reserve_reply(size)?;
        if size < PAGE_SIZE {
            return Ok((page, None));
        }
        self.entries.park();
        let last_key = page.last().map_or(0, |entry| entry.key.len());
        self.memory.resize(CURSOR_SIZE + KEY_COPIES * (bounds + last_key))?;
        Ok((page, Some(self)))
    }

    fn next(&mut self) -> lsm::Result<Option<(Vec<u8>, Vec<u8>)>> {
        if let Some(left) = &mut self.query.limit {
            let Some(fewer) = left.checked_sub(1) else { return Ok(None) };
            *left = fewer;
        }
        if self.query.reverse { self.entries.next_back() } else { self.entries.next() }.transpose()
    }
}
