//! Which versions a flush or compaction keeps: those that a snapshot, or a reader of the present,
//! can see, and the deletes that still have something to hide.

use std::sync::Arc;

use crate::key::{MAX_SEQUENCE, Sequence, Stamp};
use crate::range_delete::{RangeDelete, RangeDeletes};
use crate::version::Run;

pub(super) struct Retention {
    /// Ascending.
    snapshots: Vec<Sequence>,
    /// The runs that hold older versions than the input does.
    below: Vec<Arc<Run>>,
    deletes: Arc<RangeDeletes>,
    /// The first reader of the last version that was offered.
    last_reader: Sequence,
}

impl Retention {
    pub(super) fn new(
        snapshots: Vec<Sequence>,
        below: Vec<Arc<Run>>,
        deletes: Arc<RangeDeletes>,
    ) -> Self {
        Self { snapshots, below, deletes, last_reader: 0 }
    }

    /// Is offered each version in order.
    pub(super) fn keeps(&mut self, key: &[u8], is_newest: bool, stamp: Stamp) -> bool {
        let sequence = stamp.sequence();
        let reader = self.first_reader(sequence);
        let shadowed = std::mem::replace(&mut self.last_reader, reader) == reader && !is_newest;
        if shadowed || self.deletes.newest(key, reader) > sequence {
            return false;
        }
        stamp.is_value()
            || !self.all_see(sequence)
            || self.below.iter().any(|run| run.table_for(key).is_some())
    }

    /// In the order of their starts.
    pub(super) fn kept_deletes(&self) -> impl Iterator<Item = RangeDelete> {
        let is_needed = |delete: &&Arc<RangeDelete>| {
            !self.all_see(delete.sequence)
                || self.below.iter().any(|run| !run.overlapping(&delete.range).is_empty())
        };
        self.deletes.iter().filter(is_needed).map(|delete| RangeDelete::clone(delete))
    }

    /// The oldest snapshot that sees `sequence`, or else the present.
    fn first_reader(&self, sequence: Sequence) -> Sequence {
        let blind = self.snapshots.partition_point(|&snapshot| snapshot < sequence);
        self.snapshots.get(blind).copied().unwrap_or(MAX_SEQUENCE)
    }

    fn all_see(&self, sequence: Sequence) -> bool {
        self.snapshots.first().is_none_or(|&oldest| sequence <= oldest)
    }
}
