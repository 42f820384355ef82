//! Reading a file: from the cache, or else whole pages of its segments.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lsm::storage::ReadFile;

use crate::PAGE;
use crate::storage::{File, Shared};

/// The limit of read-ahead. A miss that starts where the last fetch ended fetches twice as much as
/// that did.
const MAX_READ_AHEAD: u64 = 2 << 20;

pub(crate) struct Reader {
    shared: Arc<Shared>,
    file: Arc<File>,
    last_end: AtomicU64,
    last_len: AtomicU64,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, file: Arc<File>) -> Self {
        Self { shared, file, last_end: u64::MAX.into(), last_len: 0.into() }
    }

    /// The segments that hold `range`, up to the first gap. Each is given as its offset in the file
    /// and the range to read within it.
    fn parts(&self, range: &Range<u64>) -> Vec<(u64, Range<u64>)> {
        let segments = self.file.segments.read();
        let mut parts = Vec::new();
        let mut at = range.start;
        while at < range.end
            && let Some((&start, &len)) = segments.range(..=at).next_back()
            && at - start < len
        {
            let end = len.min(range.end - start);
            parts.push((start, at - start..end));
            at = start + end;
        }
        parts
    }

    /// Answers a read at an `offset` that no segment holds. Usually that is the end of the file. If
    /// a later segment exists, it is an error, so that a log with a gap cannot pass for a shorter
    /// one.
    ///
    /// Two cases need no such check: the engine knows a table's size, and a file without its first
    /// segment is what an interrupted removal left.
    fn end_at(&self, offset: u64) -> io::Result<usize> {
        let segments = self.file.segments.read();
        if !self.file.is_table()
            && segments.contains_key(&0)
            && segments.range(offset..).next().is_some()
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a segment is missing"));
        }
        Ok(0)
    }
}

impl ReadFile for Reader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let key = (self.file.id.load(Relaxed), offset / PAGE);
        let within = offset % PAGE;
        if let Some(count) = self.shared.cache.read(key, within, buffer) {
            return Ok(count);
        }
        if self.parts(&(offset..offset.saturating_add(1))).is_empty() {
            return self.end_at(offset);
        }
        let start = offset - within;
        let ahead =
            if self.last_end.load(Relaxed) == start { 2 * self.last_len.load(Relaxed) } else { 0 };
        let len =
            (within + buffer.len() as u64).next_multiple_of(PAGE).max(ahead).min(MAX_READ_AHEAD);
        let range = start..start.saturating_add(len);
        let bytes = self.shared.remote.get(&self.file.name, self.parts(&range))?;
        self.last_end.store(range.end, Relaxed);
        self.last_len.store(len, Relaxed);
        self.shared.cache.insert(key, &bytes);
        io::Read::read(&mut bytes.get(within as usize..).unwrap_or_default(), buffer)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
