//! The arena of the last MemTable, kept for the next.
//!
//! Fresh memory costs a page fault for every few values, which is much of a write's time.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::memory::Region;

/// Memory for values, of which the first `resident` bytes have been written and so take up room.
pub(super) struct UsedRegion {
    pub(super) region: Region,
    pub(super) resident: usize,
}

/// Holds at most one arena, which takes the place of one of the two MemTables in the budget.
#[derive(Default)]
pub(crate) struct SpareArena(Mutex<State>);

#[derive(Default)]
struct State {
    spare: Option<UsedRegion>,
    in_use: usize,
}

impl SpareArena {
    /// Counts one more arena as in use, and takes the spare one for it. That is freed instead if
    /// more than `most` bytes of it are resident.
    pub(super) fn take(self: &Arc<Self>, most: usize) -> (Option<UsedRegion>, InUse) {
        let mut state = self.0.lock();
        state.in_use += 1;
        let spare = state.spare.take();
        drop(state);
        (
            spare.filter(|spare| spare.resident <= most),
            InUse { owner: Arc::clone(self), left: None },
        )
    }

    /// Frees the arena, as no MemTable will need it soon.
    pub(crate) fn release(&self) {
        let _spare = self.0.lock().spare.take();
    }
}

/// Stands for an arena that a MemTable has.
pub(super) struct InUse {
    owner: Arc<SpareArena>,
    /// What becomes the spare arena when this is dropped, if the budget has room for that.
    pub(super) left: Option<UsedRegion>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut state = self.owner.0.lock();
        state.in_use -= 1;
        if state.in_use == 1 && state.spare.is_none() {
            state.spare = self.left.take();
        }
    }
}
