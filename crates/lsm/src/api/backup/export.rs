//! The store's side of a backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::buffer::Buffer;
use super::{CHUNK, catalog};
use crate::engine::Engine;
use crate::memtable::MemTable;
use crate::pointer::Value;
use crate::range_delete::RangeDelete;
use crate::read::Reader;
use crate::storage::{FileKind, FileName};
use crate::table::{TableBuilder, TableMeta};
use crate::tree::Tree;
use crate::values::{DataFile, DataFileMeta};
use crate::version::Change;
use crate::{Error, Heartbeat, KeyFile, Result, RootKey};

/// A store at one moment, as sealed bytes that can be sent anywhere. While it lives, its tables
/// stay on the disk.
pub struct Export {
    reader: Arc<Reader>,
    catalog: Vec<u8>,
    heartbeat: Heartbeat,
    tables: BTreeMap<String, Source>,
    key: KeyFile,
}

enum Source {
    Stored(DataFile),
    /// A table of commits that the store has only in its logs.
    InMemory(Vec<u8>),
}

impl Export {
    /// Takes the store of `engine` as it is now.
    pub(crate) fn of(engine: &Arc<Engine>) -> Result<Self> {
        let tree = engine.tree();
        let is_flushed = match (!engine.config().read_only).then(|| engine.scheduler().flush()) {
            Some(Err(cause)) if cause.is_out_of_space() => false,
            flushed => flushed.transpose()?.is_some(),
        };
        engine.health().check_readable()?;
        let between_rotations = engine.key_rotator().pause();
        // Without a flush the MemTables go into the backup, so writes are kept out until they are
        // copied.
        let no_writes = (!is_flushed).then(|| engine.log().lock());
        let (mut state, key, view) = tree.with_manifest(|manifest| {
            (manifest.state.clone(), manifest.key().clone(), Arc::clone(&tree.view()))
        });
        drop(between_rotations);
        // A restore of a backup from within a key rotation would not know of the old register, and
        // so would never retire it.
        if state.retiring.is_some() {
            return Err(Error::invalid(
                "the last key rotation did not finish; run that again, or open the store for \
                 writing with the new key, and then back it up",
            ));
        }
        let stored = |file: DataFile| (catalog::file_of(&file.meta()), Source::Stored(file));
        let mut tables: BTreeMap<_, _> = view.version.data_files().map(stored).collect();
        if !is_flushed {
            let epoch = state.lineage.current.number;
            let mut number = state.files().map(|name| name.number).max().unwrap_or(0);
            for memtable in view.memtables() {
                number = number.saturating_add(1);
                let name = FileName { epoch, number, kind: FileKind::Table };
                let table = engine.reader().checked(|| table_of(tree, memtable, name))?;
                let Some((meta, bytes)) = table else { continue };
                let meta = Arc::new(meta);
                let file = catalog::file_of(&DataFileMeta::Table(Arc::clone(&meta)));
                tables.insert(file, Source::InMemory(bytes));
                state.apply(Change::PlaceTable(0, meta));
            }
            state.flushed = tree.visible();
        }
        // A heartbeat may only cover what is synced. After a log has failed, the MANIFEST's state
        // may be ahead of that.
        state.flushed = state.flushed.min(tree.visible());
        if state.flushed > engine.syncer().synced() {
            engine
                .syncer()
                .sync()
                .map_err(|cause| engine.health().interruption().unwrap_or(cause))?;
        }
        drop(no_writes);
        state.logs.clear();
        Ok(Self {
            catalog: catalog::seal(&state, &key)?,
            heartbeat: engine.freshness().issue(state.flushed)?,
            tables,
            key: KeyFile::from(&key),
            reader: Arc::clone(engine.reader()),
        })
    }

    /// The key with which the backup can be verified.
    pub(crate) fn key(&self) -> &KeyFile {
        &self.key
    }

    /// The backup's catalog, to be passed to [`Backups::add`](super::Backups::add).
    pub fn catalog(&self) -> &[u8] {
        &self.catalog
    }

    /// A heartbeat that covers all that the backup holds.
    pub fn heartbeat(&self) -> &Heartbeat {
        &self.heartbeat
    }

    /// The tables that the catalog lists. For replication; no part of the stable API.
    #[doc(hidden)]
    pub fn files(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }

    /// Makes one catalog of the `catalogs` of a cluster's groups, all of which are sealed under `key`.
    pub(crate) fn bundle(catalogs: &[Vec<u8>], key: &RootKey) -> Result<Vec<u8>> {
        let states = catalogs.iter().map(|it| catalog::open(it, "a shard's catalog", key));
        catalog::seal_all(&states.collect::<Result<Vec<_>>>()?, key)
    }

    /// Authenticates a table that the catalog lists, which [`read`](Self::read) does not. Damage
    /// counts as found by the store. For replication; no part of the stable API.
    #[doc(hidden)]
    pub fn verify(&self, file: &str) -> Result<()> {
        match self.tables.get(file) {
            Some(Source::Stored(table)) => self.reader.checked(|| table.verify()),
            _ => Ok(()),
        }
    }

    /// Reads up to 2 MiB from `offset` of a table that the catalog lists.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the catalog does not list `file`, or one of the
    /// [read errors](crate#read-errors).
    pub fn read(&self, file: &str, offset: u64) -> Result<Vec<u8>> {
        match self.tables.get(file).ok_or_else(|| Error::invalid("the backup has no such file"))? {
            Source::Stored(file) => {
                let file = file.sealed();
                let mut bytes = vec![0; file.size.saturating_sub(offset).min(CHUNK) as usize];
                self.reader.checked(|| file.read(offset, &mut bytes)).map(|()| bytes)
            }
            Source::InMemory(bytes) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                Ok(rest.get(..CHUNK as usize).unwrap_or(rest).to_vec())
            }
        }
    }
}

/// Builds a table in memory from the newest version of each key and every range delete of
/// `memtable`. Returns `None` if it has neither, as when its only commits delete empty ranges.
fn table_of(
    tree: &Tree,
    memtable: &MemTable,
    name: FileName,
) -> Result<Option<(TableMeta, Vec<u8>)>> {
    let file = Buffer::default();
    let mut last_key = Vec::new();
    let mut table =
        TableBuilder::new(tree.table_context(), Box::new(file.clone()), name, tree.layout())?;
    let mut buffer = Vec::new();
    memtable.for_each(|key, stamp, place| {
        if key == last_key {
            return Ok(());
        }
        key.clone_into(&mut last_key);
        table.add(key, stamp, Value::Inline(memtable.load(stamp, place, &mut buffer)?))
    })?;
    let deletes: Vec<_> =
        memtable.range_deletes().iter().map(|it| RangeDelete::clone(it)).collect();
    if last_key.is_empty() && deletes.is_empty() {
        return Ok(None);
    }
    Ok(Some((table.finish(&deletes)?, file.take())))
}
