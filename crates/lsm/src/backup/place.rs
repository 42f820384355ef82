//! The place where backups are kept.
//!
//! A catalog is written only once all its tables are synced. So a table that any catalog lists is
//! whole, and any other may be what a crash left.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;

use super::catalog;
use crate::error::tampering;
use crate::freshness::Freshness;
use crate::storage::{Directory, FileKind, FileName, Storage};
use crate::table::{Table, TableMeta};
use crate::version::State;
use crate::{Error, ErrorKind, Heartbeat, KeyFile, Progress, Result};

const CATALOG_SUFFIX: &str = ".backup";
/// Enough for a million tables.
const MAX_CATALOG_LEN: u64 = 256 << 20;
/// What a file that has an alias is asked for as.
const ANY_NAME: FileName = FileName { epoch: 0, number: 0, kind: FileKind::Manifest };

/// The backups of one store, numbered from 1.
pub struct Backups {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) directory: Directory,
    pub(super) keep: Option<usize>,
}

/// A new backup.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Added {
    /// Its number.
    pub number: u64,
    /// The size of its tables.
    pub bytes: u64,
    /// How much of that was not there yet.
    pub bytes_copied: u64,
}

/// A backup that is whole and intact.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// Its number.
    pub number: u64,
    /// The size of its tables.
    pub bytes: u64,
    /// Covers all that it holds.
    pub heartbeat: Heartbeat,
}

impl Backups {
    /// The backups in `storage`, which holds nothing else.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { directory: Directory::new(Arc::clone(&storage)), storage, keep: None }
    }

    /// Their numbers, oldest first. The last may be of a backup that did not finish.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(numbers(&self.files()?))
    }

    /// Adds the backup that an [`Export`](super::Export) describes; `read` stands for its `read`. With
    /// a `key`, each table that is copied is verified before the backup counts.
    pub fn add<E: From<Error>>(
        &self,
        catalog: &[u8],
        key: Option<&KeyFile>,
        mut read: impl FnMut(&str, u64) -> Result<Vec<u8>, E>,
        mut report: impl FnMut(Progress),
    ) -> Result<Added, E> {
        if self.keep.is_some() && key.is_none() {
            return Err(
                Error::invalid("no backup is removed for one that no key has verified").into()
            );
        }
        let _lock = self.directory.lock(false)?;
        let state = key.map(|key| catalog::open(catalog, "this backup", key.root())).transpose()?;
        let metas = state.iter().flat_map(|state| state.tables.values());
        let metas: BTreeMap<_, _> = metas.map(|(_, meta)| (catalog::file_of(meta), meta)).collect();
        let verify = |file: &str| match state.as_ref().zip(metas.get(file)) {
            Some((state, meta)) => self.table(state, meta)?.verify(),
            None => Ok(()),
        };
        let files = self.files()?;
        let whole = self.listed_before(catalog, &files)?;
        let (mut there, mut work) = (Vec::new(), Vec::new());
        for (file, size) in catalog::listed(catalog) {
            if whole.contains(file) && files.contains(file) && self.reaches(file, size)? {
                there.push((file, size));
            } else {
                work.push((file, size));
            }
        }
        let missing = work.len();
        // These may have been copied without a key, or have been damaged since. They come last,
        // because a server ends an export that is left alone.
        work.extend(there.into_iter().filter(|_| self.keep.is_some()));
        let (total, mut done, mut bytes_copied) = (total_size(work.iter().copied()), 0, 0);
        for (index, (file, size)) in work.into_iter().enumerate() {
            report(Progress { done, total });
            if index < missing || tampering(verify(file))?.is_some() {
                let copied = self.copy(file, size, files.contains(file), |offset| {
                    report(Progress { done: done + offset, total });
                    read(file, offset)
                });
                // An older catalog may list it, and would then vouch for what is left here.
                copied.inspect_err(|_| drop(self.storage.remove(file)))?;
                // A copy that cannot be read just now may be all that an older backup has.
                if let Some(damage) = tampering(verify(file))? {
                    drop(self.storage.remove(file));
                    return Err(damage.into());
                }
                bytes_copied += size;
            }
            done += size;
        }
        self.directory.sync_names()?;
        let number = numbers(&files).last().map_or(1, |last| last.saturating_add(1));
        self.copy(&catalog_file(number), catalog.len() as u64, false, |_| {
            Ok::<_, Error>(catalog.to_vec())
        })
        .inspect_err(|_| drop(self.storage.remove(&catalog_file(number))))?;
        self.directory.sync_names()?;
        self.keep.map_or(Ok(()), |keep| self.remove_old(keep, Some(number)))?;
        Ok(Added { number, bytes: total_size(catalog::listed(catalog)), bytes_copied })
    }

    /// Reads and authenticates all of a backup, by default the newest.
    pub fn verify(
        &self,
        number: Option<u64>,
        key: impl Into<KeyFile>,
        mut report: impl FnMut(Progress),
    ) -> Result<Checked> {
        let (number, state) = self.open(number, &key.into())?;
        let (mut done, total) = (0, state.tables.values().map(|(_, meta)| meta.size).sum());
        for (_, meta) in state.tables.values() {
            report(Progress { done, total });
            done += meta.size;
            self.table(&state, meta)?.verify()?;
        }
        Ok(Checked {
            number,
            bytes: total,
            heartbeat: Freshness::new(&state).issue(state.flushed)?,
        })
    }

    pub(super) fn open(&self, number: Option<u64>, key: &KeyFile) -> Result<(u64, State)> {
        let (numbers, label) = (self.numbers()?, &self.directory.label);
        let number = match (number, numbers.last()) {
            (_, None) => {
                return Err(Error::new(ErrorKind::NotAStore, format!("{label} holds no backup")));
            }
            (None, Some(&newest)) => newest,
            (Some(number), _) if numbers.contains(&number) => number,
            _ => return Err(Error::invalid(format!("the backups in {label} are {numbers:?}"))),
        };
        Ok((number, catalog::open(&self.read_catalog(number)?, &catalog_file(number), key.root())?))
    }

    /// The tables that earlier backups have listed. Fails if this is no place for `catalog`.
    fn listed_before(&self, catalog: &[u8], files: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let label = &self.directory.label;
        if files.iter().any(|file| FileName::parse(file).is_some()) {
            let message = format!("{label} holds a store; backups need a place of their own");
            return Err(Error::invalid(message));
        }
        let mut listed = BTreeSet::new();
        for number in numbers(files) {
            let earlier = self.read_catalog(number)?;
            if catalog::looks_whole(&earlier) && catalog::store(&earlier) != catalog::store(catalog)
            {
                return Err(Error::invalid(format!("{label} holds another store's backups")));
            }
            listed.extend(tables_of(&earlier));
        }
        Ok(listed)
    }

    pub(super) fn table(&self, state: &State, meta: &Arc<TableMeta>) -> Result<Arc<Table>> {
        Table::alone(
            self.directory.with_alias(&catalog::file_of(meta)),
            &state.identity,
            Arc::clone(meta),
        )
    }

    fn copy<E: From<Error>>(
        &self,
        file: &str,
        size: u64,
        replaces: bool,
        mut read: impl FnMut(u64) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        let fail = |cause: io::Error| {
            Error::io("write", format_args!("{file} in {}", self.directory.label), &cause)
        };
        if replaces {
            self.storage.remove(file).map_err(fail)?;
        }
        let (out, mut offset) = (self.storage.create(file).map_err(fail)?, 0);
        while offset < size {
            let bytes = read(offset)?;
            if bytes.is_empty() {
                return Err(Error::tampered(file, offset, "the table is cut short").into());
            }
            out.append(&bytes).map_err(fail)?;
            offset += bytes.len() as u64;
        }
        Ok(out.sync().map_err(fail)?)
    }

    /// A crash may have cut short the second copy of a table that had gone missing. A read
    /// that fails says nothing about the table, so it is an error.
    fn reaches(&self, file: &str, size: u64) -> Result<bool> {
        let file = self.directory.with_alias(file).open(ANY_NAME);
        let last = file.and_then(|it| it.read_exact_at(size.saturating_sub(1), &mut [0]));
        Ok(tampering(last)?.is_none())
    }

    pub(super) fn read_catalog(&self, number: u64) -> Result<Vec<u8>> {
        let (name, mut bytes) = (catalog_file(number), Vec::new());
        self.storage.uncache(&name);
        let file = self.directory.with_alias(&name).open(ANY_NAME)?;
        file.take(MAX_CATALOG_LEN)
            .read_to_end(&mut bytes)
            .map_err(|cause| Error::io("read", name, &cause))?;
        Ok(bytes)
    }

    pub(super) fn files(&self) -> Result<BTreeSet<String>> {
        let files =
            self.storage.list().map_err(|cause| Error::io("list", &self.directory.label, &cause));
        files.map(BTreeSet::from_iter)
    }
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

fn total_size<'a>(tables: impl Iterator<Item = (&'a str, u64)>) -> u64 {
    tables.fold(0, |total, (_, size)| total.saturating_add(size))
}
