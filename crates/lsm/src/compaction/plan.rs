//! Choosing what to compact.
//!
//! The levels are sized from the bottom up. There are as few as keep each within [`MAX_FANOUT`]
//! times the one above, and all steps are equal, which writes the fewest bytes.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::api::Config;
use crate::key::KeyRange;
use crate::range_delete::RangeDeletes;
use crate::table::{Table, TableMeta};
use crate::version::{BOTTOM, Run, Version, bytes};

/// Level 0 is merged down once it has this many tables.
const LEVEL_ZERO_TABLES: usize = 4;
/// Under a flood of writes it may wait for this many, as each merge rewrites the level below.
const LEVEL_ZERO_TABLES_IN_FLOOD: usize = 10;
const MAX_FANOUT: f64 = 10.0;

/// A smaller table is not worth a file of its own.
fn crumb_size(config: &Config) -> u64 {
    config.table_size.min(config.memtable_size as u64) / 16
}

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
    crumb_size: u64,
}

impl Shape {
    fn of(version: &Version, config: &Config) -> Self {
        let bottom_bytes = bytes(version.tables_at(BOTTOM)) as f64;
        let ratio = (bottom_bytes / (LEVEL_ZERO_TABLES * config.memtable_size) as f64).max(1.0);
        let levels = (ratio.log(MAX_FANOUT).ceil() as usize).clamp(1, BOTTOM);
        let fanout = ratio.powf(1.0 / levels as f64);
        Self { top: BOTTOM + 1 - levels, fanout, bottom_bytes, crumb_size: crumb_size(config) }
    }

    /// From 1 up, the level is due.
    fn fullness(&self, version: &Version, level: usize, flood: bool) -> f64 {
        match bytes(version.tables_at(level)) {
            0 => 0.0,
            size if level == 0 => {
                let patient = flood && size < bytes(version.tables_at(self.top));
                let limit = if patient { LEVEL_ZERO_TABLES_IN_FLOOD } else { LEVEL_ZERO_TABLES };
                version.level_zero_len() as f64 / limit as f64
            }
            size => {
                let limit = self.bottom_bytes / self.fanout.powi((BOTTOM - level) as i32);
                // A level that the store has shrunk out of is drained.
                (size as f64 / limit.max(1.0)).max(if level < self.top { 1.0 } else { 0.0 })
            }
        }
    }
}

impl Plan {
    /// For the fullest level that is due, or else for a table that is mostly deletes.
    pub(super) fn due(version: &Version, config: &Config, flood: bool) -> Option<Result<Self>> {
        let (shape, flood) = (Shape::of(version, config), flood || config.is_remote);
        let fullness = (0..BOTTOM).map(|level| (level, shape.fullness(version, level, flood)));
        let fullest = fullness.filter(|(_, full)| *full >= 1.0).max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((level, _)) = fullest else {
            return Self::for_first(version, config, is_mostly_deletes);
        };
        if level == 0 && config.is_remote && bytes(version.tables_at(0)) < 8 * crumb_size(config) {
            // Short logs make tiny tables. Joining them spares rewriting the level below for each few.
            let (inputs, below) = version.runs.iter().cloned().partition(|run| run.level == 0);
            return Some(Ok(Self { inputs, target: 0, below }));
        }
        // The table that has the least to rewrite for each byte that it takes down.
        let cost = |table: &&Arc<Table>| {
            let overlap =
                version.runs_at(level + 1).flat_map(|run| run.tables_in(&table.meta.range));
            bytes(overlap) * 1024 / table.meta.size.max(1)
        };
        Some(Self::down(version, &shape, level, version.tables_at(level).min_by_key(cost)?))
    }

    /// For all of level 0, if it has tables.
    pub(super) fn for_level_zero(version: &Version, config: &Config) -> Option<Result<Self>> {
        Some(Self::down(version, &Shape::of(version, config), 0, version.tables_at(0).next()?))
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
        let overlap: Vec<_> = version
            .runs_at(target)
            .flat_map(|run| to_merge_with(run, &hull, shape.crumb_size))
            .cloned()
            .collect();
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
            table.meta.size >= crumb_size(config)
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

/// Such a table is small, and so is never due, though it frees much and slows every read.
fn is_mostly_deletes(table: &Table) -> bool {
    let TableMeta { entries, tombstones, range_deletes, .. } = *table.meta;
    tombstones > (entries / 2).max(1000)
        || range_deletes > (entries - tombstones.min(entries)).min(1000)
}

/// The tables of `run` that overlap `range`, and any crumb beside them, so that crumbs get joined.
fn to_merge_with<'a>(run: &'a Run, range: &KeyRange, crumb_size: u64) -> &'a [Arc<Table>] {
    let is_crumb = |i: usize| run.tables.get(i).is_some_and(|table| table.meta.size < crumb_size);
    let Range { start, end } = run.overlapping(range);
    let start = start - usize::from(is_crumb(start.wrapping_sub(1)));
    run.tables.get(start..end + usize::from(is_crumb(end))).unwrap_or_default()
}
