//! Removing old backups, and what unfinished ones have left. Nothing is written, so it works on a
//! full disk. Catalogs go first, so that none is left behind without its tables.

use std::collections::BTreeSet;

use super::place::{catalog_file, is_full, numbers, tables_of};
use super::{Backups, catalog, running};
use crate::{Error, ErrorKind, KeyFile, Result};

/// While it removes tables, a pruning checks at most this many times whether a backup has begun.
const MAX_LOOKS: usize = 32;

/// What a pruning has done.
#[derive(Debug, Default, Clone)]
#[non_exhaustive]
pub struct Pruned {
    /// The backups that are left, oldest first.
    pub kept: Vec<u64>,
    /// The older ones that were removed.
    pub removed: Vec<u64>,
    /// Those that were removed because their catalogs were never finished, or have been cut short.
    pub unfinished: Vec<u64>,
    /// The backups that are left but were found damaged. They do not count towards the number to
    /// keep.
    pub damaged: Vec<u64>,
    /// The backup that was verified before any older one was removed.
    pub verified: Option<u64>,
    /// How many tables were removed, whole or not.
    pub tables: u64,
}

/// One run of pruning over a place for backups, whose lock the caller holds.
pub(super) struct Pruning<'a> {
    pub(super) place: &'a Backups,
    /// How many good backups stay. At least one always does, and `None` keeps all.
    pub(super) keep: Option<usize>,
    /// With a key, no backup goes before a newer one has been verified.
    pub(super) key: Option<&'a KeyFile>,
    /// A backup that is known to be intact. It stays, whatever others have been added since.
    pub(super) verified: Option<u64>,
    /// Whether a catalog that is cut short is removed even if no mark shows that its backup was
    /// interrupted. Such a catalog may be a sign of damage, so only a caller that reports the
    /// removal sets this.
    pub(super) removes_all_cut: bool,
    /// The mark of the backup that asks for this pruning, which is left in place.
    pub(super) own_mark: Option<&'a str>,
    /// The tables that must stay.
    pub(super) spared: BTreeSet<String>,
}

impl Backups {
    /// Makes each new backup remove all but the newest `keep`, once the new one is known to be
    /// intact. That needs the key. Tables that are already there are verified too, and copied again
    /// if they are damaged. If the place fills up, the old backups are removed early, but never the
    /// newest intact one.
    #[must_use]
    pub fn keeping(mut self, keep: usize) -> Self {
        self.keep = Some(keep);
        self
    }

    /// Like [`prune_with`](Self::prune_with) without a key, so it verifies nothing.
    ///
    /// # Errors
    ///
    /// The errors of [`prune_with`](Self::prune_with), except `WrongKey`.
    pub fn prune(&self, keep: usize) -> Result<()> {
        self.prune_with(Some(keep), None).map(drop)
    }

    /// Removes all but the newest `keep` backups, those that did not finish, and every table that
    /// no backup needs. A backup that lacks a table does not count towards `keep`. With a `key`, no
    /// backup is removed until a newer one has been verified.
    ///
    /// It needs no free space. If a backup is running, either the pruning fails or the backup
    /// begins again.
    ///
    /// # Errors
    ///
    /// - `InvalidInput` if the place holds a store.
    /// - `InUse` if a backup is running there, or begins meanwhile.
    /// - `WrongKey` if a backup has to be verified, and `key` opens none of those that look intact.
    /// - `NewerFormat` if a later release wrote one of the backups that would stay.
    /// - `Io` if a file cannot be listed, read or removed.
    pub fn prune_with(&self, keep: Option<usize>, key: Option<&KeyFile>) -> Result<Pruned> {
        self.check_holds_no_store(&self.files()?)?;
        let _lock = self.directory.lock(false)?;
        Pruning { keep, key, removes_all_cut: true, ..Pruning::of(self) }.run()
    }
}

impl<'a> Pruning<'a> {
    /// Makes a pruning that keeps every backup, and removes only unused files.
    pub(super) fn of(place: &'a Backups) -> Self {
        Self {
            place,
            keep: None,
            key: None,
            verified: None,
            removes_all_cut: false,
            own_mark: None,
            spared: BTreeSet::new(),
        }
    }

    pub(super) fn run(mut self) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        let marked = self.remove_marks(&mut pruned)?;
        let files = self.place.files()?;
        self.choose(&files, &marked, &mut pruned)?;
        for &number in pruned.unfinished.iter().chain(&pruned.removed) {
            self.place.remove(&catalog_file(number))?;
        }
        self.sync_names()?;

        let is_unused = |file: &&String| catalog::is_table(file) && !self.spared.contains(*file);
        let unused: Vec<_> = files.iter().filter(is_unused).collect();
        for tables in unused.chunks(unused.len().div_ceil(MAX_LOOKS).max(1)) {
            self.check_alone(&pruned)?;
            tables.iter().try_for_each(|table| self.place.remove(table))?;
        }
        pruned.tables = unused.len() as u64;
        self.sync_names().map(|()| pruned)
    }

    /// Removes the marks of other backups, so that none of those can still succeed, and returns
    /// their numbers. A torn catalog is removed before its mark, because without the mark it would
    /// look damaged. A catalog that is still being written never looks torn.
    fn remove_marks(&self, pruned: &mut Pruned) -> Result<BTreeSet<u64>> {
        let files = self.place.files()?;
        for number in numbers(&files).into_iter().filter(|&it| running::is_marked(&files, it)) {
            let Some(catalog) = self.place.read_catalog_if_there(number)? else { continue };
            if !catalog::looks_whole(&catalog) && !catalog::is_cut_short(&catalog) {
                self.place.remove(&catalog_file(number))?;
                self.sync_names()?;
                pruned.unfinished.push(number);
            }
        }
        self.other_marks(&files).try_for_each(|mark| self.place.remove(mark))?;
        Ok(files.iter().filter_map(|file| running::number_of(file)).collect())
    }

    /// Sorts the backups into `pruned`, and spares the tables of those that stay.
    fn choose(
        &mut self,
        files: &BTreeSet<String>,
        marked: &BTreeSet<u64>,
        pruned: &mut Pruned,
    ) -> Result<()> {
        let numbers = numbers(files);
        let keep = self.keep.unwrap_or(usize::MAX).max(1);
        let mut must_verify = self.key.filter(|_| numbers.len() > keep);
        let mut good = 0;
        let mut wrong_key = None;
        for number in numbers.into_iter().rev() {
            let is_verified = Some(number) == self.verified;
            if good >= keep && must_verify.is_none() && !is_verified {
                pruned.removed.push(number);
                continue;
            }
            // Another pruning may have removed this catalog. That is an error only for the backup
            // that was just verified.
            let catalog = self.place.read_catalog_if_there(number)?;
            let Some(catalog) = catalog.or(is_verified.then(Vec::new)) else { continue };
            let name = catalog_file(number);
            let is_whole = catalog::looks_whole(&catalog);
            if is_whole && catalog::is_newer_format(&catalog) {
                return Err(Error::newer_format(name));
            } else if !is_whole && is_verified {
                return Err(Error::tampered(name, 0, "the catalog is damaged"));
            } else if !is_whole
                && catalog::is_cut_short(&catalog)
                && (self.removes_all_cut || marked.contains(&number))
            {
                pruned.unfinished.push(number);
                continue;
            }
            let mut is_good = is_whole && tables_of(&catalog).all(|table| files.contains(&table));
            if let Some(key) = must_verify.filter(|_| is_good) {
                match self.place.verify(Some(number), key, |_| {}) {
                    Ok(_) => {
                        pruned.verified = Some(number);
                        must_verify = None;
                    }
                    Err(error) if error.kind() == ErrorKind::Tampered => is_good = false,
                    // This backup is from before a key rotation and cannot be verified, so it
                    // counts as good because it looks complete.
                    Err(error) if error.kind() == ErrorKind::WrongKey => wrong_key = Some(error),
                    Err(error) => return Err(error),
                }
            }
            good += usize::from(is_good);
            pruned.kept.push(number);
            pruned.damaged.extend((!is_good).then_some(number));
            self.spared.extend(tables_of(&catalog));
        }
        // A wrong key is not reported to a backup that prunes only to make room. Nor is it reported
        // if damage was found, which matters more.
        let is_news = must_verify.is_some() && self.own_mark.is_none() && pruned.damaged.is_empty();
        if let Some(error) = wrong_key.filter(|_| is_news) {
            return Err(error);
        }
        let Pruned { kept, removed, unfinished, damaged, .. } = pruned;
        [kept, removed, unfinished, damaged].into_iter().for_each(|list| list.sort_unstable());
        Ok(())
    }

    /// Fails if a backup has begun since the pruning chose what to remove, as that backup may rely
    /// on a table that was unused until then.
    fn check_alone(&self, pruned: &Pruned) -> Result<()> {
        let files = self.place.files()?;
        let is_new = |number: &u64| !pruned.kept.contains(number);
        if self.other_marks(&files).next().is_some() || numbers(&files).iter().any(is_new) {
            let label = &self.place.directory.label;
            let message = format!("a backup has begun in {label}; prune again once it has ended");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        Ok(())
    }

    fn other_marks<'f>(&self, files: &'f BTreeSet<String>) -> impl Iterator<Item = &'f String> {
        running::marks(files).filter(|mark| Some(mark.as_str()) != self.own_mark)
    }

    /// Syncs the directory, unless the disk is too full even for that. The pruning then goes on,
    /// because only removing files can help.
    fn sync_names(&self) -> Result<()> {
        match self.place.directory.sync_names() {
            Err(error) if is_full(&error) => Ok(()),
            synced => synced,
        }
    }
}
