//! Point reads, and the checks around every read.

use std::sync::Arc;

use crate::durability::Publisher;
use crate::health::Health;
use crate::key::Sequence;
use crate::lookup::Lookup;
use crate::tree::{CompactionHints, Snapshots, Tree};
use crate::{Error, ErrorKind, Result};

/// Reads the tree. It has no state of its own, and takes none of the store's locks.
///
/// Every snapshot counts a reference to it. The alignment keeps that count off the cache line
/// that point reads use.
#[repr(align(64))]
pub(crate) struct Reader {
    pub(super) snapshots: Arc<Snapshots>,
    pub(super) hints: Arc<CompactionHints>,
    pub(super) tree: Arc<Tree>,
    publisher: Arc<Publisher>,
    health: Arc<Health>,
}

impl Reader {
    pub(crate) fn new(
        publisher: Arc<Publisher>,
        snapshots: Arc<Snapshots>,
        hints: Arc<CompactionHints>,
        tree: Arc<Tree>,
        health: Arc<Health>,
    ) -> Self {
        Self { snapshots, hints, tree, publisher, health }
    }

    /// The number that tells this open store from every other in the process.
    #[inline]
    pub(crate) fn instance(&self) -> u64 {
        self.tree.instance()
    }

    /// The value of `key` at a pinned sequence number, or else now.
    pub(crate) fn get(&self, key: &[u8], at: Option<Sequence>) -> Result<Option<Vec<u8>>> {
        self.checked(|| {
            // The view comes first. The other way round, a compaction in between could drop the
            // version that the sequence number calls for.
            let view = self.tree.view();
            let at = at.unwrap_or_else(|| self.tree.visible());
            self.hints.note_reads(&view.version, 1);
            view.get(&Lookup { key, hash: self.tree.table_context().hash(key), at })
        })
    }

    /// Runs `read` if the store is readable, and halts the store if it finds tampering.
    #[inline]
    pub(crate) fn checked<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.health.check_readable()?;
        match read() {
            // A close takes tables from under a reader, which is neither an answer nor an attack.
            _ if self.health.is_closed() => Err(Error::closed()),
            Err(error) if error.kind() == ErrorKind::Tampered => {
                Err(self.health.halt(&self.publisher.explain(&error)))
            }
            result => result,
        }
    }
}
