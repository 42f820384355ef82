//! Which files make up the store: in memory as a [`Version`], on disk as the MANIFEST.

mod manifest;
mod run;
mod state;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::manifest::Manifest;
pub(crate) use self::run::Run;
pub(crate) use self::state::{Change, Identity, Log, State};
use crate::Result;
use crate::memtable::MemTable;
use crate::table::{Table, Tables};

pub(crate) const LEVELS: usize = 7;
pub(crate) const BOTTOM: usize = LEVELS - 1;

/// All that a reader needs, swapped as one. Each part holds newer versions than those after it.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) active: Arc<MemTable>,
    /// Full MemTables that wait to be flushed, newest first.
    pub(crate) frozen: Vec<Arc<MemTable>>,
    pub(crate) version: Arc<Version>,
    /// Tells one view from the next.
    pub(crate) generation: u64,
}

impl View {
    #[inline]
    pub(crate) fn memtables(&self) -> impl Iterator<Item = &Arc<MemTable>> {
        std::iter::once(&self.active).chain(&self.frozen)
    }

    /// Makes `next` the active MemTable. The last one waits to be flushed, unless it is empty.
    pub(crate) fn freeze(&mut self, next: Arc<MemTable>) {
        let full = std::mem::replace(&mut self.active, next);
        if full.last_sequence().is_some() {
            self.frozen.insert(0, full);
        }
    }
}

/// The tables at one moment.
#[derive(Default)]
pub(crate) struct Version {
    /// Each table of level 0, newest first, and then each deeper level that has tables.
    pub(crate) runs: Vec<Arc<Run>>,
    pub(crate) has_range_deletes: bool,
}

impl Version {
    /// The version that `state` describes. It shares the tables that stay, and retires the rest.
    pub(crate) fn next(&self, state: &State, shared: &Arc<Tables>) -> Result<Self> {
        let mut old: BTreeMap<_, _> = self.tables().map(|table| (table.meta.name, table)).collect();
        let mut levels = BTreeMap::<_, Vec<_>>::new();
        for (name, (level, meta)) in &state.tables {
            let table = old.remove(name).cloned();
            let run = (*level, Reverse(if *level == 0 { meta.newest } else { 0 }));
            let table = table.unwrap_or_else(|| Table::new(Arc::clone(meta), shared));
            levels.entry(run).or_default().push(table);
        }
        let runs = levels.into_iter().map(|((level, _), tables)| Run::new(level, tables));
        let runs = runs.collect::<Result<_>>()?;
        old.values().for_each(|table| table.retire());
        let has_range_deletes = state.tables.values().any(|(_, meta)| meta.range_deletes > 0);
        Ok(Self { runs, has_range_deletes })
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.runs.iter().flat_map(|run| &run.tables)
    }

    pub(crate) fn runs_at(&self, level: usize) -> impl Iterator<Item = &Arc<Run>> + Clone {
        self.runs.iter().filter(move |run| run.level == level)
    }

    pub(crate) fn tables_at(&self, level: usize) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.runs_at(level).flat_map(|run| &run.tables)
    }

    pub(crate) fn level_zero_len(&self) -> usize {
        self.runs.partition_point(|run| run.level == 0)
    }
}

/// The size of some tables' files.
pub(crate) fn bytes<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> u64 {
    tables.into_iter().map(|table| table.meta.size).sum()
}
