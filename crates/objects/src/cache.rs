//! Pages of sealed files, in one local file of a fixed size. It lasts as long as the process.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::PAGE;

/// A file's id, and a page's number.
pub(crate) type Key = (u64, u64);

pub(crate) struct Cache {
    file: File,
    capacity: usize,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    slot_of: HashMap<Key, usize>,
    slots: Vec<Slot>,
    /// The hand of the CLOCK eviction algorithm: the next slot to be considered.
    hand: usize,
}

#[derive(Default)]
struct Slot {
    key: Key,
    /// The page's length. Only a file's last page may be short.
    len: u64,
    referenced: bool,
    /// A thread holds a clone while it reads or writes the slot, which keeps the slot from being
    /// evicted.
    pins: Arc<()>,
}

impl Cache {
    pub fn new(dir: &Path, bytes: u64) -> io::Result<Self> {
        let path = dir.join(format!(".sealstone-cache-{:016x}", fastrand::u64(..)));
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { file, capacity: (bytes / PAGE) as usize, index: Mutex::default() })
    }

    /// Reads a page from the offset `within`, and returns the number of bytes read. `None` is a
    /// miss.
    pub fn read(&self, key: Key, within: u64, buffer: &mut [u8]) -> Option<usize> {
        let mut index = self.index.lock();
        let number = *index.slot_of.get(&key)?;
        let slot = index.slots.get_mut(number).filter(|slot| within < slot.len)?;
        slot.referenced = true;
        let _pin = slot.pins.clone();
        let len = buffer.len().min((slot.len - within) as usize);
        drop(index);
        self.file
            .read_exact_at(buffer.get_mut(..len)?, number as u64 * PAGE + within)
            .ok()
            .map(|()| len)
    }

    /// Keeps `bytes` as the pages from `first` on. If the disk is full or fails, they are not kept.
    pub fn insert(&self, (file, first): Key, bytes: &[u8]) {
        for (page, number) in bytes.chunks(PAGE as usize).zip(first..) {
            let Some((slot, _pin)) = self.index.lock().take_slot(self.capacity) else { return };
            if self.file.write_all_at(page, slot as u64 * PAGE).is_ok() {
                self.index.lock().fill(slot, (file, number), page.len() as u64);
            }
        }
    }
}

impl Index {
    fn take_slot(&mut self, capacity: usize) -> Option<(usize, Arc<()>)> {
        if self.slots.len() < capacity {
            self.hand = self.slots.len();
            self.slots.push(Slot::default());
        }
        // Two turns of the clock reach every slot that is not in use.
        for _ in 0..2 * self.slots.len() {
            let number = self.hand % self.slots.len();
            self.hand = number + 1;
            let slot = self.slots.get_mut(number)?;
            if !std::mem::take(&mut slot.referenced) && Arc::get_mut(&mut slot.pins).is_some() {
                if self.slot_of.get(&slot.key) == Some(&number) {
                    self.slot_of.remove(&slot.key);
                }
                return Some((number, slot.pins.clone()));
            }
        }
        None
    }

    fn fill(&mut self, number: usize, key: Key, len: u64) {
        if let Some(slot) = self.slots.get_mut(number) {
            slot.key = key;
            slot.len = len;
            self.slot_of.insert(key, number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_used_and_stays_within_its_size() {
        let cache = Cache::new(&std::env::temp_dir(), 4 * PAGE).unwrap();
        let first_byte = |page| {
            let mut byte = [0];
            cache.read((1, page), 0, &mut byte).map(|_| byte[0])
        };
        for page in 0..50 {
            cache.insert((1, page), &[page as u8; PAGE as usize]);
            assert_eq!(first_byte(0), Some(0));
        }
        assert_eq!((first_byte(49), first_byte(20)), (Some(49), None));
        assert_eq!(cache.file.metadata().unwrap().len(), 4 * PAGE);
    }
}
