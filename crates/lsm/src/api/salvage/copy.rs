//! Copying what a damaged store still has. It all goes straight into tables, which one MANIFEST
//! then names together, so no part of a salvage ever opens without the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Assessment, id_of, lost_name};
use crate::config::Intent;
use crate::freshness::{Epoch, Lineage};
use crate::key::{KeyRange, KeyspaceId, Sequence, Stamp};
use crate::keyspace::{LAST_KEYSPACE, NAME_PREFIX};
use crate::pointer::Value;
use crate::recovery::assembly::{self, Assembly};
use crate::recovery::{newest_manifest, no_manifest};
use crate::storage::{Directory, FileKind, Listing, Storage, manifest_names};
use crate::table::{Layout, TableBuilder};
use crate::version::{BOTTOM, Change, Identity, State};
use crate::witness::{Quorum, Witnesses};
use crate::{Db, Error, ErrorKind, KeyFile, Options, Result};

impl Assessment {
    /// Makes a new store in `target` of all that is known to be current, as far as
    /// [`stale`](Self::stale) allows, and closes it. Returns the number of records. The store has
    /// the damaged one's suite. A keyspace whose name is lost is called `salvaged-` and a number.
    /// Sequence numbers jump forward, as in a restore.
    ///
    /// What a crash leaves in `target` is refused as [unfinished](ErrorKind::Unfinished), and the
    /// same call starts it afresh. Anything else that is there is left alone, and is an error.
    ///
    /// # Errors
    ///
    /// - `AlreadyExists` if `target` holds a store, and `Unfinished` if it holds part of a restore.
    /// - `InvalidInput` if `target` holds other files, or `options` do not suit a new store.
    /// - `RolledBack` if the witnesses already hold a heartbeat for `key`.
    /// - `Tampered` if the damaged store has changed since it was assessed.
    /// - `Io` if a file cannot be read or written, or another error of [`Db::create_in`].
    pub fn salvage_into(
        &self,
        target: Arc<dyn Storage>,
        key: impl Into<KeyFile>,
        options: Options,
    ) -> Result<u64> {
        let key = key.into();
        let directory = Directory::new(Arc::clone(&target));
        let config = options.resolve(true)?;
        if config.read_only || !matches!(options.intent, Intent::Open) {
            return Err(Error::invalid("a salvage makes a new store, and opens it for writing"));
        }
        let lock = directory.lock(false)?;
        let listing = directory.list()?;
        let term = check_target(&directory, &listing, &key, &options)?;
        let mut assembly = Assembly::begin(&directory, &listing, &key, FileKind::Salvaging, term)?;

        let source = self.engine.tree().table_context();
        let identity = Identity::generate(key.store(), source.suite)?;
        // The tables' filters are made with the damaged store's seed.
        let identity = Identity { filter_seed: source.filter_seed, ..identity };
        let compression = options.compression.unwrap_or_default();
        let mut state = State::new(identity, compression, Lineage::default());
        state.separation = options.separation.unwrap_or_default();
        state.lineage.begin(Epoch::new(assembly.epoch())?, 0, &[]);
        state.flushed = state.lineage.accept_loss(None, self.engine.tree().visible())?;
        state.register = key.witnesses().map(Witnesses::id);

        let layout = Layout { block_size: config.block_size, compression };
        let (tables, count) = self.write_tables(state.flushed, config.table_size, || {
            let name = assembly.next_file(FileKind::Table);
            TableBuilder::new(source, directory.create(name)?, name, layout)
        })?;
        tables.into_iter().for_each(|table| state.apply(table));
        assembly.finish(&key, &state)?;
        drop(lock);
        Db::open_assembled(target, &key, options, &state, None)?.close().map(|()| count)
    }

    /// Like [`salvage_into`](Self::salvage_into), for a new, empty store that is already open.
    /// After a crash that store has all the records or none. With none, it can be opened and given
    /// to this call again, but nothing tells it from any other empty store. So prefer
    /// `salvage_into`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `into` has ever been written to, one of the
    /// [maintenance errors](crate#maintenance-errors) from either store, or an error of
    /// [`Db::close`].
    pub fn salvage(&self, into: Db) -> Result<u64> {
        let target = into.engine();
        let tree = target.tree();
        let check_empty = || match tree.visible() {
            0 => target.health().check_writable(),
            _ => Err(Error::invalid("a salvage goes into a new, empty store")),
        };
        check_empty()?;
        let mut lineage = tree.with_manifest(|manifest| manifest.state.lineage.clone());
        let resumed = lineage.accept_loss(None, self.engine.tree().visible())?;
        let create = || {
            TableBuilder::create(
                tree.table_context(),
                tree.new_name(FileKind::Table),
                tree.layout(),
            )
        };
        let (tables, count) = self.write_tables(resumed, target.config().table_size, create)?;
        {
            let _no_writer = target.log().lock();
            check_empty()?;
            tree.ingest(tables, lineage, resumed)?;
            target.syncer().restart_at(resumed);
        }
        into.close().map(|()| count)
    }

    /// Returns the changes that add the tables to a store at `last`, and the number of records.
    fn write_tables(
        &self,
        last: Sequence,
        table_size: u64,
        mut create: impl FnMut() -> Result<TableBuilder>,
    ) -> Result<(Vec<Change>, u64)> {
        let mut tables = Vec::new();
        let mut count = 0;
        let mut ids = BTreeSet::new();
        let mut place = |level, table: TableBuilder| {
            table.finish(&[]).map(|meta| tables.push(Change::PlaceTable(level, Arc::new(meta))))
        };
        let mut open = None;
        self.for_each(&KeyRange::all(), |key, value| {
            ids.insert(id_of(key));
            count += u64::from(id_of(key) != KeyspaceId::SYSTEM.0);
            let table = match &mut open {
                Some(table) => table,
                none => none.insert(create()?),
            };
            table.add(key, Stamp::value(last.saturating_sub(1)), Value::Inline(value))?;
            let full = open.take_if(|table| table.size() >= table_size);
            full.map_or(Ok(()), |table| place(BOTTOM, table))
        })?;
        open.map_or(Ok(()), |table| place(BOTTOM, table))?;

        // The keyspaces' records sort before all data, but are known only once that has been read.
        // So they get a newer table of their own.
        let mut table = create()?;
        for (name, id) in self.keyspace_records(&ids)? {
            let key = KeyspaceId::SYSTEM.key(name.as_bytes());
            table.add(&key, Stamp::value(last), Value::Inline(&id.to_be_bytes()))?;
        }
        place(0, table)?;
        Ok((tables, count))
    }

    /// Returns the system records that the new store needs: a name for each of the keyspaces `ids`
    /// whose own is lost, and the highest id in use.
    fn keyspace_records(&self, ids: &BTreeSet<u32>) -> Result<BTreeMap<String, u32>> {
        let names = self.keyspace_names()?;
        let lost = ids.iter().filter(|id| !names.contains_key(id) && **id != KeyspaceId::SYSTEM.0);
        let last = ids.iter().chain(names.keys()).max().copied().unwrap_or_default();
        let lost = lost.map(|&id| (format!("{NAME_PREFIX}{}", lost_name(id)), id));
        Ok(lost.chain([(LAST_KEYSPACE.to_owned(), last)]).collect())
    }
}

/// Fails unless the directory holds nothing but an unfinished salvage, and the key's register is
/// unused. Returns the highest term there.
fn check_target(
    directory: &Directory,
    listing: &Listing,
    key: &KeyFile,
    options: &Options,
) -> Result<u64> {
    let files = &listing.files;
    let label = &directory.label;
    let read = |set| Quorum::connect(set, options)?.read_all();
    let (term, published) = key.witnesses().map(read).transpose()?.unwrap_or_default();
    let taken = || Error::new(ErrorKind::AlreadyExists, format!("{label} already holds a store"));
    let mark = match newest_manifest(directory, key, &mut manifest_names(files)) {
        Ok(None) if no_manifest(directory, files).kind() == ErrorKind::NotAStore => None,
        Ok(None) => Some(assembly::unfinished(files).ok_or_else(taken)?),
        Ok(Some(manifest)) if published.is_none() => {
            Some(assembly::unpublished(directory, files, key, &manifest.state)?.ok_or_else(taken)?)
        }
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        _ => return Err(taken()),
    };
    if let Some(mark) = mark.filter(|mark| mark.kind != FileKind::Salvaging) {
        return Err(assembly::refusal(directory, mark));
    }
    if published.is_some() {
        let message = "the witnesses hold another store's heartbeat for this key file; a salvage \
                       needs a new one";
        return Err(Error::new(ErrorKind::RolledBack, message));
    }
    if listing.foreign {
        let message = format!("{label} holds other files; a store needs its own directory");
        return Err(Error::invalid(message));
    }
    Ok(term)
}
