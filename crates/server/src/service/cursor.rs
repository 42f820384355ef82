//! A scan, read a page at a time.

use sealstone_proto::v1::{Entry, KeyRange, Right};

use crate::{call::Call, error::Failure};

/// A page ends with the entry that takes it past this size.
const PAGE_SIZE: usize = 64 << 10;

type Item = lsm::Result<(Vec<u8>, Vec<u8>)>;

/// What a client has asked to scan.
pub(super) struct Query {
    pub keyspace: String,
    pub range: KeyRange,
    pub reverse: bool,
    pub limit: Option<u64>,
}

pub(super) struct Cursor {
    query: Query,
    entries: Box<dyn Iterator<Item = Item> + Send>,
}

impl Cursor {
    pub fn new(
        query: Query,
        entries: impl DoubleEndedIterator<Item = Item> + Send + 'static,
    ) -> Self {
        let limit = query.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        match query.reverse {
            true => Self { query, entries: Box::new(entries.rev().take(limit)) },
            false => Self { query, entries: Box::new(entries.take(limit)) },
        }
    }

    /// A page, and the cursor again unless the scan is complete.
    pub fn read_page(mut self, call: &Call) -> Result<(Vec<Entry>, Option<Self>), Failure> {
        let Query { keyspace, range, .. } = &self.query;
        call.rights().require(keyspace, Right::Read, |prefix| range.is_within(prefix))?;
        let (mut page, mut size) = (Vec::new(), 0);
        while size < PAGE_SIZE
            && let Some((key, value)) = self.entries.next().transpose()?
        {
            size += size_of::<Entry>() + key.len() + value.len();
            page.push(Entry { key, value });
        }
        let has_more = size >= PAGE_SIZE;
        // While one page waits to be sent, the next is read.
        call.share.reserve_reply(if has_more { 2 * size } else { size })?;
        Ok((page, has_more.then_some(self)))
    }
}
