//! Removing old backups. Catalogs go first, so that none is left behind without its tables.

use std::collections::BTreeSet;

use super::place::{catalog_file, numbers, tables_of};
use super::{Backups, catalog};
use crate::{Error, Result};

impl Backups {
    /// Has each new backup remove all but the newest `keep`, once all of it is known to be intact.
    /// That takes the key. Tables that are there already are verified too, and copied again if they
    /// are damaged.
    #[must_use]
    pub fn keeping(mut self, keep: usize) -> Self {
        self.keep = Some(keep);
        self
    }

    /// Removes all but the newest `keep` backups, and the tables that only those needed. One that
    /// did not finish does not count. It verifies nothing, so prefer [`keeping`](Self::keeping).
    pub fn prune(&self, keep: usize) -> Result<()> {
        let _lock = self.directory.lock(false)?;
        self.remove_old(keep, None)
    }

    /// The `verified` backup stays, whatever others have been added since.
    pub(super) fn remove_old(&self, keep: usize, verified: Option<u64>) -> Result<()> {
        let (files, mut needed) = (self.files()?, BTreeSet::new());
        let (mut old, mut kept) = (Vec::new(), 0);
        for number in numbers(&files).into_iter().rev() {
            if kept < keep.max(1) || Some(number) == verified {
                let catalog = self.read_catalog(number)?;
                let is_whole = catalog::looks_whole(&catalog);
                if !is_whole && Some(number) == verified {
                    return Err(Error::tampered(catalog_file(number), 0, "the catalog is damaged"));
                }
                kept += usize::from(is_whole);
                needed.extend(tables_of(&catalog));
            } else {
                old.push(number);
            }
        }
        let remove = |file: &String| {
            self.storage.remove(file).map_err(|cause| Error::io("remove", file, &cause))
        };
        old.iter().try_for_each(|&number| remove(&catalog_file(number)))?;
        self.directory.sync_names()?;
        let is_unused = |file: &&String| catalog::is_table(file) && !needed.contains(*file);
        files.iter().filter(is_unused).try_for_each(remove)?;
        self.directory.sync_names()
    }
}
