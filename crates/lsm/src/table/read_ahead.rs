//! Reading ahead for a scan that follows pointers.
//!
//! Values lie in the order in which they were written. Where that is the order of their keys, or
//! its reverse, one read fetches many. Elsewhere each is read alone, and no byte is wasted.

use std::ops::Range;

use super::SealedFile;
use super::block::{BlockLocation, BlockReader};
use crate::Result;
use crate::lookup::{Found, Lookup};
use crate::storage::FileName;

/// A read counts as following the last one if it skips no more than this.
const MAX_GAP: u64 = 4 << 10;
const MAX_LEN: u64 = 64 << 10;

/// The sealed bytes around the value that was read last. It does not keep their file alive.
#[derive(Default)]
pub(crate) struct ReadAhead {
    block: BlockReader,
    file: Option<FileName>,
    last: Range<u64>,
    /// The length of the last read of the file.
    len: u64,
}

impl ReadAhead {
    /// The memory that this needs, unless a value is larger.
    pub(crate) const MEMORY: usize = MAX_LEN as usize + (8 << 10);

    /// Fills `sealed` with the bytes of `file` from `offset`, which lie within its size.
    pub(crate) fn read(&mut self, file: &SealedFile, offset: u64, sealed: &mut [u8]) -> Result<()> {
        let range = offset..offset + sealed.len() as u64;
        self.prepare(file, range.clone())?;
        match self.block.read_buffer.get(range) {
            Some(held) => sealed.copy_from_slice(held),
            None => file.read(offset, sealed)?,
        }
        Ok(())
    }

    /// Looks a key up in one block.
    pub(super) fn get(
        &mut self,
        location: &BlockLocation<'_>,
        lookup: &Lookup<'_>,
    ) -> Result<Option<Found>> {
        let Some(span) = location.span() else { return Ok(None) };
        let range = span.start..span.end;
        self.prepare(location.table, range.clone())?;
        if span.end - span.start <= MAX_LEN && self.block.read_buffer.get(range.clone()).is_none() {
            self.block.read_buffer.read(location.table, range)?;
        }
        self.block.search(location, lookup)
    }

    /// Reads a window that holds `range`, if that follows the last one and is not held yet. The
    /// window doubles each time.
    fn prepare(&mut self, file: &SealedFile, range: Range<u64>) -> Result<()> {
        let last = std::mem::replace(&mut self.last, range.clone());
        let len = range.end - range.start;
        if self.file.replace(file.name()) != Some(file.name()) {
            self.block.read_buffer.clear();
            self.len = 0;
            return Ok(());
        }
        if len > MAX_LEN / 2 || self.block.read_buffer.get(range.clone()).is_some() {
            return Ok(());
        }
        self.len = MAX_LEN.min(2 * self.len.max(2 * len));
        let is_near = |from: u64, to: u64| to.checked_sub(from).is_some_and(|gap| gap <= MAX_GAP);
        if is_near(last.end, range.start) {
            self.block.read_buffer.read(file, range.start..file.size.min(range.start + self.len))
        } else if is_near(range.end, last.start) {
            self.block.read_buffer.read(file, range.end.saturating_sub(self.len)..range.end)
        } else {
            self.len = 0;
            Ok(())
        }
    }
}
