//! Mapped memory that threads, or the host, may change at any time.
//!
//! It is only ever touched in whole, aligned words, by atomic loads and stores. That makes races
//! harmless to the program, and is what SGX needs for memory outside the enclave.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::{Error, Result};

const WORD: usize = 8;

/// A part of a mapping. Offsets are in bytes, and are multiples of eight.
#[derive(Clone)]
pub(crate) struct Region {
    map: Arc<MmapRaw>,
    words: Range<usize>,
}

impl Region {
    /// Trusted, zeroed memory, which takes up room only once it is written.
    pub(crate) fn private(len: usize) -> Result<Self> {
        let map = MmapMut::map_anon(Self::padded(len.max(1)))
            .map_err(|cause| Error::io("allocate", "memory", cause))?;
        Ok(Self::whole(map.into()))
    }

    /// Asks for huge pages. MemTables do not use them, because zeroing one stalls a writer for as
    /// long as twenty writes take.
    pub(crate) fn with_huge_pages(self) -> Self {
        #[cfg(target_os = "linux")]
        let _ = self.map.advise(memmap2::Advice::HugePage);
        self
    }

    /// Memory that the host shares.
    pub(crate) fn shared(file: &File, len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_raw(file).map(Self::whole)
    }

    fn whole(map: MmapRaw) -> Self {
        Self { words: 0..map.len() / WORD, map: Arc::new(map) }
    }

    /// The room that `len` bytes take.
    pub(crate) fn padded(len: usize) -> usize {
        len.next_multiple_of(WORD)
    }

    pub(crate) fn len(&self) -> usize {
        self.words.len() * WORD
    }

    /// Gives away the first `len` bytes.
    pub(crate) fn split_off_front(&mut self, len: usize) -> Self {
        let start = self.words.start;
        self.words.start = self.words.end.min(start + len / WORD);
        Self { map: Arc::clone(&self.map), words: start..self.words.start }
    }

    /// Copies `bytes` to `offset`. Returns `None` if they do not fit.
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let words = self.words(offset, bytes.len())?;
        let (chunks, tail) = bytes.as_chunks();
        for (word, chunk) in words.iter().zip(chunks) {
            word.store(u64::from_le_bytes(*chunk), Relaxed);
        }
        if let Some(word) = words.get(chunks.len()) {
            word.store(tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        }
        Some(())
    }

    /// Fills `bytes` from `offset`. Returns `None` if they are not all within the region.
    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) -> Option<()> {
        let words = self.words(offset, bytes.len())?;
        let (chunks, tail) = bytes.as_chunks_mut();
        if let Some(word) = words.get(chunks.len()) {
            tail.iter_mut().zip(word.load(Relaxed).to_le_bytes()).for_each(|(to, from)| *to = from);
        }
        for (word, chunk) in words.iter().zip(chunks) {
            *chunk = word.load(Relaxed).to_le_bytes();
        }
        Some(())
    }

    fn words(&self, offset: usize, len: usize) -> Option<&[AtomicU64]> {
        // SAFETY: the mapping is page-aligned, writable, this long, and lives as long as `self`.
        // No reference to it is ever made but this one, and atomics allow concurrent change.
        let all: &[AtomicU64] =
            unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / WORD) };
        all.get(self.words.clone())?.get(offset / WORD..)?.get(..len.div_ceil(WORD))
    }
}
