//! Which files make up the store: in memory as a [`Version`], on disk as the MANIFEST.

mod level_zero;
mod manifest;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::manifest::Manifest;
pub(crate) use self::state::{BOTTOM, Change, Identity, LEVELS, LogMeta, State};
use crate::Result;
use crate::key::{KeyRange, Sequence};
use crate::lookup::Lookup;
use crate::pointer::{Pointer, Value};
use crate::table::{Run, Table, TableContext};
use crate::values::{DataFile, ValueFiles};

/// The tables and the value files at one moment.
#[derive(Default)]
pub(crate) struct Version {
    /// The sub-levels of level 0, and then each deeper level that has tables. Of any one key, each
    /// run holds newer versions than those after it.
    pub(crate) runs: Vec<Arc<Run>>,
    pub(crate) has_range_deletes: bool,
    pub(crate) values: Arc<ValueFiles>,
    /// The [weight](Table::weight) of all tables, and the size of their files.
    pub(crate) bytes: u64,
    pub(crate) file_bytes: u64,
    /// The total size of the two largest tables.
    pub(crate) largest_pair: u64,
    backlog: usize,
}

impl Version {
    /// The version that `state` describes. It shares the tables that stay, and retires the rest.
    pub(crate) fn next(&self, state: &State, shared: &Arc<TableContext>) -> Result<Self> {
        let mut old: BTreeMap<_, _> = self.tables().map(|table| (table.meta.name, table)).collect();
        let mut levels = BTreeMap::<_, Vec<_>>::new();
        for (name, (level, meta)) in &state.tables {
            let table = old.remove(name).cloned();
            let table = table.unwrap_or_else(|| Table::new(Arc::clone(meta), shared));
            levels.entry(*level).or_default().push(table);
        }
        let mut runs = level_zero::sub_levels(levels.remove(&0).unwrap_or_default())?;
        for (level, tables) in levels {
            runs.push(Run::new(level, tables)?);
        }
        let values = self.values.next(state.values.values(), shared)?;
        old.values().for_each(|table| table.retire());
        Ok(Self::of(runs, Arc::new(values)))
    }

    pub(crate) fn of(runs: Vec<Arc<Run>>, values: Arc<ValueFiles>) -> Self {
        let tables = runs.iter().flat_map(|run| &run.tables);
        let sizes = tables.clone().map(|table| table.meta.size);
        let (first, second) =
            sizes.clone().fold((0, 0), |(a, b), size| (size.max(a), size.min(a).max(b)));
        Self {
            has_range_deletes: tables.clone().any(|table| table.meta.range_deletes > 0),
            bytes: bytes(tables),
            file_bytes: sizes.sum(),
            largest_pair: first + second,
            backlog: level_zero::backlog(&runs),
            runs,
            values,
        }
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.runs.iter().flat_map(|run| &run.tables)
    }

    /// The tables, and then the value files.
    pub(crate) fn data_files(&self) -> impl Iterator<Item = DataFile> {
        let values = self.values.files.iter().map(|it| it.file.clone());
        self.tables().cloned().map(DataFile::Table).chain(values)
    }

    /// The pointer that some table has for the write of `key` with this `sequence` number.
    pub(crate) fn pointer_of(&self, key: &[u8], sequence: Sequence) -> Result<Option<Pointer>> {
        let tables = self.runs.iter().filter_map(|run| run.table_for(key));
        for table in tables.filter(|it| (it.meta.oldest..=it.meta.newest).contains(&sequence)) {
            // Once a version is found that is no newer, the runs that follow have only older ones.
            if let Some(found) = table.get(&Lookup { key, hash: table.hash(key), at: sequence })? {
                return Ok(match found.value {
                    Value::Apart(pointer) if found.stamp.sequence() == sequence => Some(pointer),
                    _ => None,
                });
            }
        }
        Ok(None)
    }

    pub(crate) fn runs_at(&self, level: usize) -> impl Iterator<Item = &Arc<Run>> + Clone {
        self.runs.iter().filter(move |run| run.level == level)
    }

    pub(crate) fn tables_at(&self, level: usize) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.runs_at(level).flat_map(|run| &run.tables)
    }

    /// How far the compaction of level 0 is behind, in sub-levels. See [`level_zero::backlog`].
    pub(crate) fn level_zero_backlog(&self) -> usize {
        self.backlog
    }
}

/// The [weight](Table::weight) of some tables.
pub(crate) fn bytes<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> u64 {
    tables.into_iter().map(|table| table.weight()).sum()
}

/// The least range that holds some tables.
pub(crate) fn hull<'a, I>(tables: I) -> KeyRange
where
    I: IntoIterator<Item = &'a Arc<Table>, IntoIter: Clone>,
{
    KeyRange::hull(tables.into_iter().map(|table| &table.meta.range)).unwrap_or_default()
}
