//! A reader's hold on one moment of the store.

use std::sync::Arc;

use super::Reader;
use crate::Result;
use crate::key::Sequence;

/// Keeps the store's state at one sequence number readable, until it is dropped.
pub(crate) struct Pin {
    reader: Arc<Reader>,
    at: Sequence,
}

impl Pin {
    /// Pins what is visible now.
    pub(crate) fn new(reader: &Arc<Reader>) -> Self {
        let at = reader.snapshots.pin(|| reader.tree.visible());
        Self { reader: Arc::clone(reader), at }
    }

    #[inline]
    pub(crate) fn at(&self) -> Sequence {
        self.at
    }

    #[inline]
    pub(crate) fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The value that `key` had at this moment.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.reader.get(key, Some(self.at))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.reader.snapshots.unpin(self.at);
    }
}
