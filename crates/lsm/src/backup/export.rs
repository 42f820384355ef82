//! The store's side of a backup.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::{Added, Backups, CHUNK, catalog};
use crate::engine::Engine;
use crate::table::Table;
use crate::{Db, Error, ErrorKind, Heartbeat, KeyFile, Progress, Result};

/// A store at one moment, as sealed bytes that can be sent anywhere. While it lives, its tables
/// stay on the disk.
pub struct Export {
    engine: Arc<Engine>,
    catalog: Vec<u8>,
    heartbeat: Heartbeat,
    tables: BTreeMap<String, Arc<Table>>,
    key: KeyFile,
}

impl Db {
    /// Adds a backup of all that has been written so far. Writes go on meanwhile. Only the tables
    /// that `backups` lacks are copied, and those are verified where they have landed.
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
        if !engine.config.read_only {
            engine.flush()?;
        }
        engine.check_readable()?;
        // Under this lock, the view has just the tables of the state.
        let manifest = engine.manifest.lock();
        let (mut state, key, view) =
            (manifest.state.clone(), manifest.key().clone(), engine.view.load_full());
        drop(manifest);
        if engine.config.read_only && state.flushed < engine.visible.load(Acquire) {
            let message =
                "the store was not closed, so it must be open for writing to be backed up";
            return Err(Error::new(ErrorKind::ReadOnly, message));
        }
        state.logs.clear();
        Ok(Export {
            catalog: catalog::seal(&state, &key)?,
            heartbeat: engine.freshness.issue(state.flushed)?,
            tables: view
                .version
                .tables()
                .map(|table| (catalog::file_of(&table.meta), Arc::clone(table)))
                .collect(),
            key: KeyFile::from(&key),
            engine,
        })
    }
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
        let table =
            self.tables.get(file).ok_or_else(|| Error::invalid("the backup has no such file"))?;
        let mut bytes = vec![0; table.meta.size.saturating_sub(offset).min(CHUNK) as usize];
        self.engine.read(|| table.read(offset, &mut bytes)).map(|()| bytes)
    }
}
