//! The levels that a store's size calls for.
//!
//! Levels are sized from the bottom up. As few are used as keep each within [`MAX_FANOUT`] times
//! the one above, and the ratio is the same throughout, which writes the fewest bytes. The levels
//! between level 0 and these have no target size: tables wait there until they are worth merging
//! with what lies below.

use crate::config::Config;
use crate::version::{BOTTOM, Version, bytes};

/// A part of level 0 is merged down once it is this many tables deep.
pub(super) const LEVEL_ZERO_DEPTH: usize = 4;
const MAX_FANOUT: f64 = 10.0;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The uppermost level that has a target size.
    pub(super) top: usize,
    fanout: f64,
    bottom_bytes: f64,
    level_zero_bytes: f64,
}

impl Shape {
    pub(super) fn of(version: &Version, config: &Config) -> Self {
        let bottom_bytes = bytes(version.tables_at(BOTTOM)) as f64;
        let level_zero_bytes = (LEVEL_ZERO_DEPTH * config.memtable_size) as f64;
        let ratio = (bottom_bytes / level_zero_bytes).max(1.0);
        let levels = (ratio.log(MAX_FANOUT).ceil() as usize).clamp(1, BOTTOM - 1);
        let fanout = ratio.powf(1.0 / levels as f64);
        Self { top: BOTTOM + 1 - levels, fanout, bottom_bytes, level_zero_bytes }
    }

    /// How full `level` is if it has `bytes` ready to go down. It is due for compaction from 1 up.
    /// A level above the top has no target size, and so is always due.
    pub(super) fn fullness(&self, level: usize, bytes: u64) -> f64 {
        if level < self.top {
            return 1.0 + bytes as f64 / self.level_zero_bytes;
        }
        bytes as f64 / (self.bottom_bytes / self.fanout.powi((BOTTOM - level) as i32)).max(1.0)
    }
}
