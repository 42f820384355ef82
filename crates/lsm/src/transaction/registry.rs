//! The locks of the prepared transactions, in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::locks::Locks;
use crate::memory::Charge;
use crate::{Error, ErrorKind, Result};

/// One prepared transaction's locks and their memory. It is locked while the transaction's record
/// is being written or deleted, and is empty if there is no record.
pub(super) type Slot = Mutex<Option<(Locks, Charge)>>;

/// The slots, by the keys of their records.
pub(super) type Slots = BTreeMap<Vec<u8>, Arc<Slot>>;

#[derive(Default)]
pub(super) struct Registry {
    is_loaded: AtomicBool,
    slots: Mutex<Slots>,
}

impl Registry {
    /// Fills the registry with what `load` returns, unless that has been done.
    #[inline]
    pub(super) fn load_once(&self, load: impl FnOnce() -> Result<Slots>) -> Result<()> {
        if self.is_loaded.load(Acquire) { Ok(()) } else { self.fill(load) }
    }

    #[cold]
    fn fill(&self, load: impl FnOnce() -> Result<Slots>) -> Result<()> {
        let mut slots = self.slots.lock();
        if !self.is_loaded.load(Acquire) {
            *slots = load()?;
            self.is_loaded.store(true, Release);
        }
        Ok(())
    }

    /// The slot of the record `key`, or an empty one.
    pub(super) fn slot(&self, key: &[u8]) -> Arc<Slot> {
        self.slots.lock().get(key).cloned().unwrap_or_default()
    }

    pub(super) fn insert(&self, key: &[u8], slot: &Arc<Slot>) -> Result<()> {
        match self.slots.lock().entry(key.to_vec()) {
            Entry::Vacant(entry) => drop(entry.insert(Arc::clone(slot))),
            Entry::Occupied(_) => {
                let message = "a transaction of this name is already prepared";
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, key: &[u8]) {
        self.slots.lock().remove(key);
    }
}
