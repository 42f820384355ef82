//! A single server's scan, whose memory is charged to its call.

use machine::View;
use rpc::Charge;
use sealstone_proto::v1::Entry;
use shards::{Entries, Query};

use crate::{call::Call, error::Failure};

/// The memory of a page.
pub(super) fn size_of_page(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| size_of::<Entry>() + entry.key.len() + entry.value.len()).sum()
}

pub(super) struct Cursor {
    pages: Box<shards::Cursor>,
    memory: Charge,
}

impl Cursor {
    pub fn new(call: &Call, query: Query, entries: Entries) -> Self {
        Self { pages: shards::Cursor::new(query, entries).into(), memory: call.share.charge() }
    }

    /// Returns a page, and the cursor again unless the scan is complete. The right is checked anew.
    pub fn read_page(
        mut self,
        view: &View,
        call: &Call,
    ) -> Result<(Vec<Entry>, Option<Self>), Failure> {
        let page = self.pages.read_page(view)?;
        call.share.reserve_reply(size_of_page(&page.entries))?;
        if page.is_last {
            return Ok((page.entries, None));
        }
        self.memory.resize(self.pages.memory())?;
        Ok((page.entries, Some(self)))
    }
}
