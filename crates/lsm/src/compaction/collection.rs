//! Collecting garbage: moving the live values of some value files into one new value table.
//!
//! - The files are neighbours, and the new table covers all their sequence numbers. No pointer
//!   changes, and no sequence number is taken.
//! - A value is live for as long as a table has its pointer, whether any reader sees that or not.
//!   Merges decide which pointers go, so snapshots need no care here.
//! - One MANIFEST record puts the new table in the place of the old files.

use std::ops::Range;
use std::sync::Arc;

use super::new_files::NewFiles;
use crate::Result;
use crate::health::Health;
use crate::progress::REPORT_BYTES;
use crate::space::Limits;
use crate::tree::Tree;
use crate::values::{DataFileMeta, ValueFile, ValueFileMeta, miscounted};
use crate::version::{Change, Version};

/// Garbage is collected once there is this many times as much live data, or less.
const LIVE_PER_DEAD: u64 = 6;
/// A file that is this many times as large as its garbage, or more, may not shrink when it is
/// collected. Every log counts some bytes as dead, and a value table has an index in their place.
const SIZE_PER_DEAD: u64 = 32;
/// A value is in memory this many times while it is moved: as read, as opened, as an entry of the
/// new table, and as sealed there.
const COPIES: usize = 4;
/// This many tiny files in a row are joined.
const TINY_FILES: usize = 8;
/// A neighbour with little garbage is taken along only if it is at most this many times as large
/// as the rest, so that no value is copied often.
const JOIN_RATIO: u64 = 2;

/// Some neighbouring value files of one version, which are to become one.
pub(super) struct Collection {
    version: Arc<Version>,
    files: Range<usize>,
}

/// Whether the value files hold more garbage than a store should keep.
pub(super) fn is_due(version: &Version, limits: Limits) -> bool {
    version.values.dead_bytes > allowance(version, limits)
}

/// Whether they hold twice that.
pub(super) fn is_overdue(version: &Version, limits: Limits) -> bool {
    version.values.dead_bytes > 2 * allowance(version, limits)
}

fn allowance(version: &Version, limits: Limits) -> u64 {
    (version.values.live_bytes + version.file_bytes) / LIVE_PER_DEAD + limits.tiny_table
}

impl Collection {
    /// Plans the step that is due, if there is too much garbage or there are many tiny files.
    pub(super) fn due(version: &Arc<Version>, limits: Limits) -> Option<Self> {
        if is_due(version, limits) {
            return Self::most_rewarding(version, limits);
        }
        let is_tiny = |it: &ValueFile| it.meta.file.size() < limits.tiny_table;
        let start =
            version.values.files.windows(TINY_FILES).position(|it| it.iter().all(is_tiny))?;
        Some(Self { version: Arc::clone(version), files: start..start + TINY_FILES })
    }

    /// Plans to collect the file with the largest share of garbage, if that would free anything.
    pub(super) fn most_rewarding(version: &Arc<Version>, limits: Limits) -> Option<Self> {
        let metas = version.values.files.iter().map(|it| &it.meta).enumerate();
        let share = |meta: &ValueFileMeta| meta.dead_bytes() as f64 / meta.file.size() as f64;
        let dirty = metas.filter(|(_, meta)| meta.dead_bytes() > meta.file.size() / SIZE_PER_DEAD);
        let (best, _) = dirty.max_by(|a, b| share(a.1).total_cmp(&share(b.1)))?;
        Some(Self::around(version, best, limits))
    }

    /// Plans to collect the file at `index`, and those beside it that are worth taking along.
    pub(super) fn around(version: &Arc<Version>, index: usize, limits: Limits) -> Self {
        let all = &version.values.files;
        let mut live = all.get(index).map_or(0, |it| it.meta.live_bytes());
        let mut join = |neighbour: &&ValueFile| {
            let (more, dead) = (neighbour.meta.live_bytes(), neighbour.meta.dead_bytes());
            let is_cheap = more <= JOIN_RATIO * live || more <= LIVE_PER_DEAD * dead;
            let joins = is_cheap && live + more <= limits.value_table;
            live += if joins { more } else { 0 };
            joins
        };
        let before = all.iter().take(index).rev().take_while(&mut join).count();
        let after = all.iter().skip(index + 1).take_while(&mut join).count();
        Self { version: Arc::clone(version), files: index - before..index + 1 + after }
    }

    fn files(&self) -> &[ValueFile] {
        self.version.values.files.get(self.files.clone()).unwrap_or_default()
    }

    /// Writes the new table, and returns the changes that put it in place, and its size. The caller
    /// holds the compaction lock, so that no pointer into the files has gone since the plan.
    /// `report` is told of the bytes that are read.
    pub(super) fn run(
        self,
        tree: &Tree,
        health: &Health,
        report: &mut dyn FnMut(u64),
    ) -> Result<(Vec<Change>, u64)> {
        let files = self.files();
        let Some((first, last)) = files.first().zip(files.last()) else { return Ok((vec![], 0)) };
        let mut created = NewFiles::new(tree);
        let mut table = created.value_table()?;
        let mut unreported = 0;
        let mut live = 0;
        let memory = &tree.table_context().memory;
        let mut copies = memory.charge(0);
        for file in files {
            let mut moved = 0;
            file.for_each(|record| {
                if COPIES * record.value.len() > copies.amount() {
                    copies = memory.charge(COPIES * record.value.len());
                }
                if let Some(pointer) = self.version.pointer_of(record.key, record.sequence)? {
                    moved += pointer.weight();
                    table.add(record)?;
                }
                unreported += (record.key.len() + record.value.len()) as u64;
                if unreported >= REPORT_BYTES {
                    health.check_writable()?;
                    report(std::mem::take(&mut unreported));
                }
                Ok(())
            })?;
            if moved != file.meta.live {
                return Err(miscounted());
            }
            live += moved;
        }
        report(unreported);
        let file = DataFileMeta::Table(Arc::new(table.finish()?));
        created.keep();

        let bytes_read: u64 = files.iter().map(|it| it.meta.file.size()).sum();
        let bytes_written = file.size();
        tracing::debug!(files = files.len(), bytes_read, bytes_written, "collected garbage");
        let (first, last) = (first.meta.first, last.meta.last);
        let new = Change::PlaceValues(ValueFileMeta { file, first, last, whole: live, live });
        let removed = files.iter().map(|it| Change::RemoveValues(it.meta.first));
        Ok((removed.chain([new]).collect(), bytes_written))
    }
}
