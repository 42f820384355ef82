//! Following the pointers of a scan or a merge, with their values read ahead.
//!
//! Values that follow each other in a file are read together. Scattered ones are each a read of
//! their own, and a disk can serve many of those at once if it is told of them in time. Such a hint
//! is wasted on the page cache, so it is given only while reads prove slow.

use std::time::{Duration, Instant};

use super::ValueFiles;
use crate::Result;
use crate::cursor::Cursor;
use crate::pointer::Pointer;
use crate::table::ReadAhead;

/// A read that takes this long, and this much more for each KiB, has waited for the disk.
const SLOW: Duration = Duration::from_micros(30);
const SLOW_PER_KIB: Duration = Duration::from_micros(2);
/// One read in this many is timed, as reading the clock can leave an enclave.
const TIMED: u32 = 16;
/// After a slow read, this many values are hinted at in advance.
const HINTED: u32 = 256;

#[derive(Default)]
pub(crate) struct Follower {
    ahead: ReadAhead,
    reads: u32,
    to_hint: u32,
}

impl Follower {
    /// The memory that this needs, unless a value is larger.
    pub(crate) const MEMORY: usize = ReadAhead::MEMORY;

    /// Reads the value of the head of `cursor`, which has this `pointer`.
    pub(crate) fn read(
        &mut self,
        files: &ValueFiles,
        cursor: &mut impl Cursor,
        pointer: Pointer,
    ) -> Result<Vec<u8>> {
        if self.to_hint > 0 {
            self.to_hint -= 1;
            cursor.look_ahead(&mut |sequence, pointer| files.prefetch(sequence, pointer))?;
        }
        // A short scan must find out soon, so its first reads are all timed.
        let is_timed = self.to_hint == 0 && (self.reads < 3 || self.reads.is_multiple_of(TIMED));
        self.reads = self.reads.wrapping_add(1);
        let start = is_timed.then(Instant::now);
        let Some((key, stamp)) = cursor.head() else { return Ok(Vec::new()) };
        let value = files.get(key, stamp.sequence(), pointer, Some(&mut self.ahead))?;
        if start.is_some_and(|start| start.elapsed() > SLOW + SLOW_PER_KIB * (pointer.len >> 10)) {
            self.to_hint = HINTED;
        }
        Ok(value)
    }
}
