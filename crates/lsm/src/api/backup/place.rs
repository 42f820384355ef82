//! The place where backups are kept.
//!
//! A catalog is written only once all its tables are synced. So a table that any catalog lists is
//! whole, and any other may be what a crash left.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;

use super::{catalog, running};
use crate::storage::{Directory, FileKind, FileName, Storage};
use crate::values::{DataFile, DataFileMeta};
use crate::version::State;
use crate::{Error, ErrorKind, Heartbeat, KeyFile, Progress, Result};

const CATALOG_SUFFIX: &str = ".backup";
/// The longest catalog that is read. It is enough for a million tables.
pub(super) const MAX_CATALOG_LEN: u64 = 256 << 20;
/// A placeholder name for opening a file through [`Directory::with_alias`], which ignores the name.
pub(super) const ANY_NAME: FileName = FileName { epoch: 0, number: 0, kind: FileKind::Manifest };

/// The backups of one store, numbered from 1.
pub struct Backups {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) directory: Directory,
    pub(super) keep: Option<usize>,
}

/// The newest finished backup, which is used when no number is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Newest {
    /// The backup's number.
    pub number: u64,
    /// The numbers of later backups that did not finish, oldest first. A host can make any backup
    /// look unfinished by cutting its catalog short, just as it can withhold one. Only a heartbeat
    /// rules that out.
    pub skipped: Vec<u64>,
}

/// A backup that is whole and intact.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// The backup's number.
    pub number: u64,
    /// The size of its tables.
    pub bytes: u64,
    /// A heartbeat that covers all that the backup holds.
    pub heartbeat: Heartbeat,
}

/// One store in a backup, as its authentic catalog describes it. No part of the stable API.
#[doc(hidden)]
#[derive(Clone)]
pub struct Part(pub(super) Arc<State>);

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Part").finish_non_exhaustive()
    }
}

impl Backups {
    /// The backups in `storage`, which holds nothing else.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { directory: Directory::new(Arc::clone(&storage)), storage, keep: None }
    }

    /// The numbers of the backups, oldest first. The last may be of a backup that did not finish.
    ///
    /// # Errors
    ///
    /// `Io` if the place cannot be listed.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(numbers(&self.files()?))
    }

    /// Finds the newest backup that has finished, and the later ones that have not.
    ///
    /// # Errors
    ///
    /// `NotAStore` if the place holds no backup, `Unfinished` if none has finished, and `Io` if the
    /// place cannot be read.
    pub fn newest(&self) -> Result<Newest> {
        let files = self.files()?;
        let label = &self.directory.label;
        let mut skipped = Vec::new();
        for number in numbers(&files).into_iter().rev() {
            if !is_unfinished(&self.read_catalog(number)?, number, &files) {
                return Ok(Newest { number, skipped });
            }
            skipped.insert(0, number);
        }
        if skipped.is_empty() {
            return Err(Error::new(ErrorKind::NotAStore, format!("{label} holds no backup")));
        }
        let message = format!("no backup in {label} has finished; run the backup again");
        Err(Error::new(ErrorKind::Unfinished, message))
    }

    /// Reads and authenticates all of a backup, by default the [newest](Self::newest).
    ///
    /// # Errors
    ///
    /// - `NotAStore` if the place holds no backup, and `InvalidInput` if none has this `number`.
    /// - `Unfinished` if the backup did not finish.
    /// - `WrongKey` if `key` is not the one that the store had when the backup was made.
    /// - `Tampered` if the catalog or a table is damaged or missing.
    /// - `NewerFormat` if a later release wrote the backup.
    /// - `Io` if the place cannot be read.
    pub fn verify(
        &self,
        number: Option<u64>,
        key: impl Into<KeyFile>,
        mut report: impl FnMut(Progress),
    ) -> Result<Checked> {
        let (number, states) = self.open(number, &key.into())?;
        let files = catalog::files_of(&states);
        let (mut done, total) = (0, files.iter().map(|(.., meta)| meta.size()).sum());
        for (state, _, meta) in &files {
            report(Progress { done, total });
            done += meta.size();
            self.data_file(state, meta)?.verify()?;
        }
        Ok(Checked { number, bytes: total, heartbeat: heartbeat_of(number, &states)? })
    }

    /// The stores in the backup `number`: one, or a cluster's first group and its shards. They are from
    /// one reading of its catalog, so its host cannot mix them with another's. No part of the stable API.
    #[doc(hidden)]
    pub fn parts(&self, number: u64, key: &KeyFile) -> Result<Vec<Part>> {
        Ok(self.open(Some(number), key)?.1.into_iter().map(|it| Part(Arc::new(it))).collect())
    }

    pub(super) fn open(&self, number: Option<u64>, key: &KeyFile) -> Result<(u64, Vec<State>)> {
        let files = self.files()?;
        let label = &self.directory.label;
        let numbers = numbers(&files);
        let number = match number.filter(|_| !numbers.is_empty()) {
            Some(number) if numbers.contains(&number) => number,
            Some(_) => {
                return Err(Error::invalid(format!("the backups in {label} are {numbers:?}")));
            }
            None => {
                let Newest { number, skipped } = self.newest()?;
                if !skipped.is_empty() {
                    tracing::warn!(number, ?skipped, "newer backups are unfinished or cut short");
                }
                number
            }
        };
        let catalog = self.read_catalog(number)?;
        if is_unfinished(&catalog, number, &files) {
            let message = format!(
                "backup {number} in {label} did not finish, or has been cut short; take another"
            );
            return Err(Error::new(ErrorKind::Unfinished, message));
        }
        Ok((number, catalog::open_all(&catalog, &catalog_file(number), key.root())?))
    }

    pub(super) fn check_holds_no_store(&self, files: &BTreeSet<String>) -> Result<()> {
        if files.iter().any(|file| FileName::parse(file).is_some()) {
            let label = &self.directory.label;
            let message = format!("{label} holds a store; backups need a place of their own");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    pub(super) fn data_file(&self, state: &State, meta: &DataFileMeta) -> Result<DataFile> {
        state.identity.open_alone(self.directory.with_alias(&catalog::file_of(meta)), meta)
    }

    /// Removes `file`. It is not an error if the file is already gone.
    pub(super) fn remove(&self, file: &str) -> Result<()> {
        match self.storage.remove(file) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::io("remove", format_args!("{file} in {}", self.directory.label), cause))
            }
            _ => Ok(()),
        }
    }

    /// Reads a catalog, or returns `None` if it is gone. On storage without locks, a pruning may
    /// have removed it since it was listed.
    pub(super) fn read_catalog_if_there(&self, number: u64) -> Result<Option<Vec<u8>>> {
        match self.read_catalog(number) {
            Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => Ok(None),
            catalog => catalog.map(Some),
        }
    }

    pub(super) fn read_catalog(&self, number: u64) -> Result<Vec<u8>> {
        let name = catalog_file(number);
        let mut bytes = Vec::new();
        self.storage.uncache(&name);
        let file = self.directory.with_alias(&name).open(ANY_NAME)?;
        file.take(MAX_CATALOG_LEN)
            .read_to_end(&mut bytes)
            .map_err(|cause| Error::io("read", name, cause))?;
        Ok(bytes)
    }

    pub(super) fn files(&self) -> Result<BTreeSet<String>> {
        let files =
            self.storage.list().map_err(|cause| Error::io("list", &self.directory.label, cause));
        files.map(BTreeSet::from_iter)
    }
}

/// The heartbeat that covers the backup `number`, whose catalog seals `states`.
pub(super) fn heartbeat_of(number: u64, states: &[State]) -> Result<Heartbeat> {
    let first = states.first().ok_or_else(|| Error::newer_format(catalog_file(number)))?;
    first.freshness().issue(first.flushed)
}

pub(super) fn tables_of(catalog: &[u8]) -> impl Iterator<Item = String> {
    catalog::listed(catalog).map(|(file, _)| file.to_owned())
}

pub(super) fn catalog_file(number: u64) -> String {
    format!("{number:06}{CATALOG_SUFFIX}")
}

pub(super) fn numbers(files: &BTreeSet<String>) -> Vec<u64> {
    let number = |file: &String| {
        file.strip_suffix(CATALOG_SUFFIX)?.parse().ok().filter(|&it| catalog_file(it) == *file)
    };
    files.iter().filter_map(number).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn is_full(error: &Error) -> bool {
    matches!(error.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Whether a catalog is incomplete because its backup never finished: it is cut short, or its mark
/// is still there. Any other incomplete catalog was damaged afterwards.
pub(super) fn is_unfinished(catalog: &[u8], number: u64, files: &BTreeSet<String>) -> bool {
    !catalog::looks_whole(catalog)
        && (catalog::is_cut_short(catalog) || running::is_marked(files, number))
}
