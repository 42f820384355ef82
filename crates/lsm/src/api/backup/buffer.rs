//! A file in memory, for sealed bytes that belong in a backup and not in the store.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::AppendFile;

/// Clones share the bytes.
#[derive(Clone, Default)]
pub(super) struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    pub(super) fn take(self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl AppendFile for Buffer {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
