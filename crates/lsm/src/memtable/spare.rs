//! The arena of the last MemTable, kept for the next.
//!
//! Fresh memory costs a page fault for every few values, which is much of a write's time.

use parking_lot::Mutex;

use crate::memory::Region;

/// Memory for values, of which the first `resident` bytes have been written and so take up room.
pub(super) struct UsedRegion {
    pub(super) region: Region,
    pub(super) resident: usize,
}

/// Holds at most one arena. It takes the place in the budget of the MemTable that was flushed.
#[derive(Default)]
pub(crate) struct SpareArena(Mutex<Option<UsedRegion>>);

impl SpareArena {
    /// Takes the arena. It is freed instead if more than `most` bytes of it are resident.
    pub(super) fn take(&self, most: usize) -> Option<UsedRegion> {
        let spare = self.0.lock().take();
        spare.filter(|spare| spare.resident <= most)
    }

    pub(super) fn put(&self, spare: UsedRegion) {
        let _older = self.0.lock().replace(spare);
    }

    /// Frees the arena, as no MemTable will need it soon.
    pub(crate) fn release(&self) {
        self.take(0);
    }
}
