//! Level 0 as stacks: sets of tables that overlap each other, and no other table of that level.
//!
//! Flushes are cut where the stacks end, so that each stays small enough for one merge.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::partitioner::preferred_cuts;
use super::plan::Plan;
use super::planner::Planner;
use crate::Result;
use crate::key::KeyRange;
use crate::space::Load;
use crate::table::Table;
use crate::version::{bytes, hull};

pub(super) struct Stack {
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) range: KeyRange,
    pub(super) bytes: u64,
}

/// Groups `tables` into stacks, in key order. Neighbours that together are smaller than
/// `tiny_table` count as one stack.
fn stacks<'a>(tables: impl Iterator<Item = &'a Arc<Table>>, tiny_table: u64) -> Vec<Stack> {
    let mut tables: Vec<_> = tables.collect();
    tables.sort_by_key(|table| &table.meta.range.start);
    let mut stacks = Vec::<Stack>::new();
    for table in tables {
        let range = &table.meta.range;
        let bytes = table.weight();
        match stacks.last_mut() {
            Some(stack) if stack.range.overlaps(range) || stack.bytes + bytes < tiny_table => {
                stack.tables.push(Arc::clone(table));
                stack.range.end = (&stack.range.end).max(&range.end).clone();
                stack.bytes += bytes;
            }
            _ => {
                stacks.push(Stack { tables: vec![Arc::clone(table)], range: range.clone(), bytes })
            }
        }
    }
    stacks
}

impl Planner<'_> {
    pub(super) fn stacks(&self) -> Vec<Stack> {
        stacks(self.version.tables_at(0), self.limits.tiny_table)
    }

    /// The tables of the stack that `table` is in.
    pub(super) fn stack_of(&self, table: &Arc<Table>) -> Vec<Arc<Table>> {
        let stack = self.stacks().into_iter().find(|stack| stack.range.covers(&table.meta.range));
        stack.map(|stack| stack.tables).unwrap_or_default()
    }

    /// The keys at which to cut a flush. They lie between the stacks that level 0 forms with the
    /// level that it goes to. Each piece covers about a third of one merge, which leaves room for
    /// later flushes.
    pub(super) fn flush_cuts(&self) -> Vec<Vec<u8>> {
        let is_narrow = |table: &&Arc<Table>| {
            table.weight() >= self.limits.tiny_table
                && bytes(self.tables_in(self.shape.top, &table.meta.range)) <= self.limits.merge
        };
        let upper = self.version.tables_at(0).filter(is_narrow);
        let stacks = stacks(upper.chain(self.version.tables_at(self.shape.top)), 0);
        preferred_cuts(
            stacks.iter().map(|stack| (&*stack.range.end, stack.bytes)),
            self.limits.merge / 3,
        )
    }

    /// Plans to take down as much of `stack` as fits one merge. If that would rewrite too much of
    /// the target level, the tables stop one level higher, where nothing overlaps them.
    pub(super) fn down_from_level_zero(&self, stack: &[Arc<Table>]) -> Result<Plan> {
        let most = oldest_that_fit(stack, |tables| self.limits.allow(Load::of(tables)));
        let first = self.target(0, &hull(&most));
        let lower = self.touched(&most, first)?;
        if first == 1 || self.is_worth(bytes(&most), bytes(&lower)) {
            if self.fit(&most, &lower) {
                return self.merge(0, &most, &lower, first);
            }
            let fewer = oldest_that_fit(stack, |tables| {
                let range = hull(tables);
                let lower = self.tables_in(self.target(0, &range), &range);
                self.limits.allow(Load::of(tables).and(lower))
            });
            let target = self.target(0, &hull(&fewer));
            let lower = self.touched(&fewer, target)?;
            if first == 1 || (self.fit(&fewer, &lower) && 2 * bytes(&fewer) >= bytes(&most)) {
                return self.merge_or_split(0, &fewer, &lower, target);
            }
        }
        self.merge(0, &most, &[], first - 1)
    }
}

/// Returns the oldest table of `stack`, and as many newer ones as `fit`. A table is taken only with
/// every older one that it overlaps, so that no version ends up below an older one.
fn oldest_that_fit(stack: &[Arc<Table>], fit: impl Fn(&[Arc<Table>]) -> bool) -> Vec<Arc<Table>> {
    let mut stack = stack.to_vec();
    if fit(&stack) {
        return stack;
    }
    stack.sort_by_key(|table| table.meta.newest);
    let mut taken = Vec::from_iter(stack.first().cloned());
    let mut range = hull(&taken);
    for (place, table) in stack.iter().enumerate().skip(1) {
        if !table.meta.range.overlaps(&range) {
            continue;
        }
        let names: BTreeSet<_> = taken.iter().map(|table| table.meta.name).collect();
        let count = taken.len();
        let mut reach = table.meta.range.clone();
        for older in stack.iter().take(place + 1).rev() {
            if older.meta.range.overlaps(&reach) && !names.contains(&older.meta.name) {
                reach = KeyRange::hull([&reach, &older.meta.range].into_iter()).unwrap_or_default();
                taken.push(Arc::clone(older));
            }
        }
        if fit(&taken) {
            range = hull(&taken);
        } else {
            taken.truncate(count);
        }
    }
    taken
}
