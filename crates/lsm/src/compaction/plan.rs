//! One bounded step of compaction, which commits on its own.
//!
//! A merge changes only its inputs, and writes only within their overall key range in the target
//! level. So merges whose ranges do not overlap are independent of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::collection::Collection;
use crate::Result;
use crate::table::{Run, Table};
use crate::version::{Version, hull};

pub(super) enum Plan {
    /// Removes tables of which no reader sees anything.
    Drop(Vec<Arc<Table>>),
    /// Puts tables into a level as they are.
    Move(Vec<Arc<Table>>, usize),
    Merge(Rewrite),
    Collect(Collection),
    /// Changes nothing, and finds out how much of the value files a table hides.
    Survey(Arc<Table>),
}

/// Tables to be merged into new ones.
pub(super) struct Rewrite {
    pub(super) inputs: Vec<Arc<Run>>,
    pub(super) target: usize,
    /// The runs that may hold older versions of the inputs' keys.
    pub(super) below: Vec<Arc<Run>>,
    /// The keys, in ascending order, that no new table may span.
    pub(super) forced_cuts: Vec<Vec<u8>>,
}

impl Plan {
    pub(super) fn merge(
        version: &Version,
        tables: &[Arc<Table>],
        target: usize,
        mut forced_cuts: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let names: BTreeSet<_> = tables.iter().map(|table| table.meta.name).collect();
        let range = hull(tables);
        let mut inputs = Vec::new();
        let mut below = Vec::new();
        for run in &version.runs {
            let own = run.tables_in(&range).iter().filter(|table| names.contains(&table.meta.name));
            let own: Vec<_> = own.cloned().collect();
            if !own.is_empty() {
                inputs.push(Run::new(run.level, own)?);
            } else if run.level > target || (target == 0 && !inputs.is_empty()) {
                below.push(Arc::clone(run));
            }
        }
        forced_cuts.sort();
        Ok(Self::Merge(Rewrite { inputs, target, below, forced_cuts }))
    }
}

impl Rewrite {
    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.inputs.iter().flat_map(|run| &run.tables)
    }
}
