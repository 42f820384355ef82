//! Files of filler, which hold room on the disk for the day when it is full.
//!
//! Where the storage cannot set room aside, as in an enclave, they are really written.
//! Nothing refers to them, and what they hold means nothing, so they are not synced.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use authcrypto::{Kind, Sealer};
use parking_lot::Mutex;

use super::Storage;
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "reserve-";
/// The largest file is this many times the size of the smallest.
const MAX_GROWTH: u64 = 128;
const CHUNK: u64 = 256 << 10;

pub(crate) struct Reserve {
    storage: Arc<dyn Storage>,
    /// The size of the first file, which is the smallest.
    pub(crate) min_file_size: u64,
    /// The numbers of the files that are whole.
    files: Mutex<BTreeSet<u16>>,
    held: AtomicU64,
}

impl Reserve {
    pub(crate) fn new(storage: Arc<dyn Storage>, min_file_size: u64) -> Self {
        Self { storage, min_file_size, files: Mutex::default(), held: 0.into() }
    }

    /// Takes over what earlier processes have left.
    pub(crate) fn adopt(&self) -> Result<()> {
        let names = self.storage.list().map_err(|cause| Error::io("list", PREFIX, cause))?;
        let mut files = self.files.lock();
        for number in names.iter().filter_map(|name| number_of(name)) {
            let name = name(number);
            let size = self.size_of(number);
            if !self.takes_its_room(&name, size) {
                let _ = self.storage.remove(&name);
            } else if files.insert(number) {
                self.held.fetch_add(size, Relaxed);
            }
        }
        Ok(())
    }

    /// Whether an old file is whole. A copy of one that was never written may be only a hole.
    fn takes_its_room(&self, name: &str, size: u64) -> bool {
        let mut end = [0; 16];
        let offset = size.saturating_sub(end.len() as u64);
        let read = self.storage.open(name).and_then(|file| file.read_at(offset, &mut end));
        read.is_ok_and(|count| count >= end.len())
            && (end != [0; 16] || self.storage.allocate(name, size).unwrap_or(false))
    }

    #[inline]
    pub(crate) fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    /// Adds files until they hold `bytes`. After a failure it keeps those that are whole.
    #[inline]
    pub(crate) fn grow_to(&self, bytes: u64) -> Result<()> {
        while self.held() < bytes {
            self.add_file(bytes)?;
        }
        Ok(())
    }

    /// Removes the files that are not needed to hold `bytes`.
    pub(crate) fn shrink_to(&self, bytes: u64) {
        self.remove_while(|size| self.held() - size >= bytes);
    }

    /// Removes files until `bytes` are free, as far as the rest still hold `floor`.
    pub(crate) fn give(&self, bytes: u64, floor: u64) {
        let goal = self.held().saturating_sub(bytes);
        self.remove_while(|size| self.held() > goal && self.held() - size >= floor);
    }

    /// Adds one file, unless the others hold `bytes`.
    pub(crate) fn add_file(&self, bytes: u64) -> Result<()> {
        let mut files = self.files.lock();
        if self.held() >= bytes {
            return Ok(());
        }
        let number = (0..=u16::MAX).find(|number| !files.contains(number));
        let number =
            number.ok_or_else(|| Error::new(ErrorKind::Io, "the reserve has too many files"))?;
        let name = name(number);
        let size = self.size_of(number);
        let write = || {
            let file = self.storage.create(&name)?;
            if self.storage.allocate(&name, size)? {
                return Ok(());
            }
            let filler = filler(size.min(CHUNK) as usize).map_err(io::Error::other)?;
            (0..size.div_ceil(CHUNK)).try_for_each(|_| file.append(&filler))
        };
        match write() {
            // Where no lock keeps it out, another instance has made it.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            Err(cause) => {
                let _ = self.storage.remove(&name);
                return Err(Error::io("write", name, cause));
            }
            Ok(()) => {}
        }
        files.insert(number);
        self.held.fetch_add(size, Relaxed);
        Ok(())
    }

    /// Goes from the largest file down. `is_spare` is told the size of each.
    fn remove_while(&self, is_spare: impl Fn(u64) -> bool) {
        let mut files = self.files.lock();
        let before = files.len();
        while let Some(&number) = files.last().filter(|&&number| is_spare(self.size_of(number))) {
            files.pop_last();
            self.held.fetch_sub(self.size_of(number), Relaxed);
            let _ = self.storage.remove(&name(number));
        }
        if files.len() < before {
            // Some file systems hand the room out only once the removal is durable.
            let _ = self.storage.sync_names();
        }
    }

    /// Sizes double with every third file, so that few are needed and none is a large share.
    fn size_of(&self, number: u16) -> u64 {
        self.min_file_size << u32::from(number / 3).min(MAX_GROWTH.ilog2())
    }
}

/// Bytes that no file system can compress.
fn filler(len: usize) -> Result<Vec<u8>> {
    let mut filler = vec![0; len];
    Sealer::random()?.seal(Kind::Values, &[], &mut filler)?;
    Ok(filler)
}

/// `None` for a file that is no part of a reserve.
pub(super) fn number_of(file: &str) -> Option<u16> {
    file.strip_prefix(PREFIX)?.parse().ok().filter(|&number| name(number) == file)
}

fn name(number: u16) -> String {
    format!("{PREFIX}{number}")
}
