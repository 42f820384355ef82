//! Which versions a flush or compaction keeps: those that a snapshot, or a reader of the present,
//! can see, and the deletes that still have something to hide.

use super::lower_runs::LowerRuns;
use crate::Result;
use crate::key::{KeyRange, MAX_SEQUENCE, Sequence, Stamp};
use crate::range_delete::{RangeDelete, RangeDeletes};

pub(super) struct Retention {
    /// The sequence numbers of the live snapshots, in ascending order.
    snapshots: Vec<Sequence>,
    /// The runs that hold older versions than the input does.
    below: LowerRuns,
    deletes: RangeDeletes,
    /// The oldest snapshot that sees the previous version. Of two versions of a key with the same
    /// oldest snapshot, no one sees the older.
    last_reader: Sequence,
    /// The range of just the last tombstone's key. It is a field so that its buffers are reused.
    deleted: KeyRange,
}

impl Retention {
    pub(super) fn new(snapshots: Vec<Sequence>, below: LowerRuns, deletes: RangeDeletes) -> Self {
        Self { snapshots, below, deletes, last_reader: 0, deleted: KeyRange::default() }
    }

    /// Whether a version must be kept. It must be called with each version, in order.
    pub(super) fn keeps(&mut self, key: &[u8], is_newest: bool, stamp: Stamp) -> Result<bool> {
        let sequence = stamp.sequence();
        let reader = first_reader(&self.snapshots, sequence);
        let shadowed = std::mem::replace(&mut self.last_reader, reader) == reader && !is_newest;
        if shadowed || self.deletes.newest(key, reader) > sequence {
            return Ok(false);
        }
        if stamp.is_value() || !self.all_see(sequence) {
            return Ok(true);
        }
        key.clone_into(&mut self.deleted.start);
        key.clone_into(&mut self.deleted.end);
        self.deleted.end.push(0);
        self.below.may_hold(&self.deleted)
    }

    /// Returns the range deletes that must be kept, in the order of their starts. Two overlap only
    /// if a snapshot lies between them.
    pub(super) fn kept_deletes(&mut self) -> Result<Vec<RangeDelete>> {
        let reader = |delete: &RangeDelete| first_reader(&self.snapshots, delete.sequence);
        let mut kept = Vec::new();
        for stripe in self.deletes.iter().as_slice().chunk_by(|a, b| reader(a) == reader(b)) {
            for fragment in RangeDeletes::new(stripe.iter().cloned()).fragments() {
                if !self.all_see(fragment.sequence) || self.below.may_hold(&fragment.range)? {
                    kept.push(fragment);
                }
            }
        }
        kept.sort_by(|a, b| a.range.start.cmp(&b.range.start));
        Ok(kept)
    }

    /// The memory that the range deletes and their fragments take.
    pub(super) fn memory(&self) -> usize {
        2 * self.deletes.memory()
    }

    fn all_see(&self, sequence: Sequence) -> bool {
        self.snapshots.first().is_none_or(|&oldest| sequence <= oldest)
    }
}

/// The oldest of the ascending `snapshots` that sees `sequence`. If none does, it is
/// [`MAX_SEQUENCE`], which stands for a reader of the present.
pub(super) fn first_reader(snapshots: &[Sequence], sequence: Sequence) -> Sequence {
    let blind = snapshots.partition_point(|&snapshot| snapshot < sequence);
    snapshots.get(blind).copied().unwrap_or(MAX_SEQUENCE)
}
