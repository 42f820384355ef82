//! Level 0, whose tables may overlap, as runs of tables that do not: its sub-levels.
//!
//! Of two tables that overlap there, one holds only newer changes than the other. So the MANIFEST
//! need not record their order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Result;
use crate::table::{Run, Table};

/// In the [`backlog`], this many tables count as one sub-level.
const TABLES_PER_RUN: usize = 64;

/// Puts each table just above the older ones that it overlaps. The uppermost run comes first.
pub(super) fn sub_levels(mut tables: Vec<Arc<Table>>) -> Result<Vec<Arc<Run>>> {
    tables.sort_by_key(|table| table.meta.newest);
    let mut layers = Vec::<BTreeMap<&Vec<u8>, &Arc<Table>>>::new();
    for table in &tables {
        let range = &table.meta.range;
        let highest = layers.iter().rposition(|layer| {
            let before_end = layer.range::<&Vec<u8>, _>(..&range.end).next_back();
            before_end.is_some_and(|(_, older)| older.meta.range.overlaps(range))
        });
        match layers.get_mut(highest.map_or(0, |highest| highest + 1)) {
            Some(layer) => drop(layer.insert(&range.start, table)),
            None => layers.push([(&range.start, table)].into()),
        }
    }
    layers.into_iter().rev().map(|it| Run::new(0, it.into_values().cloned().collect())).collect()
}

/// How far compaction is behind: the number of sub-levels, unless there are many tables side by
/// side, or many processes have each left some.
pub(super) fn backlog(runs: &[Arc<Run>]) -> usize {
    let runs = runs.iter().filter(|run| run.level == 0);
    let tables = runs.clone().flat_map(|run| &run.tables);
    let epochs: BTreeSet<_> = tables.clone().map(|table| table.meta.name.epoch).collect();
    runs.count().max(epochs.len()).max(tables.count() / TABLES_PER_RUN)
}
