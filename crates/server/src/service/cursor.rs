//! A scan, read a page at a time.

use sealstone_proto::v1::Entry;

/// A page ends with the entry that takes it past this size.
pub(super) const PAGE_SIZE: usize = 64 << 10;

type Item = lsm::Result<(Vec<u8>, Vec<u8>)>;

pub(super) struct Cursor(Box<dyn Iterator<Item = Item> + Send>);

impl Cursor {
    pub fn new(
        entries: impl DoubleEndedIterator<Item = Item> + Send + 'static,
        reverse: bool,
        limit: Option<u64>,
    ) -> Self {
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        Self(if reverse {
            Box::new(entries.rev().take(limit))
        } else {
            Box::new(entries.take(limit))
        })
    }

    /// A page, and the cursor again unless the scan is complete.
    pub fn read_page(mut self) -> lsm::Result<(Vec<Entry>, Option<Self>)> {
        let (mut page, mut size) = (Vec::new(), 0);
        while size < PAGE_SIZE {
            let Some((key, value)) = self.0.next().transpose()? else { return Ok((page, None)) };
            size += size_of::<Entry>() + key.len() + value.len();
            page.push(Entry { key, value });
        }
        Ok((page, Some(self)))
    }
}
