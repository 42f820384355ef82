//! Adding a backup. It first writes a mark that says it is running, then the tables that are
//! missing, and last its catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind::AlreadyExists, ErrorKind::NotFound};

use super::place::{ANY_NAME, catalog_file, is_full, numbers, tables_of};
use super::prune::Pruning;
use super::{Backups, catalog, running};
use crate::error::tampering;
use crate::values::DataFileMeta;
use crate::version::State;
use crate::{Error, ErrorKind, KeyFile, Progress, Result};

/// A backup is attempted this many times, since a concurrent pruning can make it begin again.
const MAX_ATTEMPTS: usize = 5;

/// A new backup.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Added {
    /// The backup's number.
    pub number: u64,
    /// The size of its tables.
    pub bytes: u64,
    /// How many of those bytes had to be copied, because the place lacked them.
    pub bytes_copied: u64,
}

/// One attempt at a backup.
struct Attempt<'a> {
    place: &'a Backups,
    catalog: &'a [u8],
    key: Option<&'a KeyFile>,
    /// The first state that the catalog seals, and all tables by their file names in the backup. It is
    /// absent without a key.
    sealed: Option<(State, BTreeMap<String, DataFileMeta>)>,
    number: u64,
    mark: String,
    /// Whether old backups have already been removed to free space, so that no more can be freed.
    has_made_room: bool,
}

/// Why a file was not written.
enum Failure<E> {
    Source(E),
    Place(Error),
}

impl Backups {
    /// Adds the backup that an [`Export`](super::Export) describes. `read` supplies the tables'
    /// bytes, as [`Export::read`](super::Export::read) does. With a `key`, each table that is
    /// copied is verified before the backup counts.
    ///
    /// A backup that fails removes what it has copied. After a crash, the next backup does that.
    ///
    /// # Errors
    ///
    /// Returns any error of `read` as it is. The others have these kinds:
    ///
    /// - `InvalidInput` if the place holds a store or another store's backups, or if
    ///   [`keeping`](Self::keeping) was set and there is no `key`.
    /// - `NotAStore` if the place does not exist.
    /// - `InUse` if another backup or a pruning is at work there.
    /// - `WrongKey` if `key` does not open `catalog`, and `NewerFormat` if a later release wrote a
    ///   catalog.
    /// - `Tampered` if `catalog` or a copied table is damaged or cut short.
    /// - `Io` if the place cannot be read or written, or is full.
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
        let mut number = 1;
        for _ in 0..MAX_ATTEMPTS {
            let files = self.files()?;
            number = numbers(&files).last().map_or(0, |last| last.saturating_add(1)).max(number);
            let mut attempt = Attempt::new(self, catalog, key, number)?;
            self.listed_before(catalog, &files)?;
            attempt.begin(&files)?;
            match attempt.write(&mut read, &mut report) {
                Ok(added) if attempt.is_undisturbed()? => return Ok(attempt.finish(added)?),
                Err(error) if !attempt.has_lost_its_mark() => {
                    attempt.clean_up();
                    return Err(error);
                }
                _ => {}
            }
        }
        let label = &self.directory.label;
        let message =
            format!("other backups or prunings are at work in {label}; run one at a time");
        Err(Error::new(ErrorKind::InUse, message).into())
    }

    /// Returns the tables that earlier backups list. Fails if the place holds a store, or the
    /// backups of another store than that of `catalog`.
    fn listed_before(&self, catalog: &[u8], files: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.check_holds_no_store(files)?;
        let mut listed = BTreeSet::new();
        for number in numbers(files) {
            let earlier = self.read_catalog_if_there(number)?;
            let Some(earlier) = earlier.filter(|it| catalog::looks_whole(it)) else { continue };
            if catalog::store(&earlier) != catalog::store(catalog) {
                let label = &self.directory.label;
                return Err(Error::invalid(format!("{label} holds another store's backups")));
            }
            listed.extend(tables_of(&earlier));
        }
        Ok(listed)
    }

    /// Whether `file` has at least `size` bytes. A table that went missing is copied again, and a
    /// crash may have cut that copy short. A failed read says nothing about the table, so it is an
    /// error.
    fn reaches(&self, file: &str, size: u64) -> Result<bool> {
        let file = self.directory.with_alias(file).open(ANY_NAME);
        let last = file.and_then(|it| it.read_exact_at(size.saturating_sub(1), &mut [0]));
        Ok(tampering(last)?.is_none())
    }
}

impl<'a> Attempt<'a> {
    fn new(
        place: &'a Backups,
        catalog: &'a [u8],
        key: Option<&'a KeyFile>,
        number: u64,
    ) -> Result<Self> {
        let states =
            key.map(|key| catalog::open_all(catalog, "this backup", key.root())).transpose()?;
        let sealed = states.and_then(|states| {
            let metas = catalog::files_of(&states)
                .into_iter()
                .map(|(_, file, meta)| (file, meta))
                .collect();
            Some((states.into_iter().next()?, metas))
        });
        let mark = running::new_mark(number)?;
        Ok(Self { place, catalog, key, sealed, number, mark, has_made_room: false })
    }

    /// Removes what a killed backup has left, and writes this attempt's mark.
    fn begin(&mut self, files: &BTreeSet<String>) -> Result<()> {
        if running::marks(files).next().is_some() {
            self.prune(None, None)?;
        }
        // The mark has some text, because object storage cannot hold an empty file.
        self.write_whole(&self.mark.clone(), b"unfinished\n")?;
        self.place.directory.sync_names().inspect_err(|_| self.clean_up())
    }

    /// Copies the tables that the place lacks or holds only in part, and then writes the catalog.
    fn write<E: From<Error>>(
        &mut self,
        read: &mut impl FnMut(&str, u64) -> Result<Vec<u8>, E>,
        report: &mut impl FnMut(Progress),
    ) -> Result<Added, E> {
        let place = self.place;
        let files = self.place.files()?;
        // On storage without locks, another backup may have taken this number before the mark was
        // written.
        if numbers(&files).last().is_some_and(|&last| last >= self.number) {
            place.remove(&self.mark)?;
            return Err(Error::new(ErrorKind::InUse, "another backup has come first").into());
        }
        let whole = place.listed_before(self.catalog, &files)?;
        let mut there = Vec::new();
        let mut work = Vec::new();
        for (file, size) in catalog::listed(self.catalog) {
            if whole.contains(file) && files.contains(file) && place.reaches(file, size)? {
                there.push((file, size));
            } else {
                work.push((file, size));
            }
        }
        let missing = work.len();
        // Before old backups are pruned, the tables that are already there are verified too, as
        // they may have been copied without a key or damaged since. They come last, because a
        // server ends an export that is not read for a while.
        work.extend(there.into_iter().filter(|_| place.keep.is_some()));
        let total = total_size(work.iter().copied());
        let mut done = 0;
        let mut bytes_copied = 0;
        for (index, (file, size)) in work.into_iter().enumerate() {
            report(Progress { done, total });
            if index < missing || self.find_damage(file)?.is_some() {
                // Object storage may still remember a file that another process has removed.
                if files.contains(file) || place.storage.is_remote() {
                    place.remove(file)?;
                }
                self.write_file(file, size, |offset| {
                    report(Progress { done: done + offset, total });
                    read(file, offset)
                })?;
                // Only a damaged copy is removed. One that merely cannot be read just now may be
                // the only copy that an older backup has.
                if let Some(damage) = self.find_damage(file)? {
                    drop(place.remove(file));
                    if damage.io_kind() == Some(NotFound) {
                        // A pruning that began before this backup has removed the table. That is
                        // not damage, so the mark is dropped, which makes the backup begin again.
                        place.remove(&self.mark)?;
                    }
                    return Err(damage.into());
                }
                bytes_copied += size;
            }
            done += size;
        }
        place.directory.sync_names()?;
        if !place.files()?.contains(&self.mark) {
            return Err(Error::new(ErrorKind::InUse, "the backup's mark was removed").into());
        }
        self.write_whole(&catalog_file(self.number), self.catalog)?;
        place.directory.sync_names()?;
        let bytes = total_size(catalog::listed(self.catalog));
        Ok(Added { number: self.number, bytes, bytes_copied })
    }

    /// Whether no pruning has interfered with this attempt. If one has removed a table, the new
    /// catalog is removed too.
    fn is_undisturbed(&self) -> Result<bool> {
        let files = self.place.files()?;
        let catalog = catalog_file(self.number);
        if !tables_of(self.catalog).all(|table| files.contains(&table)) {
            return self.place.remove(&catalog).map(|()| false);
        }
        Ok(files.contains(&self.mark) && files.contains(&catalog))
    }

    fn has_lost_its_mark(&self) -> bool {
        self.place.files().is_ok_and(|files| !files.contains(&self.mark))
    }

    fn finish(self, added: Added) -> Result<Added> {
        self.place.remove(&self.mark)?;
        if let Some(keep) = self.place.keep {
            let verified = Some(self.number);
            match (Pruning { keep: Some(keep), verified, ..Pruning::of(self.place) }).run() {
                // Another backup has begun meanwhile. That stops the pruning, but this backup is
                // complete.
                Err(error) if error.kind() == ErrorKind::InUse => {}
                pruned => drop(pruned?),
            }
        }
        self.place.directory.sync_names().map(|()| added)
    }

    /// Removes the tables that no catalog lists. If that fails, the mark stays for the next backup.
    fn clean_up(&self) {
        let pruning = Pruning { own_mark: Some(&self.mark), ..Pruning::of(self.place) };
        drop(pruning.run().and_then(|_| self.place.remove(&self.mark)));
    }

    /// Prunes the place, but spares this attempt's mark and the tables that it needs.
    fn prune(&self, keep: Option<usize>, key: Option<&KeyFile>) -> Result<()> {
        let own_mark = Some(&*self.mark);
        let spared = tables_of(self.catalog).collect();
        Pruning { keep, key, own_mark, spared, ..Pruning::of(self.place) }.run().map(drop)
    }

    fn find_damage(&self, file: &str) -> Result<Option<Error>> {
        let Some((state, metas)) = &self.sealed else { return Ok(None) };
        let Some(meta) = metas.get(file) else { return Ok(None) };
        tampering(self.place.data_file(state, meta).and_then(|file| file.verify()))
    }

    fn write_whole(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        self.write_file(file, bytes.len() as u64, |_| Ok(bytes.to_vec()))
    }

    /// Writes a file whole or not at all. On a full disk it tries again, after removing the backups
    /// that would be pruned anyway once this one is complete. The newest intact backup always
    /// stays.
    fn write_file<E: From<Error>>(
        &mut self,
        file: &str,
        size: u64,
        mut read: impl FnMut(u64) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        loop {
            let Err(failure) = self.copy(file, size, &mut read) else { return Ok(()) };
            // A partial file is removed, because an older catalog may list its name and so make it
            // look whole.
            if !matches!(&failure, Failure::Place(error) if error.io_kind() == Some(AlreadyExists))
            {
                drop(self.place.remove(file));
            }
            match failure {
                Failure::Source(error) => return Err(error),
                Failure::Place(error) if !is_full(&error) => return Err(error.into()),
                Failure::Place(error) if self.has_made_room => {
                    let what = "the place for backups is full; keep fewer there, or make it larger";
                    return Err(error.leading_to(error.kind(), what).into());
                }
                Failure::Place(_) => {
                    self.has_made_room = true;
                    self.prune(self.place.keep.map(|keep| keep.saturating_sub(1)), self.key)?;
                }
            }
        }
    }

    fn copy<E>(
        &self,
        file: &str,
        size: u64,
        read: &mut impl FnMut(u64) -> Result<Vec<u8>, E>,
    ) -> Result<(), Failure<E>> {
        let fail = |cause: io::Error| {
            let label = &self.place.directory.label;
            Failure::Place(Error::io("write", format_args!("{file} in {label}"), cause))
        };
        let out = self.place.storage.create(file).map_err(fail)?;
        let mut offset = 0;
        while offset < size {
            let bytes = read(offset).map_err(Failure::Source)?;
            if bytes.is_empty() {
                return Err(Failure::Place(Error::tampered(
                    file,
                    offset,
                    "the table is cut short",
                )));
            }
            out.append(&bytes).map_err(fail)?;
            offset += bytes.len() as u64;
        }
        out.sync().map_err(fail)
    }
}

fn total_size<'a>(tables: impl Iterator<Item = (&'a str, u64)>) -> u64 {
    tables.fold(0, |total, (_, size)| total.saturating_add(size))
}
