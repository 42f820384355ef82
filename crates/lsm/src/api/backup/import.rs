//! Making a store from another member's [`Export`](super::Export). No part of the stable API.
//!
//! - Until the switch, only a mark and tables are written, in an epoch above all that is there. An
//!   open store takes no notice of those, so the directory is not locked. An open that begins later
//!   removes them, and the import then fetches them again.
//! - The switch takes the lock, and writes a MANIFEST that outranks every other. Until that is
//!   whole, whatever store was there is as it was. Nothing of that store needs to be readable.
//! - A table that a MANIFEST may name is removed only once a later MANIFEST is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::catalog;
use crate::freshness::Epoch;
use crate::recovery::assembly::{self, Assembly};
use crate::storage::{AppendFile, Directory, FileKind, FileName, Listing, Storage};
use crate::values::DataFileMeta;
use crate::version::State;
use crate::{Db, Error, ErrorKind, KeyFile, Options, Result};

/// A snapshot on its way into a directory, where it takes the place of any store. If this is
/// dropped before the switch, its tables are removed.
#[doc(hidden)]
pub struct Import {
    directory: Directory,
    key: KeyFile,
    /// During a key rotation, the source may have this key instead.
    other_key: Option<KeyFile>,
    transfer: Option<Transfer>,
}

/// The newest offer, and how much of it has landed. Tables go by their names in the catalog.
struct Transfer {
    source: State,
    /// The tables that are yet to come, in this order.
    missing: BTreeMap<String, DataFileMeta>,
    /// The first of the missing tables, once it has been begun.
    partial: Option<Partial>,
    /// The files of the tables that are whole, synced and verified.
    landed: BTreeMap<String, FileName>,
    assembly: Assembly,
}

struct Partial {
    name: FileName,
    file: Box<dyn AppendFile>,
    len: u64,
}

impl Import {
    /// Prepares an import into `storage`. It does no I/O.
    pub fn new(storage: Arc<dyn Storage>, key: &KeyFile) -> Self {
        Self {
            directory: Directory::new(storage),
            key: key.clone(),
            other_key: None,
            transfer: None,
        }
    }

    /// From now on, takes catalogs under either key, and seals the new store under `key`.
    pub fn set_keys(&mut self, key: &KeyFile, other_key: Option<&KeyFile>) {
        self.key = key.clone();
        self.other_key = other_key.cloned();
    }

    /// Makes the snapshot with this `catalog` the one to import. Of an earlier offer's tables, it
    /// keeps those that are whole and that `catalog` lists too.
    ///
    /// # Errors
    ///
    /// - `Tampered`, `WrongKey` or `NewerFormat` if the catalog cannot be authenticated and read.
    /// - `InvalidInput` if it is not from a member's store, or if the key file names witnesses.
    /// - `NotAStore` if the directory does not exist, and `Io` or `OutOfSpace` if it cannot be
    ///   written.
    ///
    /// After any of these, the earlier offer still stands.
    pub fn offer(&mut self, catalog: &[u8]) -> Result<()> {
        let source = self.authenticate(catalog)?;
        let listing = without_invented(self.directory.list()?.files, &source);
        let transfer = match &mut self.transfer {
            Some(transfer) => {
                transfer.assembly.stay_ahead(&listing, 0)?;
                transfer.source = source;
                transfer
            }
            none => {
                let newest = listing.files.last().map_or(0, |name| name.epoch);
                let kind = FileKind::Importing;
                let assembly = Assembly::begin(&self.directory, &listing, &self.key, kind, newest)?;
                let (missing, landed) = Default::default();
                none.insert(Transfer { source, missing, partial: None, landed, assembly })
            }
        };
        transfer.take_stock(&listing.files);
        Ok(())
    }

    fn authenticate(&self, catalog: &[u8]) -> Result<State> {
        let open = |key: &KeyFile| catalog::open(catalog, "the snapshot's catalog", key.root());
        let source = match (open(&self.key), &self.other_key) {
            (Err(error), Some(other)) if error.kind() == ErrorKind::WrongKey => open(other),
            (source, _) => source,
        }?;
        if !source.is_member {
            return Err(Error::invalid("the snapshot is not from a cluster's member"));
        }
        if self.key.witnesses().is_some() {
            return Err(Error::witnessed_member());
        }
        if self.key.store().is_some_and(|store| store != source.identity.store) {
            let message = "the key file names another store than the one in the snapshot";
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        Ok(source)
    }

    /// The file and the offset of the next bytes, as [`Export::read`](super::Export::read) takes
    /// them. It is `None` before the first offer, and once every table has been verified.
    pub fn wanted(&self) -> Option<(String, u64)> {
        self.transfer.as_ref()?.wanted().map(|(file, offset)| (file.to_owned(), offset))
    }

    /// Writes `bytes` if they are the [wanted](Self::wanted) ones, and otherwise ignores them. The
    /// last bytes of a table have it synced and verified.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `bytes` are empty or run past the table's end, `Tampered` if the table is
    /// not authentic, and `Io` or `OutOfSpace`. After any of these, the table starts again.
    pub fn write(&mut self, file: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        match &mut self.transfer {
            Some(transfer) if transfer.wanted() == Some((file, offset)) => {
                transfer.append(&self.directory, bytes).inspect_err(|_| transfer.discard_partial())
            }
            _ => Ok(()),
        }
    }

    /// Puts the snapshot in the place of whatever store is there, and opens it as a
    /// [member's](Options::member). A crash leaves either the old store or the new one.
    ///
    /// # Errors
    ///
    /// - `InvalidInput` if there is no offer, if bytes are [wanted](Self::wanted), or if `options`
    ///   ask for anything but a plain open for writing. Tables that have been removed since they
    ///   landed are wanted again.
    /// - `InUse` if the old store is still open.
    /// - `Forked` if the host has put another store in the place of the new one.
    /// - The other errors of [`Db::open`].
    ///
    /// The directory may then hold either store, and this may be called again.
    pub fn switch(&mut self, options: Options) -> Result<Db> {
        options.check_plain_open("an import")?;
        let transfer = self.transfer.as_mut().ok_or_else(incomplete)?;
        let (source, freshness) = (&transfer.source, transfer.source.freshness());
        options.expected.iter().try_for_each(|it| freshness.check(it, source.flushed))?;
        if transfer.wanted().is_some() {
            return Err(incomplete());
        }
        let state = transfer.install(&self.directory, &self.key)?;
        // The old store may be a copy of the source, and so satisfy every heartbeat of the new one.
        // It cannot have the new epoch's random id.
        let mut options = options.member();
        options.imported = Some(state.lineage.current);
        let db = Db::open_assembled(self.directory.storage(), &self.key, options, &state, None)?;
        self.transfer = None;
        Ok(db)
    }
}

impl Transfer {
    fn wanted(&self) -> Option<(&str, u64)> {
        let (file, _) = self.missing.first_key_value()?;
        Some((file, self.partial.as_ref().map_or(0, |partial| partial.len)))
    }

    /// Keeps the whole tables that the source has and that are among `files`, and wants the rest.
    fn take_stock(&mut self, files: &BTreeSet<FileName>) {
        self.discard_partial();
        self.missing = self.source.data_files().map(|it| (catalog::file_of(&it), it)).collect();
        self.landed.retain(|file, name| {
            let is_kept = files.contains(name) && self.missing.remove(file).is_some();
            if !is_kept {
                self.assembly.discard(*name);
            }
            is_kept
        });
    }

    /// Appends to the first missing table. After an error, the caller discards that.
    fn append(&mut self, directory: &Directory, bytes: &[u8]) -> Result<()> {
        let Some(table) = self.missing.first_entry() else { return Ok(()) };
        let left = table.get().size() - self.partial.as_ref().map_or(0, |partial| partial.len);
        if bytes.is_empty() || bytes.len() as u64 > left {
            return Err(Error::invalid("a piece of the snapshot is empty, or runs past its table"));
        }
        let Partial { name, file, len } = match &mut self.partial {
            Some(partial) => partial,
            none => {
                let name = self.assembly.next_file(table.get().name().kind);
                none.insert(Partial { name, file: directory.create(name)?, len: 0 })
            }
        };
        let name = *name;
        file.append(bytes).map_err(|cause| Error::io("write", name, cause))?;
        *len += bytes.len() as u64;
        if *len < table.get().size() {
            return Ok(());
        }
        file.sync().map_err(|cause| Error::io("sync", name, cause))?;
        self.source.identity.open_alone(directory.clone(), &table.get().renamed(name))?.verify()?;
        self.landed.insert(table.remove_entry().0, name);
        self.partial = None;
        Ok(())
    }

    fn discard_partial(&mut self) {
        if let Some(name) = self.partial.take().map(|partial| partial.name) {
            self.assembly.discard(name);
        }
    }

    /// Writes the new store's MANIFEST, removes all other files of the engine, and returns the
    /// state.
    fn install(&mut self, directory: &Directory, key: &KeyFile) -> Result<State> {
        let _lock = directory.lock(false)?;
        let files = directory.list()?.files;
        let listing = without_invented(files.clone(), &self.source);
        self.assembly.stay_ahead(&listing, self.source.lineage.current.number)?;
        self.take_stock(&files);
        let mut state = self.source.clone();
        state.lineage.begin(Epoch::new(self.assembly.epoch())?, state.flushed, &[]);
        state.take_copies(&self.source, |meta| {
            self.landed.get(&catalog::file_of(meta)).copied().ok_or_else(incomplete)
        })?;
        let manifest = self.assembly.finish(key, &state)?;
        // The open would do this too, but it needs the room, and an invented file could stop it.
        directory.discard_all_but(&files, &state.files().chain([manifest]).collect());
        Ok(state)
    }
}

/// Leaves out the names whose epochs no store of the cluster can have reached.
fn without_invented(mut files: BTreeSet<FileName>, source: &State) -> Listing {
    files.retain(|name| assembly::is_possible(name.epoch, source.lineage.current.number));
    Listing { files, foreign: false }
}

fn incomplete() -> Error {
    Error::invalid("the snapshot is not whole yet")
}
