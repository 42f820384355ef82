//! Keeping a reply within the memory that there is for it.

use sealstone_proto::etcd::{KeyValue, ResponseHeader};

use crate::error::Result;

/// The size of a reply that is being built.
pub struct ReplySize<'a> {
    make_room: &'a dyn Fn(usize) -> Result<()>,
    bytes: usize,
}

impl<'a> ReplySize<'a> {
    /// `make_room` is told the whole size each time that it grows, and may refuse it.
    pub fn new(make_room: &'a dyn Fn(usize) -> Result<()>) -> Self {
        Self { make_room, bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        (self.make_room)(self.bytes)
    }

    /// Counts an entry that goes into the reply, and hands it back.
    pub(super) fn keep(&mut self, entry: KeyValue) -> Result<KeyValue> {
        self.add(ENTRY_BYTES + entry.key.len() + entry.value.len()).map(|()| entry)
    }
}

/// The memory of an entry beside its key and value. It is a constant and not the size of the type,
/// so that every build refuses the same commands.
const ENTRY_BYTES: usize = 80;

/// The header of a reply within a transaction, which holds only the revision.
pub(super) fn bare_header(revision: i64) -> Option<ResponseHeader> {
    Some(ResponseHeader { revision, ..ResponseHeader::default() })
}
