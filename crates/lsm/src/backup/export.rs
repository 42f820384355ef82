//! The store's side of a backup.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::buffer::Buffer;
use super::{Added, Backups, CHUNK, catalog};
use crate::engine::Engine;
use crate::memtable::MemTable;
use crate::range_delete::RangeDelete;
use crate::storage::{FileKind, FileName};
use crate::table::{Table, TableBuilder, TableMeta};
use crate::version::Change;
use crate::{Db, Error, Heartbeat, KeyFile, Progress, Result};

/// A store at one moment, as sealed bytes that can be sent anywhere. While it lives, its tables
/// stay on the disk.
pub struct Export {
    engine: Arc<Engine>,
    catalog: Vec<u8>,
    heartbeat: Heartbeat,
    tables: BTreeMap<String, Source>,
    key: KeyFile,
}

enum Source {
    Stored(Arc<Table>),
    /// A table of commits that the store has only in its logs.
    InMemory(Vec<u8>),
}

impl Db {
    /// Adds a backup of all that has been written so far. Writes go on meanwhile. Only the tables
    /// that `backups` lacks are copied, and those are verified where they have landed.
    ///
    /// A read-only store is not written to, and neither is one that has no room for a flush. What is
    /// only in its logs becomes tables in memory, which take up to the logs' size beyond the budget.
    ///
    /// It is refused while a key rotation that failed has yet to retire the old register.
    pub fn back_up(&self, backups: &Backups, report: impl FnMut(Progress)) -> Result<Added> {
        let export = self.export()?;
        backups.add(
            &export.catalog,
            Some(&export.key),
            |file, offset| export.read(file, offset),
            report,
        )
    }

    /// The first half of [`back_up`](Self::back_up), for when [`Backups::add`] runs elsewhere.
    pub fn export(&self) -> Result<Export> {
        let engine = Arc::clone(&self.engine);
        let is_flushed = match (!engine.config.read_only).then(|| engine.flush()) {
            Some(Err(cause)) if cause.is_out_of_space() => false,
            flushed => flushed.transpose()?.is_some(),
        };
        engine.check_readable()?;
        let between_rotations = engine.rotating.lock();
        // MemTables that go into the backup must stand still.
        let no_writes = (!is_flushed).then(|| engine.wal.lock());
        // Under this lock, the view has just the tables of the state.
        let manifest = engine.manifest.lock();
        let (mut state, key, view) =
            (manifest.state.clone(), manifest.key().clone(), engine.view.load_full());
        drop(manifest);
        drop(between_rotations);
        // A restore of such a backup would not know of the old register, and would leave it live.
        if state.retiring.is_some() {
            return Err(Error::invalid(
                "the last key rotation did not finish; run that again, or open the store for \
                 writing with the new key, and then back it up",
            ));
        }
        let stored =
            |table: &Arc<Table>| (catalog::file_of(&table.meta), Source::Stored(table.clone()));
        let mut tables: BTreeMap<_, _> = view.version.tables().map(stored).collect();
        if !is_flushed {
            let epoch = state.lineage.current.number;
            let mut number = state.files().map(|name| name.number).max().unwrap_or(0);
            for memtable in view.memtables() {
                number = number.saturating_add(1);
                let name = FileName { epoch, number, kind: FileKind::Table };
                let table = engine.read(|| table_of(&engine, memtable, name))?;
                let Some((meta, bytes)) = table else { continue };
                tables.insert(catalog::file_of(&meta), Source::InMemory(bytes));
                state.apply(Change::PlaceTable(0, Arc::new(meta)));
            }
            state.flushed = engine.visible.load(Acquire);
        }
        // A heartbeat is only for what is synced. After a failed log, the state may be ahead of that.
        state.flushed = state.flushed.min(engine.visible.load(Acquire));
        if state.flushed > engine.synced.load(Acquire) {
            engine.sync_log().map_err(|cause| engine.interruption().unwrap_or(cause))?;
        }
        drop(no_writes);
        state.logs.clear();
        Ok(Export {
            catalog: catalog::seal(&state, &key)?,
            heartbeat: engine.freshness.issue(state.flushed)?,
            tables,
            key: KeyFile::from(&key),
            engine,
        })
    }
}

/// Seals the newest version of each key, and every range delete, under a fresh key. There may be
/// none, as the delete of an empty range is a commit too.
fn table_of(
    engine: &Engine,
    memtable: &MemTable,
    name: FileName,
) -> Result<Option<(TableMeta, Vec<u8>)>> {
    let (file, mut last_key) = (Buffer::default(), Vec::new());
    let mut table = TableBuilder::new(&engine.tables, Box::new(file.clone()), name, engine.layout)?;
    memtable.for_each(|key, stamp, value| {
        if key == last_key {
            return Ok(());
        }
        key.clone_into(&mut last_key);
        table.add(key, stamp, value)
    })?;
    let deletes: Vec<_> =
        memtable.range_deletes().iter().map(|it| RangeDelete::clone(it)).collect();
    if last_key.is_empty() && deletes.is_empty() {
        return Ok(None);
    }
    Ok(Some((table.finish(&deletes)?, file.take())))
}

impl Export {
    /// What [`Backups::add`] takes.
    pub fn catalog(&self) -> &[u8] {
        &self.catalog
    }

    /// Covers all that the backup holds.
    pub fn heartbeat(&self) -> &Heartbeat {
        &self.heartbeat
    }

    /// Up to 2 MiB of a table that the catalog lists.
    pub fn read(&self, file: &str, offset: u64) -> Result<Vec<u8>> {
        match self.tables.get(file).ok_or_else(|| Error::invalid("the backup has no such file"))? {
            Source::Stored(table) => {
                let mut bytes = vec![0; table.meta.size.saturating_sub(offset).min(CHUNK) as usize];
                self.engine.read(|| table.read(offset, &mut bytes)).map(|()| bytes)
            }
            Source::InMemory(bytes) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                Ok(rest.get(..CHUNK as usize).unwrap_or(rest).to_vec())
            }
        }
    }
}
