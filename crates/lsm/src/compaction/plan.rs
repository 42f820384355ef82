//! Choosing what to compact.
//!
//! The levels are sized from the bottom up. There are as few as keep each within [`MAX_FANOUT`]
//! times the one above, and all steps are equal, which writes the fewest bytes.

use std::sync::Arc;

use crate::Result;
use crate::api::Config;
use crate::key::KeyRange;
use crate::range_delete::RangeDeletes;
use crate::table::Table;
use crate::version::{BOTTOM, Run, Version, bytes};

/// Level 0 is merged down once it has this many tables.
const LEVEL_ZERO_TABLES: usize = 4;
const MAX_FANOUT: f64 = 10.0;

pub(super) struct Plan {
    pub(super) inputs: Vec<Arc<Run>>,
    pub(super) target: usize,
    /// The levels under the target.
    pub(super) below: Vec<Arc<Run>>,
}

/// The levels that the store's size calls for.
struct Shape {
    top: usize,
    fanout: f64,
    bottom_bytes: f64,
}

impl Shape {
    fn of(version: &Version, config: &Config) -> Self {
        let bottom_bytes = bytes(version.tables_at(BOTTOM)) as f64;
        let ratio = (bottom_bytes / (LEVEL_ZERO_TABLES * config.memtable_size) as f64).max(1.0);
        let levels = (ratio.log(MAX_FANOUT).ceil() as usize).clamp(1, BOTTOM);
        Self { top: BOTTOM + 1 - levels, fanout: ratio.powf(1.0 / levels as f64), bottom_bytes }
    }

    /// From 1 up, the level is due.
    fn fullness(&self, version: &Version, level: usize) -> f64 {
        match bytes(version.tables_at(level)) {
            0 => 0.0,
            _ if level == 0 => version.level_zero_len() as f64 / LEVEL_ZERO_TABLES as f64,
            _ if level < self.top => 1.0,
            size => size as f64 * self.fanout.powi((BOTTOM - level) as i32) / self.bottom_bytes,
        }
    }
}

impl Plan {
    /// For the fullest level that is due, or else for a table that is mostly tombstones.
    pub(super) fn due(version: &Version, config: &Config) -> Option<Result<Self>> {
        let shape = Shape::of(version, config);
        let fullness = (0..BOTTOM).map(|level| (level, shape.fullness(version, level)));
        let fullest = fullness.filter(|(_, full)| *full >= 1.0).max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((level, _)) = fullest else {
            let is_dead =
                |table: &Table| table.meta.tombstones > (table.meta.entries / 2).max(1000);
            return Self::for_first(version, config, is_dead);
        };
        // The table that has the least to rewrite for each byte that it takes down.
        let cost = |table: &&Arc<Table>| {
            let overlap =
                version.runs_at(level + 1).flat_map(|run| run.tables_in(&table.meta.range));
            bytes(overlap) * 1024 / table.meta.size.max(1)
        };
        Some(Self::down(version, &shape, level, version.tables_at(level).min_by_key(cost)?))
    }

    /// For the uppermost table above the bottom level that is `wanted`.
    pub(super) fn for_first(
        version: &Version,
        config: &Config,
        wanted: impl Fn(&Table) -> bool,
    ) -> Option<Result<Self>> {
        let mut upper =
            (0..BOTTOM).flat_map(|level| version.tables_at(level).map(move |it| (level, it)));
        let (level, table) = upper.find(|(_, table)| wanted(table))?;
        Some(Self::down(version, &Shape::of(version, config), level, table))
    }

    /// Rewrites a table of the bottom level where it is.
    pub(super) fn in_place(table: &Arc<Table>) -> Result<Self> {
        let inputs = vec![Run::new(BOTTOM, vec![Arc::clone(table)])?];
        Ok(Self { inputs, target: BOTTOM, below: Vec::new() })
    }

    /// Takes `table` one level down. Level 0 goes as a whole, and passes no level that has tables.
    fn down(version: &Version, shape: &Shape, level: usize, table: &Arc<Table>) -> Result<Self> {
        let (mut inputs, target) = if level == 0 {
            let occupied =
                version.runs.get(version.level_zero_len()).map_or(BOTTOM, |run| run.level);
            (version.runs_at(0).cloned().collect(), shape.top.min(occupied))
        } else {
            (vec![Run::new(level, vec![Arc::clone(table)])?], level + 1)
        };
        let ranges = inputs.iter().flat_map(|run| &run.tables).map(|table| &table.meta.range);
        let hull = KeyRange::hull(ranges).unwrap_or_default();
        let overlap: Vec<_> =
            version.runs_at(target).flat_map(|run| run.tables_in(&hull)).cloned().collect();
        if !overlap.is_empty() {
            inputs.push(Run::new(target, overlap)?);
        }
        let below = version.runs.iter().filter(|run| run.level > target).cloned().collect();
        Ok(Self { inputs, target, below })
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.inputs.iter().flat_map(|run| &run.tables)
    }

    /// Whether the tables can change level as they are. Garbage is not moved to the bottom, where
    /// nothing might ever clear it away, and crumbs are not kept as files of their own.
    pub(super) fn is_move(&self, config: &Config) -> bool {
        let is_fit = |table: &Arc<Table>| {
            table.meta.size >= config.table_size / 64
                && !(self.target == BOTTOM && table.meta.has_garbage())
        };
        self.inputs.iter().all(|run| run.level != self.target)
            && self.tables().all(is_fit)
            && Run::new(self.target, self.tables().cloned().collect()).is_ok()
    }

    pub(super) fn range_deletes(&self) -> Result<Arc<RangeDeletes>> {
        let deletes =
            self.tables().map(|table| table.range_deletes()).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(RangeDeletes::new(deletes.into_iter().flatten())))
    }
}
