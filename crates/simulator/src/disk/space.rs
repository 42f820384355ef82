//! The disk's size, and what takes room on it.

use std::collections::BTreeSet;

use super::{Disk, State};

/// What a file takes besides its bytes.
const NAME: usize = 32;

impl Disk {
    /// From now on, no more than `bytes` fit. Later processes find the same size.
    pub fn resize(&self, bytes: usize) {
        self.0.lock().size = Some(bytes);
    }

    /// Leaves no byte free, as another user of the disk may.
    pub fn fill(&self) {
        self.resize(self.used());
    }

    /// The disk's size, or `None` if it has no limit.
    pub fn size(&self) -> Option<usize> {
        self.0.lock().size
    }

    /// The room that the files take, a store's reserve included.
    pub fn used(&self) -> usize {
        let state = self.0.lock();
        state.room_of(state.names.values())
    }
}

impl State {
    pub(super) fn take_room_for_a_name(&mut self) -> bool {
        self.take_room(NAME) == NAME
    }

    /// Returns how many of `len` more bytes fit. If they need the room of removed files, those
    /// removals first become durable, so that a loss of power cannot overfill the disk.
    pub(super) fn take_room(&mut self, len: usize) -> usize {
        let Some(size) = self.size else { return len };
        let all: BTreeSet<_> = self.names.values().chain(self.durable_names.values()).collect();
        if self.room_of(all) + len > size {
            let Self { names, durable_names, .. } = self;
            durable_names.retain(|name, id| names.get(name) == Some(id));
        }
        len.min(size.saturating_sub(self.room_of(self.names.values())))
    }

    fn room_of<'a>(&self, ids: impl IntoIterator<Item = &'a usize>) -> usize {
        ids.into_iter().map(|id| NAME + self.inodes[id].bytes.len()).sum()
    }
}
