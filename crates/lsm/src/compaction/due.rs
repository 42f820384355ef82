//! Choosing which tables to compact next, so that no level outgrows its size.

use std::cmp::Reverse;
use std::sync::Arc;

use super::plan::Plan;
use super::planner::Planner;
use super::shape::LEVEL_ZERO_DEPTH;
use super::stacks::Stack;
use crate::Result;
use crate::lookup::Lookup;
use crate::table::{Run, Table};
use crate::tree::Pace;
use crate::version::{BOTTOM, bytes, hull};

/// The limit on write amplification for an early merge that readers have earned.
const MAX_WRITE_AMP_FOR_READS: u64 = 128;
/// Each read that searches several runs earns this many bytes of an early merge.
const BYTES_PER_READ: u64 = 1024;
/// During a burst of writes a stack may grow this deep, as each merge rewrites the level below.
const DEPTH_IN_BURST: usize = 10;
/// A stack of new keys that no one reads may grow this deep. That costs neither space nor reads.
const DEPTH_IN_LOAD: usize = 16;
/// This many of a table's keys show whether they are new.
const SAMPLES: u32 = 8;

impl<'a> Planner<'a> {
    /// Plans a step for the fullest stack or level that is due for compaction, if any is.
    pub(super) fn due(&self, pace: Pace) -> Result<Option<Plan>> {
        let stack = self.fullest_stack(pace)?;
        let fullest = self.fullest_level();
        match (stack.filter(|(full, _)| *full >= 1.0), fullest) {
            (Some((full, stack)), other) if other.is_none_or(|(other, ..)| full >= other) => {
                self.down_from_level_zero(&stack.tables).map(Some)
            }
            (_, other) => other.map(|(_, level, table)| self.down(level, table)).transpose(),
        }
    }

    /// Plans an early step for the tables above [`Shape::top`](super::shape::Shape::top), if enough
    /// `reads` have had to search them to pay for it.
    pub(super) fn for_readers(&self, reads: u64) -> Result<Option<Plan>> {
        let runs = self.version.runs.iter();
        let upper = runs.clone().filter(|run| run.level < self.shape.top);
        let range = hull(upper.flat_map(|run| &run.tables));
        let cost = runs.filter(|run| run.level <= self.shape.top).map(|run| run.bytes_in(&range));
        if reads < cost.sum::<u64>() / BYTES_PER_READ {
            return Ok(None);
        }
        let generous = Self { max_write_amp: Some(MAX_WRITE_AMP_FOR_READS), ..*self };
        match self.stacks().first() {
            Some(stack) => generous.down_from_level_zero(&stack.tables).map(Some),
            None => generous.due(Pace::Quiet),
        }
    }

    /// The stack of level 0 that is closest to being merged, with its fullness. It is due from 1
    /// up.
    fn fullest_stack(&self, pace: Pace) -> Result<Option<(f64, Stack)>> {
        let in_write_burst = pace != Pace::Quiet || self.limits.is_remote;
        let mut ages: Vec<_> = self.version.tables_at(0).map(|table| table.meta.oldest).collect();
        ages.sort_by_key(|&oldest| Reverse(oldest));
        let recent = ages.get(LEVEL_ZERO_DEPTH - 2).copied().unwrap_or(0);
        let fullness = |stack: &Stack| -> Result<f64> {
            let depth = if stack.bytes < self.limits.tiny_table {
                stack.tables.len()
            } else {
                self.version.runs_at(0).filter(|run| run.bytes_in(&stack.range) > 0).count()
            };
            let may_grow_deeper =
                in_write_burst && stack.bytes + stack.bytes / 8 < self.overlap(0, &stack.range);
            let mut limit = if may_grow_deeper { DEPTH_IN_BURST } else { LEVEL_ZERO_DEPTH };
            if pace == Pace::UnreadBurst && depth >= limit && self.has_new_keys(stack)? {
                limit = DEPTH_IN_LOAD;
            }
            // A stack that the latest flushes have all missed would never grow deep, so it counts
            // as due.
            let is_passed = stack.tables.iter().all(|table| table.meta.newest < recent);
            Ok((depth as f64 / limit as f64).max(if is_passed { 1.0 } else { 0.0 }))
        };
        let stacks = self.stacks().into_iter().map(|stack| Ok((fullness(&stack)?, stack)));
        let stacks = stacks.collect::<Result<Vec<_>>>()?;
        let deepest = if pace == Pace::UnreadBurst { DEPTH_IN_LOAD } else { DEPTH_IN_BURST };
        let backlog = self.version.level_zero_backlog() as f64 / deepest as f64;
        let fullest = stacks.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0));
        Ok(fullest.map(|(full, stack)| (full.max(backlog), stack)))
    }

    /// Whether the newest table of `stack` overwrites and deletes little, going by a sample. On
    /// remote storage no sample is read.
    fn has_new_keys(&self, stack: &Stack) -> Result<bool> {
        let newest = stack.tables.iter().max_by_key(|table| table.meta.newest);
        let Some(table) = newest.filter(|it| !(it.meta.has_garbage() || self.limits.is_remote))
        else {
            return Ok(false);
        };
        table.has_new_keys(|| {
            let mut known = 0;
            for sample in 0..SAMPLES {
                let from = table.key_near(f64::from(sample) / f64::from(SAMPLES))?;
                let Some(key) = &table.first_key_from(&from)? else { continue };
                let lookup =
                    Lookup { key, hash: table.hash(key), at: table.meta.oldest.saturating_sub(1) };
                let mut tables = self.version.runs.iter().filter_map(|run| run.table_for(key));
                let older = tables.find_map(|table| table.get(&lookup).transpose()).transpose()?;
                known += u32::from(older.is_some());
            }
            Ok(known <= SAMPLES / 4)
        })
    }

    /// The fullest of the deeper levels that are due, and its table that is cheapest to take down.
    fn fullest_level(&self) -> Option<(f64, usize, &'a Arc<Table>)> {
        let runs = self.version.runs.iter().filter(|run| (1..BOTTOM).contains(&run.level));
        let due = runs.filter_map(|run| {
            let is_ready = |table: &&Arc<Table>| {
                run.level >= self.shape.top || {
                    let (upper, lower) = self.sizes(run, table);
                    self.is_worth(upper, lower)
                }
            };
            let ready = run.tables.iter().filter(is_ready);
            let full = Some(self.shape.fullness(run.level, bytes(ready.clone())));
            let cost = |table: &&Arc<Table>| {
                let (upper, lower) = self.sizes(run, table);
                lower * 1024 / upper.max(1)
            };
            Some((full.filter(|&full| full >= 1.0)?, run.level, ready.min_by_key(cost)?))
        });
        due.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Estimates how many bytes would go down together with `table`, and how many they overlap in
    /// the level that they go to.
    fn sizes(&self, run: &Run, table: &Table) -> (u64, u64) {
        let range = &table.meta.range;
        match self.tables_in(self.target(run.level, range), range) {
            // Many small tables may lie over one large one, and they then go down together.
            [only] => {
                let others = run.tables_in(&only.meta.range);
                let edges = others.first().into_iter().chain(others.last());
                let outside = bytes(edges.filter(|it| !only.meta.range.covers(&it.meta.range)));
                let inside = run.bytes_in(&only.meta.range).saturating_sub(outside);
                (inside.max(table.weight()), only.weight())
            }
            _ => (table.weight(), self.overlap(run.level, range)),
        }
    }
}
