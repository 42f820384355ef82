//! Taking a range of keys down to the bottom level, which clears away all that is dead in it.
//!
//! The owner may ask for that. The engine does it by itself where scans have wasted about as much
//! time on dead entries as a sweep takes.

use super::plan::Plan;
use super::planner::Planner;
use crate::Result;
use crate::key::{KeyRange, Sequence};
use crate::storage::FileName;
use crate::table::Table;
use crate::values::ValueFiles;
use crate::version::BOTTOM;

/// A compaction of one range, like RocksDB's `CompactRange`. It runs as many small steps.
#[derive(Clone)]
pub(crate) struct Sweep {
    pub(super) range: KeyRange,
    /// Writes after this sequence number are left alone, so that a sweep ends even while writes go
    /// on.
    pub(super) up_to: Sequence,
    /// Tables from this name on were written since the sweep began.
    pub(super) first_new: FileName,
    pub(super) scope: Scope,
}

/// Which tables a sweep takes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Scope {
    /// It takes only the tables that have garbage.
    Garbage,
    /// It also takes all that are above the bottom level.
    UpperLevels,
    /// It takes every table, so that all are sealed under new keys.
    All,
}

impl Sweep {
    /// Plans the step for the uppermost table that the sweep has yet to take.
    pub(super) fn next_step(&self, planner: Planner<'_>) -> Result<Option<Plan>> {
        let runs = planner.version.runs.iter();
        let mut tables =
            runs.flat_map(|run| run.tables_in(&self.range).iter().map(|it| (run.level, it)));
        let Some((level, table)) =
            tables.find(|(level, table)| self.takes(&planner, *level, table))
        else {
            return Ok(None);
        };
        let range = &table.meta.range;
        if self.scope != Scope::Garbage {
            planner.without_write_amp_limit().down(level, table)
        } else if (1..BOTTOM).contains(&level)
            && !self.range.covers(range)
            && planner.without_write_amp_limit().overlap(level, range) > table.weight()
        {
            // Only the part of the table within the swept range is worth taking down, so it is
            // split off first.
            let forced_cuts = vec![self.range.start.clone(), self.range.end.clone()];
            Plan::merge(planner.version, std::slice::from_ref(table), level, forced_cuts)
        } else {
            planner.clear(level, table)
        }
        .map(Some)
    }

    fn takes(&self, planner: &Planner<'_>, level: usize, table: &Table) -> bool {
        let least = if level == BOTTOM { Scope::All } else { Scope::UpperLevels };
        let is_due = (level < BOTTOM || table.meta.name < self.first_new)
            && (self.scope >= least || table.meta.has_garbage());
        let has_values_to_fetch = self.scope > Scope::Garbage && planner.brings_values_back(table);
        table.meta.oldest <= self.up_to && (is_due || has_values_to_fetch)
    }

    /// The index of the first value file that the sweep has yet to collect. Its tables are done,
    /// and files from `collected` on were written since.
    pub(super) fn next_values(&self, values: &ValueFiles, collected: FileName) -> Option<usize> {
        values.files.iter().map(|it| &it.meta).position(|meta| {
            let name = meta.file.name();
            let is_due = (meta.dead_bytes() > 0 && name < collected)
                || (self.scope == Scope::All && name < self.first_new);
            // A log may hold old values that are dead, though all that it covers is newer.
            (meta.first <= self.up_to || name < self.first_new) && is_due
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::FileKind;
    use crate::{Db, Options, RootKey};

    #[test]
    fn a_log_with_an_old_dead_value_is_taken_though_its_live_ones_are_newer() {
        let dir = tempfile::tempdir().unwrap();
        let options = Options::default().manual_background().separate_values(100);
        let db = Db::create(dir.path(), &RootKey::from_bytes([7; 32]), options).unwrap();
        let tree = db.engine().tree();
        let mark = || tree.new_name(FileKind::Table);
        db.put("old", [1; 1000]).and_then(|_| db.delete("old")).unwrap();
        let (up_to, scope) = (tree.visible(), Scope::UpperLevels);
        let sweep = Sweep { range: KeyRange::all(), up_to, first_new: mark(), scope };
        db.put("new", [2; 4000]).and_then(|_| db.flush()).unwrap();
        assert_eq!(sweep.next_values(&tree.version().values, mark()), Some(0));
    }
}
