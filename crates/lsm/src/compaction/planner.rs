//! Taking tables down a level, within the limits of one merge.
//!
//! - A lower table that no key or delete touches is left alone.
//! - A table that touches too much is first split where it is.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::plan::Plan;
use super::shape::Shape;
use crate::Result;
use crate::config::Config;
use crate::key::KeyRange;
use crate::space::{Limits, Load};
use crate::table::{Run, Table};
use crate::version::{BOTTOM, Version, bytes, hull};

/// The limit on write amplification: the most bytes that are rewritten to take one byte down,
/// unless a level is over its size.
const MAX_WRITE_AMP: u64 = 12;
/// A tiny table is joined to a neighbouring merge if it is less than this many times as large as
/// the merge.
const JOIN_RATIO: u64 = 4;
/// A split makes no more pieces than this. They can be split again.
const MAX_PIECES: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub(super) version: &'a Version,
    pub(super) limits: Limits,
    pub(super) shape: Shape,
    /// The most bytes that are worth rewriting for each byte that goes down. With `None`, tables go
    /// as far down as they can, whatever it costs.
    pub(super) max_write_amp: Option<u64>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(version: &'a Version, limits: Limits, config: &Config) -> Self {
        Self {
            version,
            limits,
            shape: Shape::of(version, config),
            max_write_amp: Some(MAX_WRITE_AMP),
        }
    }

    pub(super) fn without_write_amp_limit(self) -> Self {
        Self { max_write_amp: None, ..self }
    }

    pub(super) fn is_worth(&self, upper_bytes: u64, lower_bytes: u64) -> bool {
        self.max_write_amp.is_none_or(|most| lower_bytes <= upper_bytes.saturating_mul(most))
    }

    /// Whether a merge would put values in the place of the pointers of `table`.
    pub(super) fn brings_values_back(&self, table: &Table) -> bool {
        table.meta.pointers > 0 && self.limits.brings_values_back(&table.shared)
    }

    /// The tables of a level below level 0.
    pub(super) fn run_at(&self, level: usize) -> Option<&'a Arc<Run>> {
        self.version.runs.iter().find(|run| run.level == level)
    }

    pub(super) fn tables_in(&self, level: usize, range: &KeyRange) -> &'a [Arc<Table>] {
        self.run_at(level).map_or(&[], |run| run.tables_in(range))
    }

    /// The level to which tables in `range` go from `level`. They never skip a level in which they
    /// overlap a table.
    pub(super) fn target(&self, level: usize, range: &KeyRange) -> usize {
        let mut lower = self.version.runs.iter().filter(|run| run.level > level);
        let first = lower.find(|run| run.bytes_in(range) > 0).map_or(BOTTOM, |run| run.level);
        if self.max_write_amp.is_some() { first.min(self.shape.top).max(level + 1) } else { first }
    }

    /// The size of the tables that `range` overlaps in the level that it goes to.
    pub(super) fn overlap(&self, level: usize, range: &KeyRange) -> u64 {
        self.run_at(self.target(level, range)).map_or(0, |run| run.bytes_in(range))
    }

    /// Plans one step towards taking `table` down from `level`. At the bottom, it is rewritten in
    /// place.
    pub(super) fn down(&self, level: usize, table: &Arc<Table>) -> Result<Plan> {
        match level {
            0 => self.down_from_level_zero(&self.stack_of(table)),
            BOTTOM => self.merge(level, &[], &[Arc::clone(table)], BOTTOM),
            _ => {
                let target = self.target(level, &table.meta.range);
                let upper = self.with_neighbours(level, table, target);
                self.merge_or_split(level, &upper, &self.touched(&upper, target)?, target)
            }
        }
    }

    /// Returns `table`, and those of its neighbours that can go down with it without touching any
    /// further table of `target`.
    fn with_neighbours(&self, level: usize, table: &Arc<Table>, target: usize) -> Vec<Arc<Table>> {
        let lower = self.tables_in(target, &table.meta.range);
        let room = hull(lower);
        let mut load = Load::of(lower).and([table]);
        let mut upper = vec![Arc::clone(table)];
        for other in self.tables_in(level, &room) {
            let both = hull([table, other]);
            if !Arc::ptr_eq(table, other)
                && self.limits.allow(load.and([other]))
                && self.tables_in(target, &both).len() == lower.len()
                && self.target(level, &both) == target
            {
                load = load.and([other]);
                upper.push(Arc::clone(other));
            }
        }
        upper
    }

    /// The tables of `target` in which `upper` has a key or a delete.
    pub(super) fn touched(&self, upper: &[Arc<Table>], target: usize) -> Result<Vec<Arc<Table>>> {
        let mut touched = Vec::new();
        for lower in self.tables_in(target, &hull(upper)) {
            for table in upper {
                if table.touches(&lower.meta.range)? {
                    touched.push(Arc::clone(lower));
                    break;
                }
            }
        }
        Ok(touched)
    }

    /// Whether `upper` and `lower` fit one merge. One table of each always does, even over the
    /// limits, because no merge can be smaller.
    pub(super) fn fit(&self, upper: &[Arc<Table>], lower: &[Arc<Table>]) -> bool {
        self.limits.allow(Load::of(upper).and(lower)) || (upper.len() <= 1 && lower.len() <= 1)
    }

    /// Plans to merge `upper` with `lower` if they fit one merge. Otherwise `upper` is a single
    /// table, and the plan splits it, in its own level, into pieces that fit.
    pub(super) fn merge_or_split(
        &self,
        level: usize,
        upper: &[Arc<Table>],
        lower: &[Arc<Table>],
        target: usize,
    ) -> Result<Plan> {
        if self.fit(upper, lower) {
            return self.merge(level, upper, lower, target);
        }
        let mut forced_cuts = Vec::new();
        let mut load = Load::of(upper).and(lower.first());
        for table in lower.iter().skip(1) {
            load = load.and([table]);
            if !self.limits.allow(load) {
                forced_cuts.push(table.meta.range.start.clone());
                load = Load::of(upper).and([table]);
            }
        }
        let step = forced_cuts.len() / MAX_PIECES + 1;
        Plan::merge(self.version, upper, level, forced_cuts.into_iter().step_by(step).collect())
    }

    /// Plans to merge `upper` with the `lower` tables that it touches, and with the tiny tables
    /// among and beside them. If nothing needs rewriting, the plan only moves `upper`.
    pub(super) fn merge(
        &self,
        level: usize,
        upper: &[Arc<Table>],
        lower: &[Arc<Table>],
        target: usize,
    ) -> Result<Plan> {
        let mut inputs = [upper, lower].concat();
        let (tables, Range { start, end }) = match self.run_at(target) {
            Some(run) => (&*run.tables, run.overlapping(&hull(&inputs))),
            None => (&[][..], 0..0),
        };
        // A table with garbage is rewritten, not moved, when it leaves level 0 and when it reaches
        // the bottom, where no later merge would clear it.
        let is_fit = |it: &Arc<Table>| {
            !(it.meta.has_garbage() && (level == 0 || target == BOTTOM)
                || self.brings_values_back(it))
        };
        let can_move =
            start == end && upper.iter().all(is_fit) && Run::new(target, upper.to_vec()).is_ok();
        if can_move && upper.iter().all(|table| table.weight() >= self.limits.tiny_table) {
            return Ok(Plan::Move(inputs, target));
        }

        let mut load = Load::of(&inputs);
        let mut join = |table: &Arc<Table>| {
            let joins = table.weight() < self.limits.tiny_table.min(JOIN_RATIO * load.bytes)
                && self.limits.allow(load.and([table]));
            if joins {
                load = load.and([table]);
                inputs.push(Arc::clone(table));
            }
            joins
        };
        let touched: BTreeSet<_> = lower.iter().map(|table| table.meta.name).collect();
        let among = tables.iter().take(end).skip(start);
        let left_alone = among.filter(|table| !touched.contains(&table.meta.name) && !join(table));
        let mut forced_cuts: Vec<_> =
            left_alone.map(|table| table.meta.range.start.clone()).collect();
        tables.iter().take(start).rev().all(&mut join);
        tables.iter().skip(end).all(&mut join);
        if can_move && inputs.len() == 1 {
            return Ok(Plan::Move(inputs, target));
        }
        forced_cuts.extend(self.edges(upper, lower)?);
        Plan::merge(self.version, &inputs, target, forced_cuts)
    }

    /// Returns those ends of `upper` beyond which a large part of a lower table lies. Writes tend
    /// to come back to the same keys, so a cut there keeps that part out of later merges.
    fn edges(&self, upper: &[Arc<Table>], lower: &[Arc<Table>]) -> Result<Vec<Vec<u8>>> {
        let range = hull(upper);
        let all = KeyRange::all();
        let mut edges = Vec::new();
        if upper.is_empty() || self.max_write_amp.is_none() || bytes(upper) < self.limits.tiny_table
        {
            return Ok(edges);
        }
        let before = (lower.first(), KeyRange::new(&all.start, &range.start), &range.start);
        let after = (lower.last(), KeyRange::new(&range.end, &all.end), &range.end);
        for (table, beyond, edge) in [before, after] {
            if let Some(table) = table
                && table.bytes_in(&beyond)?
                    > self.limits.tiny_table.max(bytes(upper).min(table.weight() / 4))
            {
                edges.push(edge.clone());
            }
        }
        Ok(edges)
    }
}
