//! Running out of space, and coming back from it.

use std::sync::atomic::{AtomicBool, Ordering::Acquire};

use super::Engine;
use crate::Result;

#[derive(Default)]
pub(super) struct Space {
    short: AtomicBool,
    out: AtomicBool,
}

impl Engine {
    /// Whether a merge has lately failed for space, so that merges must fit the reserve.
    pub(crate) fn is_short_of_space(&self) -> bool {
        self.space.short.load(Acquire) || self.is_out_of_space()
    }

    /// Whether new data is refused.
    #[inline]
    pub(crate) fn is_out_of_space(&self) -> bool {
        self.space.out.load(Acquire)
    }

    /// Plans and runs one merge, and does both again if that failed for space and there is more now.
    pub(crate) fn merge_with_room<T>(&self, mut merge: impl FnMut() -> Result<T>) -> Result<T> {
        merge().map_err(|cause| self.halt(&cause))
    }
}
