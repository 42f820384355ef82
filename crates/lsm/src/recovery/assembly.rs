//! Making a whole store at once, as a restore, a salvage and an import do.
//!
//! 1. A mark is synced: a file of a new epoch, whose name says which of those this is.
//! 2. The tables, and any value files, are written under that epoch's names.
//! 3. The MANIFEST is written. Until it is whole, nothing can open those tables.
//! 4. The store is opened, which tells its witnesses, and then removes the mark as a dead file.
//!
//! A mark is not authenticated. So it only changes the reason for which a directory is refused, and
//! never whether it opens.

use std::collections::BTreeSet;

use crate::config::{KeyFile, Witnesses};
use crate::storage::{Directory, FileKind, FileName, Listing, manifest_names};
use crate::version::{Manifest, State};
use crate::{Error, ErrorKind, Result};

/// A store whose tables are being written. If it is dropped before it is finished, they are
/// removed.
pub(crate) struct Assembly {
    directory: Directory,
    /// The name that was given out last.
    newest: FileName,
    mark: FileName,
    /// The marks and the tables that are to be removed if no MANIFEST follows.
    files: BTreeSet<FileName>,
}

impl Assembly {
    /// Removes the tables of earlier attempts, and writes the mark of an epoch that is above
    /// `known_epoch` and above every file in `listing`. No one else may be assembling a store here.
    pub(crate) fn begin(
        directory: &Directory,
        listing: &Listing,
        key: &KeyFile,
        kind: FileKind,
        known_epoch: u64,
    ) -> Result<Self> {
        let newest_epoch = listing.files.last().map_or(0, |name| name.epoch);
        if !is_possible(newest_epoch, known_epoch) {
            return Err(Error::tampered(&directory.label, 0, "a file has an impossible epoch"));
        }
        remove_abandoned_tables(directory, &listing.files, key);
        let mark = FileName { epoch: 0, number: 0, kind };
        let mut assembly =
            Self { directory: directory.clone(), newest: mark, mark, files: BTreeSet::new() };
        assembly.mark_epoch_after(known_epoch.max(newest_epoch))?;
        Ok(assembly)
    }

    /// Goes on in a new epoch, unless this one is still marked, is the newest in `listing`, and is
    /// above `known_epoch`.
    pub(crate) fn stay_ahead(&mut self, listing: &Listing, known_epoch: u64) -> Result<()> {
        let newest_epoch = listing.files.last().map_or(0, |name| name.epoch);
        let epoch = self.epoch();
        if listing.files.contains(&self.mark) && epoch == newest_epoch && epoch > known_epoch {
            return Ok(());
        }
        self.mark_epoch_after(epoch.max(known_epoch).max(newest_epoch))
    }

    fn mark_epoch_after(&mut self, epoch: u64) -> Result<()> {
        let mark = FileName { epoch: epoch.saturating_add(1), ..self.mark };
        let file = self.directory.create(mark)?;
        // The mark has some text, because object storage cannot hold an empty file.
        let written = file.append(b"unfinished\n").and_then(|()| file.sync());
        written
            .map_err(|cause| Error::io("write", mark, cause))
            .and_then(|()| self.directory.sync_names())
            .inspect_err(|_| self.directory.discard(mark))?;
        self.files.insert(mark);
        self.mark = mark;
        self.newest = mark;
        Ok(())
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.mark.epoch
    }

    /// Names a new table, or the copy of a data file of this `kind`.
    pub(crate) fn next_file(&mut self, kind: FileKind) -> FileName {
        let name = self.next_name(kind.of_copy());
        self.files.insert(name);
        name
    }

    /// Removes a table, unless a MANIFEST may name it.
    pub(crate) fn discard(&self, table: FileName) {
        if self.files.contains(&table) {
            self.directory.discard(table);
        }
    }

    /// Writes a MANIFEST, and returns its name. The tables so far stay even if that fails, as it
    /// may be whole all the same.
    pub(crate) fn finish(&mut self, key: &KeyFile, state: &State) -> Result<FileName> {
        self.directory.sync_names()?;
        let name = self.next_name(FileKind::Manifest);
        self.files.clear();
        Manifest::create(&self.directory, key.root(), name, state).map(|()| name)
    }

    fn next_name(&mut self, kind: FileKind) -> FileName {
        self.newest = FileName { number: self.newest.number + 1, kind, ..self.newest };
        self.newest
    }
}

impl Drop for Assembly {
    /// The marks go last, since tables without one look like a store that has lost its MANIFEST.
    fn drop(&mut self) {
        if self.files.is_empty() {
            return;
        }
        let tables = self.files.iter().filter(|name| name.kind.is_assembled());
        tables.for_each(|&name| self.directory.discard(name));
        // A member's store is opened again unattended, and in Gramine a power cut may bring removed
        // tables back. So an import leaves its marks for the next open to remove.
        if self.mark.kind == FileKind::Importing {
            return;
        }
        let Ok(left) = self.directory.sync_names().and_then(|()| self.directory.list()) else {
            return;
        };
        for mark in marks(&self.files) {
            if !left.files.iter().any(|name| name.epoch == mark.epoch && *name != mark) {
                self.directory.discard(mark);
            }
        }
    }
}

/// Whether a real file may have this `epoch`. The host can invent file names, and must not be able
/// to use up the epoch numbers with one.
pub(crate) fn is_possible(epoch: u64, known_epoch: u64) -> bool {
    epoch.saturating_sub(known_epoch) <= u64::from(u32::MAX)
}

/// Returns the newest mark among `files`, which hold no usable MANIFEST, if unfinished assemblies
/// explain all of them.
pub(crate) fn unfinished(files: &BTreeSet<FileName>) -> Option<FileName> {
    let is_from_creation = |name: &FileName| name.epoch == 0 && name.kind == FileKind::Manifest;
    // Only a store that has been opened has a log.
    let is_explained = |name: &FileName| {
        (is_marked(files, name.epoch) && name.kind != FileKind::Wal) || is_from_creation(name)
    };
    marks(files).next_back().filter(|_| files.iter().all(is_explained))
}

/// Returns the mark of a store whose witnesses hold no heartbeat, if the store was assembled for
/// those witnesses and has had no write since.
pub(crate) fn unpublished(
    directory: &Directory,
    files: &BTreeSet<FileName>,
    key: &KeyFile,
    state: &State,
) -> Result<Option<FileName>> {
    let is_for_them =
        key.witnesses().map(Witnesses::id).is_some_and(|id| state.register == Some(id));
    let is_unwritten = is_for_them && state.flushed == state.lineage.restored_at();
    let Some(mark) = marks(files).next_back().filter(|_| is_unwritten) else { return Ok(None) };
    for log in state.logs.iter().map(|log| log.name) {
        if directory.open(log)?.is_longer_than(hashchain::HEADER_LEN as u64)? {
            return Ok(None);
        }
    }
    Ok(Some(mark))
}

/// Returns the error for a directory that holds this `mark`.
pub(crate) fn refusal(directory: &Directory, mark: FileName) -> Error {
    let command = match mark.kind {
        FileKind::Salvaging => "salvage",
        FileKind::Importing => "import of a snapshot",
        _ => "restore",
    };
    let message = format!(
        "the {command} into {} did not finish; run it again, or empty the directory",
        directory.label
    );
    Error::new(ErrorKind::Unfinished, message)
}

/// Removes the tables of attempts that never completed a MANIFEST. Their marks stay, to explain any
/// file that could not be removed.
fn remove_abandoned_tables(directory: &Directory, files: &BTreeSet<FileName>, key: &KeyFile) {
    let may_be_whole =
        |name: &FileName| !matches!(Manifest::load(directory, key.root(), *name), Ok(None));
    for mark in marks(files) {
        // A MANIFEST names no table of a later epoch than its own.
        if !manifest_names(files)
            .filter(|name| name.epoch >= mark.epoch)
            .any(|it| may_be_whole(&it))
        {
            let is_its_table =
                |name: &&FileName| name.epoch == mark.epoch && name.kind.is_assembled();
            files.iter().filter(is_its_table).for_each(|&name| directory.discard(name));
        }
    }
}

fn marks(files: &BTreeSet<FileName>) -> impl DoubleEndedIterator<Item = FileName> {
    files.iter().copied().filter(|name| MARKS.contains(&name.kind))
}

fn is_marked(files: &BTreeSet<FileName>, epoch: u64) -> bool {
    MARKS.into_iter().any(|kind| files.contains(&FileName { epoch, number: 0, kind }))
}

const MARKS: [FileKind; 3] = [FileKind::Restoring, FileKind::Salvaging, FileKind::Importing];
