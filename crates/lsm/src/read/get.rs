//! Point reads: from the newest source to the oldest, until one knows of the key.

use std::sync::atomic::Ordering::Acquire;

use super::{Found, Lookup};
use crate::Result;
use crate::engine::Engine;
use crate::key::Sequence;
use crate::version::View;

impl Engine {
    /// The value of `key` at a pinned sequence number, or else now.
    pub(crate) fn get(&self, key: &[u8], at: Option<Sequence>) -> Result<Option<Vec<u8>>> {
        self.read(|| {
            // The view comes first. The other way round, a compaction in between could drop the
            // version that the sequence number calls for.
            let view = self.view.load();
            let at = at.unwrap_or_else(|| self.visible.load(Acquire));
            self.note_reads(&view.version, 1);
            view.get(&Lookup { key, hash: self.tables.hash(key), at })
        })
    }
}

impl View {
    fn get(&self, lookup: &Lookup<'_>) -> Result<Option<Vec<u8>>> {
        let Lookup { key, at, .. } = *lookup;
        for memtable in self.memtables() {
            if let Some(answer) = decide(memtable.get(lookup)?, memtable.deleted_at(key, at)) {
                return Ok(answer);
            }
        }
        for table in self.version.runs.iter().filter_map(|run| run.table_for(key)) {
            if let Some(answer) = decide(table.get(lookup)?, table.deleted_at(key, at)?) {
                return Ok(answer);
            }
        }
        Ok(None)
    }

    /// Whether a range delete hides the version of `key` with this `sequence` from a reader at `at`.
    #[inline]
    pub(super) fn hides(&self, key: &[u8], sequence: Sequence, at: Sequence) -> Result<bool> {
        if self.memtables().any(|memtable| memtable.deleted_at(key, at) > sequence) {
            return Ok(true);
        }
        if self.version.has_range_deletes {
            for table in self.version.runs.iter().filter_map(|run| run.table_for(key)) {
                if table.deleted_at(key, at)? > sequence {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// One source's answer, or `None` if an older source must be asked.
#[inline]
fn decide(found: Option<Found>, deleted_at: Sequence) -> Option<Option<Vec<u8>>> {
    match found {
        Some(Found { stamp, value }) => {
            Some((stamp.is_value() && stamp.sequence() > deleted_at).then_some(value))
        }
        None => (deleted_at > 0).then_some(None),
    }
}
