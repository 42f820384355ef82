//! Files that the synced MANIFEST no longer names, and no reader still uses.
//!
//! With witnesses, a file is held until a round succeeds that began after it was dropped. Any later
//! owner has then read the edit that dropped it, and does not need it either.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Directory, FileName};
use crate::signal::Signal;

pub(crate) struct Trash {
    files: Mutex<Files>,
    needs_round: bool,
    signal: Arc<Signal>,
    emptying: Mutex<()>,
}

/// The files are kept in the order in which they were dropped, so that a MANIFEST goes before its
/// files do.
#[derive(Default)]
struct Files {
    held: VecDeque<FileName>,
    free: VecDeque<FileName>,
}

impl Trash {
    /// Makes a trash for tables that are only checked, and never retired.
    pub(crate) fn unused() -> Self {
        Self::new(Arc::default(), false)
    }

    pub(crate) fn new(signal: Arc<Signal>, needs_round: bool) -> Self {
        Self { files: Mutex::default(), needs_round, signal, emptying: Mutex::default() }
    }

    pub(crate) fn add(&self, name: FileName) {
        if self.needs_round {
            return self.files.lock().held.push_back(name);
        }
        self.files.lock().free.push_back(name);
        self.signal.notify();
    }

    /// How many files wait for a round.
    pub(crate) fn held(&self) -> usize {
        self.files.lock().held.len()
    }

    /// Frees the `count` files that have waited longest.
    pub(crate) fn release(&self, count: usize) {
        if count > 0 {
            let Files { held, free } = &mut *self.files.lock();
            free.extend(held.drain(..count.min(held.len())));
            self.signal.notify();
        }
    }

    /// Removes one free file, and says whether there was one.
    pub(crate) fn remove_one(&self, directory: &Directory) -> bool {
        let _turn = self.emptying.lock();
        let name = self.files.lock().free.pop_front();
        name.inspect(|&name| directory.discard(name)).is_some()
    }
}
